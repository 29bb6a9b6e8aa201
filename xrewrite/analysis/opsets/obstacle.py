"""A reason to keep a node out of some opsets."""

from typing import NamedTuple

from xrewrite.dialects.onnx.base import KNOWN_OPSETS, OnnxOp
from xrewrite.dialects.onnx.structure import CustomOp


class Obstacle(NamedTuple):
    opsets: range
    reason: str
    is_refused: bool = True
    """Whether it stops even a user who asks for such an opset, and not only `-O`."""


def since(opset: int) -> range:
    return range(opset, KNOWN_OPSETS.stop)


def standard_name(op: OnnxOp) -> str | None:
    """The op's type if it is of the default domain, even if we only carry the op."""
    if isinstance(op, CustomOp):
        return op.function_name if op.domain_name in ("", "ai.onnx") else None
    return None if op.domain else op.op_type
