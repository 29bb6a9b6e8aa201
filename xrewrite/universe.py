"""What stock `xdsl-opt` finds through the `xdsl.universe` entry point. All of it loads lazily."""

from xdsl.ir import Dialect
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from xrewrite.registry import PASSES, onnx_dialect


def _dialect() -> Dialect:
    from xrewrite.dialects.onnx.host_fixes import read_hexadecimal_floats

    read_hexadecimal_floats()
    return onnx_dialect()


def _xrw() -> Dialect:
    from xrewrite.dialects.xrw import XRW

    return XRW


def _frontend() -> type[Frontend]:
    from xrewrite.tools.plugin import OnnxFrontend

    return OnnxFrontend


def _target() -> type[Target]:
    from xrewrite.tools.plugin import OnnxTarget

    return OnnxTarget


UNIVERSE = Universe(
    all_dialects={"onnx": _dialect, "xrw": _xrw},
    all_passes=dict(PASSES),
    all_frontends={"onnx": _frontend},
    all_targets={"onnx": _target},
)
