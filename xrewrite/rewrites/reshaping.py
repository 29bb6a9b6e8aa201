"""Bringing a tensor into another shape. A symbolic size is read from a *witness* that has it."""

from collections.abc import Sequence
from itertools import groupby

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.ops import TransposeOp
from xrewrite.dialects.undecided import NotKnownError
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.simplify.layout import shaped


def sizes(wanted: Shape, witnesses: Sequence[SSAValue], editor: Editor) -> SSAValue:
    """A vector with these dimensions. Raises unless each is a number or a witness has it."""
    shapes = {value: editor.facts.shape(value) or () for value in witnesses}

    def source(dim: Dim) -> SSAValue | None:
        found = (value for value, shape in shapes.items() if dim in shape)
        return None if isinstance(dim, int) else next(found, None)

    pieces = []
    for value, run in groupby(wanted, source):
        if value is None:
            if (numbers := dims.static(run)) is None:
                raise NotKnownError
            pieces.append(editor.ints(numbers))
        else:
            axes = editor.ints([shapes[value].index(dim) for dim in run])
            pieces.append(editor.build("Gather", editor.build("Shape", value), axes))
    return pieces[0] if len(pieces) == 1 else editor.build("Concat", *pieces, axis=0)


def reshaped(x: SSAValue, wanted: Shape, witnesses: Sequence[SSAValue], editor: Editor) -> SSAValue:
    """As `shaped`, but with a computed target where no constant one does."""
    try:
        return shaped(x, wanted, editor)
    except NotKnownError:
        may_be_zero = not is_never_empty(wanted)
        target = sizes(wanted, [*witnesses, x], editor)
        return editor.build("Reshape", x, target, allowzero=may_be_zero or None)


def permutation_of(op: TransposeOp, editor: Editor) -> tuple[int, ...]:
    """Without a `perm` it reverses the axes, however many its own input has."""
    return op.perm or op.permutation(len(editor.facts.known.shape(op.x)))


def transposed(x: SSAValue, perm: tuple[int, ...], editor: Editor) -> SSAValue:
    """With at most one Transpose, also if `x` comes from another."""
    if inner := producer(x, TransposeOp):
        x, perm = inner.x, tuple(inner.permutation(len(perm))[axis] for axis in perm)
    return x if list(perm) == sorted(perm) else editor.build("Transpose", x, perm=perm)


def expanded(x: SSAValue, wanted: Shape, witnesses: Sequence[SSAValue], editor: Editor) -> SSAValue:
    """`x` broadcast against `wanted`."""
    shape = editor.facts.known.shape(x)
    if dims.broadcast_shapes(shape, wanted) == shape:
        return x
    return editor.build("Expand", x, sizes(wanted, witnesses, editor))


def with_rank(x: SSAValue, rank: int, editor: Editor) -> SSAValue:
    missing = rank - len(editor.facts.known.shape(x))
    return editor.with_ints("Unsqueeze", x, "axes", range(missing)) if missing > 0 else x


def is_never_empty(shape: Shape) -> bool:
    return all(dims.low(dim) > 0 for dim in shape)
