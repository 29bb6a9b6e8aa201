"""How the axes of an op's operands and results correspond, in the manner of an einsum.

Axes with the same label are indexed together: position i of one meets only position i of the
others (or their single position, if they broadcast). An axis that the op mixes has no label.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from xrewrite.analysis.dims import Dim, Shape, product, static
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.shapes import Known
from xrewrite.analysis.shapes.computing import reduced_axes
from xrewrite.analysis.shapes.moving import cuts_of, paddings_of
from xrewrite.analysis.shapes.rules import axis_in
from xrewrite.analysis.shapes.windows import filters_of
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.evaluation import expect_indices
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.undecided import UndecidedError, paired
from xrewrite.dialects.xrw import AttentionOp

Labels = tuple[int | None, ...]

_MAX_PARTS = 256


class Part(NamedTuple):
    """The positions that a tensor holds, of a label that has `extent` of them."""

    positions: Sequence[int]
    extent: int


class Axes(NamedTuple):
    labels: Labels
    """Aligned with the last axes; a tensor that broadcasts may have fewer axes than labels."""
    view: Shape | None = None
    """If given, the labels are those of the tensor reshaped to this."""
    parts: Mapping[int, Part] = {}


UNRELATED = Axes(())


class Indexing(NamedTuple):
    operands: Sequence[Axes]
    results: Sequence[Axes]

    def operand(self, index: int) -> Axes:
        return self.operands[index] if index < len(self.operands) else UNRELATED

    def result(self, index: int) -> Axes:
        return self.results[index] if index < len(self.results) else UNRELATED

    @property
    def label_count(self) -> int:
        everything = (*self.operands, *self.results)
        return max((n + 1 for axes in everything for n in axes.labels if n is not None), default=0)


INDEXING_RULES = OpTable[Callable[[Any, Known], Indexing]]()
_rule = INDEXING_RULES.register


def indexing_of(op: OnnxOp, facts: Facts) -> Indexing:
    """Where nothing is known, no axes are related."""
    try:
        rule = INDEXING_RULES.get(op)
        return rule(op, facts.known) if rule else Indexing((), ())
    except UndecidedError:
        return Indexing((), ())


def operand_axes(op: OnnxOp, axis: int, facts: Facts) -> dict[int, int] | None:
    """The axis of each operand that goes row by row with the result's `axis`.

    The other operands are the same for each row. None if the op mixes rows.
    """
    shape = facts.known.shape(op.output)
    if isinstance(op, families.Reshaping):
        source, before = facts.known.shape(op.x), product(shape[:axis])
        same = (a for a, dim in enumerate(source) if dim == shape[axis])
        return next(({0: a} for a in same if product(source[:a]) == before), None)
    indexing = indexing_of(op, facts)
    result = indexing.result(0)
    is_labelled = result.view is None and len(result.labels) == len(shape)
    label = result.labels[axis] if is_labelled else None
    if label is None or any(label in axes.parts for axes in (result, *indexing.operands)):
        return None
    found = {}
    for index, (value, axes) in enumerate(zip(op.inputs, indexing.operands)):
        if value is None or label not in axes.labels:
            continue
        own = facts.known.shape(value)
        position = axes.labels.index(label) - len(axes.labels) + len(own)
        if axes.view is not None or (position >= 0 and own[position] not in (1, shape[axis])):
            return None
        if position >= 0 and own[position] != 1:
            found[index] = position
    return found


def _all_but(rank: int, mixed: Sequence[int] = ()) -> Axes:
    return Axes(tuple(None if axis in mixed else axis for axis in range(rank)))


def _along(op: families.Tensorial, known: Known, mixed: Callable[[int], Sequence[int]]) -> Indexing:
    rank = len(known.shape(op.x))
    axes = _all_but(rank, mixed(rank))
    return Indexing([axes], [axes])


@_rule(families.Pointwise, ops.ExpandOp, ops.DropoutOp, ops.CastLikeOp)
def _pointwise(op: OnnxOp, known: Known) -> Indexing:
    axes = _all_but(len(known.shape(op.output)))
    count = len(op.operands) if isinstance(op, families.Pointwise) else 1
    return Indexing([axes] * count, [axes])


@_rule(families.Reshaping)
def _reshaping(op: families.Reshaping, known: Known) -> Indexing:
    shape = known.shape(op.x)
    axes = _all_but(len(shape))
    return Indexing([axes], [Axes(axes.labels, shape)])


@_rule(ops.TransposeOp)
def _transpose(op: ops.TransposeOp, known: Known) -> Indexing:
    order = op.permutation(len(known.shape(op.x)))
    return Indexing([_all_but(len(known.shape(op.x, rank=len(order))))], [Axes(order)])


@_rule(ops.TileOp)
def _tile(op: ops.TileOp, known: Known) -> Indexing:
    shape = known.shape(op.x)
    view = tuple(dim for pair in paired(known.dims(op.repeats), shape) for dim in pair)
    labels = tuple(label for axis in range(len(shape)) for label in (None, axis))
    return Indexing([_all_but(len(shape))], [Axes(labels, view)])


@_rule(ops.SliceOp)
def _slice(op: ops.SliceOp, known: Known) -> Indexing:
    shape, parts, mixed = known.shape(op.x), {}, []
    for axis, cut in cuts_of(op, known).items():
        size = shape[axis]
        if isinstance(size, int) and (positions := cut.positions(size)) is not None:
            parts[axis] = Part(positions, size)
        else:
            mixed.append(axis)
    whole = _all_but(len(shape), mixed)
    return Indexing([whole], [Axes(whole.labels, None, parts)])


def _pieces(
    whole: SSAValue, pieces: Sequence[SSAValue], axis: int, known: Known
) -> tuple[list[Axes], list[Axes]]:
    rank = len(known.shape(whole))
    axis = axis_in(axis, rank)
    sizes = static(known.shape(piece, rank=rank)[axis] for piece in pieces)
    if sizes is None or len(sizes) > _MAX_PARTS:
        return [_all_but(rank, [axis])], [_all_but(rank, [axis])] * len(pieces)
    axes, ends = _all_but(rank), list(accumulate(sizes))
    parts = (Part(range(end - size, end), ends[-1]) for size, end in zip(sizes, ends))
    return [axes], [Axes(axes.labels, None, {axis: part}) for part in parts]


@_rule(ops.SplitOp)
def _split(op: ops.SplitOp, known: Known) -> Indexing:
    return Indexing(*_pieces(op.x, op.results, op.axis, known))


@_rule(ops.ConcatOp)
def _concat(op: ops.ConcatOp, known: Known) -> Indexing:
    whole, pieces = _pieces(op.output, op.operands, op.axis, known)
    return Indexing(pieces, whole)


@_rule(ops.GatherOp)
def _gather(op: ops.GatherOp, known: Known) -> Indexing:
    shape, picks = known.shape(op.x), known.fact(op.indices).array
    rank, axis = len(shape), axis_in(op.axis, len(shape))
    size = shape[axis]
    if picks is not None and isinstance(size, int):
        expect_indices(picks, size)
        part = Part([pick % size for pick in picks.ravel().tolist()], size)
        view = (*shape[:axis], picks.size, *shape[axis + 1 :])
        return Indexing([_all_but(rank)], [Axes(_all_but(rank).labels, view, {axis: part})])
    table = _all_but(rank, [axis]).labels
    indices = tuple(range(rank, rank + len(known.shape(op.indices))))
    result = (*table[:axis], *indices, *table[axis + 1 :])
    return Indexing([Axes(table), Axes(indices)], [Axes(result)])


@_rule(ops.PadOp)
def _pad(op: ops.PadOp, known: Known) -> Indexing:
    padded = [axis for axis, padding in paddings_of(op, known).items() if padding != (0, 0)]
    return _along(op, known, lambda _: padded)


@_rule(families.Pooling, families.GlobalPooling)
def _pooling(op: families.Tensorial, known: Known) -> Indexing:
    return _along(op, known, lambda rank: range(2, rank))


@_rule(families.Rowwise)
def _rowwise(op: families.Rowwise, known: Known) -> Indexing:
    count = None if op.flattens else 1
    return _along(op, known, lambda rank: range(axis_in(op.axis, rank), rank)[:count])


@_rule(families.Reduction)
def _reduction(op: families.Reduction, known: Known) -> Indexing:
    axes = _all_but(len(known.shape(op.x)), reduced_axes(op, known))
    kept = Axes(tuple(label for label in axes.labels if label is not None))
    return Indexing([axes], [axes if op.keepdims else kept])


@_rule(ops.MatMulOp, ops.GemmOp)
def _product(op: ops.MatMulOp | ops.GemmOp, known: Known) -> Indexing:
    left_rank, right_rank = (len(known.shape(value, min_rank=1)) for value in (op.x, op.y))
    count = max(left_rank, right_rank, 2) - 2
    batch, rows, columns, inner = tuple(range(count)), count, count + 1, count + 2
    left = (inner, rows) if op.attr("transA") else (rows, inner)
    right = (columns, inner) if op.attr("transB") else (inner, columns)
    result = Axes((*batch, *[rows][: left_rank - 1], *[columns][: right_rank - 1]))
    operands = [
        Axes((*batch, *matrix)[-rank:] if rank > 1 else (inner,))
        for matrix, rank in ((left, left_rank), (right, right_rank))
    ]
    return Indexing([*operands, result], [result])


@_rule(families.Convolution)
def _convolution(op: families.Convolution, known: Known) -> Indexing:
    batch, group, inputs, outputs = range(4)
    weight, groups = filters_of(op, known)
    space = (None,) * (len(weight) - 2)

    def grouped(value: SSAValue, channels: int) -> Axes:
        if groups == 1 or known.fact(value).shape is None:
            return Axes((batch, channels, *space)) if groups == 1 else UNRELATED
        shape = known.shape(value, rank=len(weight))
        return Axes((batch, group, channels, *space), _split_axis(shape, 1, groups))

    transposed = isinstance(op, ops.ConvTransposeOp)
    channels = (inputs, outputs) if transposed else (outputs, inputs)
    kernel = Axes((group, *channels, *space), _split_axis(weight, 0, groups))
    bias = Axes((group, outputs), (groups, weight[1] if transposed else weight[0] // groups))
    return Indexing([grouped(op.x, inputs), kernel, bias], [grouped(op.output, outputs)])


def _split_axis(shape: Shape, axis: int, outer: Dim) -> Shape:
    return (*shape[:axis], outer, shape[axis] // outer, *shape[axis + 1 :])


@_rule(families.TrailingNormalization)
def _trailing_norm(op: families.TrailingNormalization, known: Known) -> Indexing:
    rank = len(known.shape(op.x))
    normalized = range(axis_in(op.axis, rank), rank)
    affine = [
        Axes(tuple(range(rank)[min(rank - len(known.shape(value)), normalized[0]) :]))
        for value in op.inputs[1:]
        if value
    ]
    return Indexing([_all_but(rank, normalized), *affine], [_all_but(rank)])


@_rule(families.ChannelNormalization)
def _channel_norm(op: families.ChannelNormalization, known: Known) -> Indexing:
    shape = known.shape(op.x)
    vector = Axes((1,)) if known.shape(op.gain) == shape[1:2] else UNRELATED
    return Indexing([UNRELATED, vector, vector], [_all_but(len(shape))])


@_rule(ops.Quantization)
def _quantization(op: ops.Quantization, known: Known) -> Indexing:
    rank, scale = len(known.shape(op.x)), known.shape(op.scale)
    if op.block_size:
        vector = _all_but(rank, [axis_in(op.axis, rank)])
        return Indexing([vector] * 3, [vector])
    vector = UNRELATED if scale in ((), (1,)) else Axes((axis_in(op.axis, rank),))
    return Indexing([_all_but(rank), vector, vector], [_all_but(rank)])


@_rule(AttentionOp)
def _attention(op: AttentionOp, known: Known) -> Indexing:
    rank = len(known.shape(op.output, min_rank=2))
    *leading, rows, width = range(rank)
    shared = (*leading[:-1], None) if op.enable_gqa else leading
    # A causal mask counts rows from the first.
    queries = (*shared, None if op.is_causal else rows)
    by_query, key, value = (*queries, None), (*shared, None, None), (*shared, None, width)
    operands = map(Axes, (by_query, key, value, by_query, by_query))
    return Indexing(list(operands), [Axes((*queries, width))])
