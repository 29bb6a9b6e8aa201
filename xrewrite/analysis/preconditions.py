"""What an op shows about the sizes of the inputs, given that the model runs at all."""

from collections.abc import Iterator

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Atom, Dim, Expr, Shape
from xrewrite.analysis.shapes import Known
from xrewrite.analysis.shapes.joining import filled
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import OnnxOp


def never_zero(op: OnnxOp, result: Shape, known: Known) -> Iterator[Atom]:
    """The symbols at whose size 0 a Reshape fails."""
    if type(op) is not ops.ReshapeOp or op.allowzero or (shape := known.fact(op.x).shape) is None:
        return
    target = known.fact(op.shape).entries or ()
    # A 0 leaves -1 undecided; and past the input's rank it has nothing to copy.
    sizes = [dim for dim, given in zip(result, target) if given != -1] if -1 in target else []
    for dim in (*sizes, *target[len(shape) :]):
        if isinstance(dim, Expr) and len(dim.terms) == 1:
            (factors,) = dim.terms
            # What broadcasts with 0 gives 0.
            parts = (part for atom in factors for part in dims.broadcast_parts(dims.of_atom(atom)))
            atoms = filter(None, map(dims.as_atom, parts))
            yield from (atom for atom in atoms if atom.kind == "symbol" and atom.low == 0)


def equal_namesakes(op: OnnxOp, known: Known) -> Iterator[tuple[Atom, Atom]]:
    """The symbols of one name that the op fails on, or returns stale memory for, if they differ."""
    for pair in _equal_dims(op, known):
        a, b = map(dims.as_atom, pair)
        if a and b and a != b and a.kind == b.kind == "symbol" and a.name == b.name:
            yield a, b


def _equal_dims(op: OnnxOp, known: Known) -> Iterator[tuple[Dim, Dim]]:
    if type(op) is ops.MatMulOp:
        if (x := known.fact(op.x).shape) and (y := known.fact(op.y).shape):
            yield x[-1], y[-2:][0]
    elif type(op) is ops.ConcatOp:
        shapes = filled([known.fact(value).shape or () for value in op.operands], op.axis)
        # An input is not looked at if it is empty, which a second dimension could make it.
        free = [[dim for dim in shape if dims.low(dim) <= 0] for shape in shapes]
        axes = {shape.index(open[0]) for shape, open in zip(shapes, free) if len(open) == 1}
        if len(axes) == 1:
            first, *others = (open[0] for open in free if len(open) == 1)
            yield from ((first, other) for other in others)
