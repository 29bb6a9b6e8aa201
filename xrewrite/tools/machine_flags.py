"""The flags of both commands that say where a model will run, and at which sizes."""

import argparse
from collections.abc import Callable
from typing import Any

from xrewrite.tools.console import count, named_size

_NAMES = ("runtime", "hardware", "threads")


def add_to(add: Callable[..., object]) -> None:
    """They have no defaults here: those are the passes' own."""
    add("--runtime", metavar="NAME[==X.Y]",
        help="portable (default), onnxruntime, openvino, or an extension's")  # fmt: skip
    add("--hardware", metavar="NAME|FILE",
        help="the profile that costs come from, such as h100-sxm; default: a CPU")  # fmt: skip
    add("--threads", type=count, metavar="N", help="the cores that the model has; default: 1")
    add("--dim", action="append", default=[], type=named_size, metavar="NAME=N",
        help="the expected size of a symbolic dimension; the model stays dynamic")  # fmt: skip


def given(args: argparse.Namespace) -> dict[str, Any]:
    """As keywords of `Options`."""
    values = {name: getattr(args, name) for name in _NAMES}
    return {"dims": dict(args.dim)} | {k: v for k, v in values.items() if v is not None}
