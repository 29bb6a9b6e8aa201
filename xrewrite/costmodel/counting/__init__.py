"""FLOPs and bytes of each op, as expressions in the model's dimensions."""

from xdsl.ir import Operation

from xrewrite.analysis.dims import Dim, high
from xrewrite.analysis.facts import Facts
from xrewrite.costmodel.counting import computing, moving, products
from xrewrite.costmodel.counting.rules import WORK_RULES
from xrewrite.costmodel.work import Work
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.undecided import UndecidedError

__all__ = ["WORK_RULES", "computing", "moving", "products", "weight_bytes", "work_of"]

_MAX_COUNT = 1 << 1000
"""Times are worked out in floats."""


def work_of(op: Operation, facts: Facts) -> Work[Dim] | None:
    """None for an op that has no rule, is malformed, or whose shapes are not known."""
    if not isinstance(op, OnnxOp) or not op.results or (rule := WORK_RULES.get(op)) is None:
        return None
    try:
        is_shape_arithmetic = facts[op.output].symbolic is not None
        work = (moving.view if is_shape_arithmetic else rule)(op, facts.known)
    except UndecidedError:
        return None
    return work if max(high(work.flops), high(work.bytes)) < _MAX_COUNT else None


def weight_bytes(op: Operation, work: Work[Dim] | None, facts: Facts) -> int:
    """Of the constants that a product reads whole."""
    tensors = map(facts.tensor, op.operands) if work and work.product else ()
    return sum(tensor.nbytes for tensor in tensors if tensor)
