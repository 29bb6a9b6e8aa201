"""Where the commands start: how the process is set up, before anything slow is imported."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

_STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def _run(command: str) -> NoReturn:
    # IR is millions of linked objects that live until the end: neither scan nor free them.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's threads start slowly, then spin
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed: writes must fail, and not reach a file of ours
            setattr(sys, name, open(os.open(os.devnull, os.O_RDONLY), mode))  # noqa: SIM115
    for number in _STOPS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
            signal.signal(number, _stop)
    try:
        os._exit(import_module(f"xrewrite.tools.{command}").main())
    except KeyboardInterrupt:
        os._exit(130)


def _stop(*_: object) -> NoReturn:
    """Unwind so that temporary files go, and let no second signal cut that short."""
    for number in _STOPS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def opt() -> NoReturn:
    _run("opt")


def cost() -> NoReturn:
    _run("cost")
