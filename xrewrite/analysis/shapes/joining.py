"""The shape of a Concat."""

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Shape
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes.rules import (
    Known,
    axis_in,
    shape_rule,
)
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.undecided import require
from xrewrite.dialects.xrw import FusedConcatOp


@shape_rule(ops.ConcatOp)
def _concat(op: ops.ConcatOp, known: Known) -> Entries:
    return _joined([known.shape(value) for value in op.operands], op.axis)


@shape_rule(FusedConcatOp)
def _fused_concat(op: FusedConcatOp, known: Known) -> Entries:
    *inputs, last = ([known.shape(v) for v in operands] for _, operands in op.stages())
    return dims.broadcast_shapes(
        _joined([dims.broadcast_shapes(*s) for s in inputs], op.axis), *last
    )


def filled(shapes: list[Shape], axis: int) -> list[Shape]:
    """Those of the inputs that are sure to add to the joined axis."""
    return [shape for shape in shapes if shape and dims.low(shape[axis % len(shape)]) > 0]


def _joined(shapes: list[Shape], axis: int) -> Shape:
    require(len(set(map(len, shapes))) == 1)  # an empty input may have any rank
    axis = axis_in(axis, len(shapes[0]))
    # onnxruntime skips an empty input without looking at its other dimensions.
    if deciding := filled(shapes, axis):
        common = [next((d for d in each if type(d) is int), each[0]) for each in zip(*deciding)]
    else:
        common = [*shapes[0][:axis], 0, *shapes[0][axis + 1 :]]
        for shape in shapes[1:]:
            others = (*shape[:axis], 0, *shape[axis + 1 :])
            common = [dims.if_any(shape[axis], dim, other) for dim, other in zip(others, common)]
    return (*common[:axis], dims.total(shape[axis] for shape in shapes), *common[axis + 1 :])
