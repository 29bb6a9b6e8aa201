"""The shape of a Reshape."""

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape, low, product
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes.rules import (
    Known,
    shape_rule,
)
from xrewrite.dialects.onnx import ops


@shape_rule(ops.ReshapeOp)
def _reshape(op: ops.ReshapeOp, known: Known) -> Entries:
    return reshaped(known.fact(op.x).shape, known.entries(op.shape), bool(op.allowzero))


def reshaped(shape: Shape | None, target: Entries, allowzero: bool) -> Entries:
    """A computed size may turn out to be 0 or -1, which have meanings of their own."""
    size = None if shape is None else product(shape)
    result: list[Dim | None] = []
    for axis, dim in enumerate(target):
        if dim is None or low(dim) < 0:
            result.append(None)
        elif allowzero or low(dim) > 0:
            result.append(dim)
        elif shape is None or size is None:
            result.append(None)
        elif axis >= len(shape):
            result.append(dim)  # there is nothing to copy, so a 0 fails
        else:
            others = (*target[:axis], *target[axis + 1 :])
            # If the input is empty and no other size can be 0, this one is 0 or the op fails.
            forced = dims.zero_implies_zero(dim, size) and all(o and low(o) > 0 for o in others)
            result.append(dim if forced and dim != 0 else dims.if_zero(dim, shape[axis]))
    if result.count(None) == 1 and size is not None:
        rest = product(dim for dim in result if dim is not None)
        if rest != 0 and (low(rest) > 0 or -1 in target):
            result[result.index(None)] = size // rest
    return tuple(result)
