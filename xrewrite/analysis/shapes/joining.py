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
from xrewrite.dialects.onnx.undecided import paired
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


def _joined(shapes: list[Shape], axis: int) -> Shape:
    axis = axis_in(axis, len(shapes[0]))
    columns = list(paired(*shapes))
    # onnxruntime skips empty inputs without comparing their shapes, so prefer one that isn't.
    chosen = next((shape for shape in shapes if shape[axis] != 0), shapes[0])
    common = [
        next((d for d in column if isinstance(d, int) and d), dim)
        for dim, column in zip(chosen, columns)
    ]
    return (*common[:axis], dims.total(columns[axis]), *common[axis + 1 :])
