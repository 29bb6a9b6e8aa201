"""Where the commands start: how the process is set up, before anything slow is imported."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn


def _run(command: str) -> NoReturn:
    # IR is millions of linked objects that live until the end: neither scan nor free them.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's threads start slowly, then spin
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files go
    status = import_module(f"xrewrite.tools.{command}").main()
    sys.stderr.flush()
    os._exit(status)


def opt() -> NoReturn:
    _run("opt")


def cost() -> NoReturn:
    _run("cost")
