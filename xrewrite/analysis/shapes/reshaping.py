"""The shape of a Reshape."""

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Expr, Shape, low, product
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


def never_zero(op: ops.ReshapeOp, shape: Shape | None, target: Entries, result: Shape) -> set[str]:
    """The named dimensions at whose size 0 this Reshape fails."""
    if op.allowzero or shape is None:
        return set()
    # A 0 leaves -1 undecided; and past the input's rank it has nothing to copy.
    sizes = [dim for dim, given in zip(result, target) if given != -1] if -1 in target else []
    products = [
        d for d in (*sizes, *target[len(shape) :]) if isinstance(d, Expr) and len(d.terms) == 1
    ]
    atoms = (atom for dim in products for monomial in dim.terms for atom in monomial)
    # What broadcasts with 0 gives 0.
    parts = (dims.as_atom(part) for atom in atoms for part in dims.broadcast_parts(dims.of_atom(atom)))
    return {str(atom) for atom in parts if atom and atom.kind == "symbol" and atom.low == 0}
