"""Moving between the layouts of heads: [batch, heads, length, size] and [batch, length, width]."""

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.undecided import NotKnownError
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.reshaping import expanded, reshaped, transposed

SWAP = (0, 2, 1, 3)


def last_two_swapped(x: SSAValue, editor: Editor) -> SSAValue:
    rank = len(editor.facts.known.shape(x))
    return transposed(x, (*range(rank - 2), rank - 1, rank - 2), editor)


def merge_heads(x: SSAValue, editor: Editor) -> SSAValue:
    batch, heads, length, size = editor.facts.known.shape(x)
    by_token = x if 1 in (heads, length) else transposed(x, SWAP, editor)
    return reshaped(by_token, (batch, length, heads * size), [], editor)


def split_heads(x: SSAValue, heads: Dim, editor: Editor) -> SSAValue:
    batch, length, width = editor.facts.known.shape(x)
    if (size := dims.exact_quotient(width, heads)) is None:
        raise NotKnownError
    return transposed(reshaped(x, (batch, length, heads, size), [], editor), SWAP, editor)


def with_batch_of(other: SSAValue, x: SSAValue, editor: Editor) -> SSAValue:
    """`x`, with its first axis broadcast against that of `other`."""
    (own, *rest), batch = editor.facts.known.shape(x), editor.facts.known.shape(other)[0]
    if dims.broadcast(own, batch) == own:
        return x
    swap = producer(x, ops.TransposeOp)
    if swap and swap.perm and swap.perm[0] == 0:  # it stays last, where it may cancel
        return transposed(with_batch_of(other, swap.x, editor), swap.perm, editor)
    return expanded(x, (batch, *[1] * len(rest)), [*editor.inputs, other], editor)


def merging_reader(x: SSAValue, editor: Editor) -> ops.TransposeOp | None:
    """The Transpose that puts the heads of each token together again, if only it reads `x`."""
    swap = editor.exclusive_reader(x, ops.TransposeOp)
    return swap if swap and swap.perm == SWAP else None


def unrepeated(x: SSAValue, shape: Shape, editor: Editor) -> tuple[SSAValue, int] | None:
    """What `x` repeats each head of, and how often. `shape` has the elements in x's order."""
    while inner := producer(x, families.Reshaping):
        x = inner.x
    op = producer(x, ops.ExpandOp) or producer(x, ops.TileOp)
    if op is None or len(shape) < 3 or not isinstance(heads := shape[-3], int):
        return None
    before, after = map(editor.facts.known.shape, (op.x, op.output))
    before = (1,) * (len(after) - len(before)) + before
    match [axis for axis, (old, new) in enumerate(zip(before, after)) if old != new]:
        case [axis] if before[axis] == 1 and isinstance(repeats := after[axis], int) and repeats:
            is_by_head = dims.product(after[axis + 1 :]) == dims.product(shape[-2:])
            return (op.x, repeats) if is_by_head and heads % repeats == 0 else None
        case _:
            return None
