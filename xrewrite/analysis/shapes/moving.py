"""Shapes of ops that move data."""

import math
from typing import NamedTuple

from xrewrite.analysis import dims
from xrewrite.analysis.contents import queried_dims
from xrewrite.analysis.dims import MAX_DIM, Dim, high, low, product
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes.rules import (
    Known,
    axes_in,
    axis_set,
    checked_sizes,
    dim_at,
    divided,
    may_equal,
    replaced,
    shape_rule,
)
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.evaluation import expect_indices, slice_range
from xrewrite.dialects.undecided import NotKnownError, expect, only, paired


@shape_rule(families.ShapeQuery)
def _query(op: families.ShapeQuery, known: Known) -> Entries:
    if isinstance(op, ops.SizeOp):
        return ()
    if known.fact(op.x).shape is None:
        return (1 if isinstance(op, ops.DimOp) else None,)
    return (len(queried_dims(op, known.shape(op.x))),)


@shape_rule("ConstantOfShape")
def _constant_of_shape(op: OnnxOp, known: Known) -> Entries:
    return known.sizes(op.input(0))


@shape_rule(ops.FlattenOp)
def _flatten(op: ops.FlattenOp, known: Known) -> Entries:
    if (shape := known.fact(op.x).shape) is None:
        return (None, None)
    expect(abs(op.axis) <= len(shape))
    return product(shape[: op.axis]), product(shape[op.axis :])


@shape_rule(ops.SqueezeOp)
def _squeeze(op: ops.SqueezeOp, known: Known) -> Entries:
    shape = known.shape(op.x)
    if op.axes is None:
        if any(dim != 1 and low(dim) <= 1 <= high(dim) for dim in shape):
            raise NotKnownError
        return tuple(dim for dim in shape if dim != 1)
    axes = axis_set(known.ints(op.axes), len(shape))
    if not axes:  # runtimes differ on whether that means all axes or none
        raise NotKnownError
    expect(all(may_equal(shape[axis], 1) for axis in axes))
    return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


@shape_rule(ops.UnsqueezeOp)
def _unsqueeze(op: ops.UnsqueezeOp, known: Known) -> Entries:
    shape, given = list(known.shape(op.x)), known.ints(op.axes)
    for axis in sorted(axes_in(given, len(shape) + len(given))):
        shape.insert(axis, 1)
    return tuple(shape)


@shape_rule(ops.TransposeOp)
def _transpose(op: ops.TransposeOp, known: Known) -> Entries:
    if op.perm and known.fact(op.x).shape is None:
        return (None,) * len(op.perm)
    shape = known.shape(op.x)
    return tuple(shape[axis] for axis, _ in paired(op.permutation(len(shape)), shape))


@shape_rule(ops.ExpandOp)
def _expand(op: ops.ExpandOp, known: Known) -> Entries:
    shape, target = known.shape(op.x), known.sizes(op.shape)
    rank = max(len(shape), len(target))
    pairs = zip((1,) * (rank - len(shape)) + shape, (1,) * (rank - len(target)) + target)
    return tuple(
        dims.broadcast(a, b) if b is not None else a if low(a) > 1 else None for a, b in pairs
    )


@shape_rule(ops.TileOp)
def _tile(op: ops.TileOp, known: Known) -> Entries:
    pairs = paired(known.shape(op.x), known.sizes(op.repeats))
    return tuple(None if repeats is None else dim * repeats for dim, repeats in pairs)


class Cut(NamedTuple):
    """What Slice does to one axis."""

    start: Dim | None
    end: Dim | None
    step: Dim | None

    def positions(self, size: Dim) -> range | None:
        numbers = dims.static((*self, size))
        return None if numbers is None else slice_range(*numbers)

    def first(self, size: Dim) -> Dim | None:
        """For a positive step."""
        return None if self.start is None else _clamped(self.start, size)

    def length(self, size: Dim) -> Dim | None:
        if (positions := self.positions(size)) is not None:
            return len(positions)
        start, end, step = self
        if start is None or end is None or not isinstance(step, int):
            return None
        if step < 0:
            reverses = (
                step == -1 and (start == -1 or low(start) >= MAX_DIM) and high(end) < -MAX_DIM
            )
            return size if reverses else None
        if (start, step) == (0, 1) and low(end) >= MAX_DIM:
            return size
        first, last = self.first(size), _clamped(end, size)
        if first is None or last is None:
            return None
        return dims.ceil_divide(dims.maximum(last, first) - first, step)


def _clamped(bound: Dim, size: Dim) -> Dim | None:
    if low(bound) >= 0:
        return size if low(bound) >= MAX_DIM else dims.minimum(bound, size)
    if high(bound) < 0:
        return 0 if high(bound) <= -MAX_DIM else dims.maximum(bound + size, 0)
    return None


def cuts_of(op: ops.SliceOp, known: Known) -> dict[int, Cut]:
    starts, ends, axes, steps = op.bounds
    first = known.entries(starts)
    given = range(len(first)) if axes is None else known.ints(axes)
    strides = (1,) * len(first) if steps is None else known.entries(steps)
    expect(0 not in strides)
    cuts = list(map(Cut._make, paired(first, known.entries(ends), strides)))
    return dict(paired(axes_in(given, len(known.shape(op.x))), cuts))


@shape_rule(ops.SliceOp)
def _slice(op: ops.SliceOp, known: Known) -> Entries:
    shape = known.shape(op.x)
    try:
        cuts = cuts_of(op, known)
        return tuple(cuts[a].length(dim) if a in cuts else dim for a, dim in enumerate(shape))
    except NotKnownError:
        return (None,) * len(shape)


@shape_rule(ops.GatherOp)
def _gather(op: ops.GatherOp, known: Known) -> Entries:
    shape, axis, picks = known.shape(op.x), op.axis, known.fact(op.indices).array
    if picks is not None and type(size := dim_at(shape, axis)) is int:
        expect_indices(picks, size)
    return replaced(shape, axis, *known.shape(op.indices))


@shape_rule("GatherElements")
def _gather_elements(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(1))


@shape_rule("GatherND")
def _gather_nd(op: OnnxOp, known: Known) -> Entries:
    *outer, depth = known.shape(op.input(1), min_rank=1)
    if not isinstance(depth, int):
        raise NotKnownError
    shape, batch = known.shape(op.input(0)), op.int_attr("batch_dims", 0)
    expect(0 <= batch <= len(shape) - depth)
    return (*outer, *shape[batch + depth :])


@shape_rule(ops.SplitOp)
def _split(op: ops.SplitOp, known: Known) -> list[Entries | None]:
    shape, count = known.shape(op.x), len(op.results)
    whole = dim_at(shape, op.axis)
    if op.sizes is not None and (sizes := known.entries(op.sizes)):
        expect(len(sizes) == count)
        expect((numbers := dims.static(sizes)) is None or may_equal(sum(numbers), whole))
    elif "num_outputs" in op.properties:
        expect(op.int_attr("num_outputs") == count)
        part = dims.ceil_divide(whole, count)
        sizes = (*[part] * (count - 1), whole - part * (count - 1))
    else:
        sizes = (divided(whole, count),) * count
    return [replaced(shape, op.axis, size) for size in checked_sizes(sizes)]


def paddings_of(op: ops.PadOp, known: Known) -> dict[int, tuple[Dim | None, Dim | None]]:
    """What Pad adds before and after each axis that it names."""
    rank, pads = len(known.shape(op.x)), known.entries(op.pads)
    axes = range(rank) if op.axes is None else axes_in(known.ints(op.axes), rank)
    count = len(axes)
    return {axis: (a, b) for axis, a, b in paired(axes, pads[:count], pads[count:])}


@shape_rule(ops.PadOp)
def _pad(op: ops.PadOp, known: Known) -> Entries:
    shape = known.shape(op.x)
    padded: list[Dim | None] = list(shape)
    for axis, (before, after) in paddings_of(op, known).items():
        padded[axis] = None if before is None or after is None else shape[axis] + before + after
    return checked_sizes(tuple(padded))


@shape_rule("CenterCropPad")
def _center_crop_pad(op: OnnxOp, known: Known) -> Entries:
    shape: Entries = known.shape(op.input(0))
    axes = op.ints_attr("axes", tuple(range(len(shape))))
    for axis, size in paired(axes, known.sizes(op.input(1))):
        shape = replaced(shape, axis, size)
    return shape


@shape_rule("DepthToSpace")
def _depth_to_space(op: OnnxOp, known: Known) -> Entries:
    batch, channels, height, width = known.shape(op.input(0), rank=4)
    block = op.count_attr("blocksize")
    return batch, divided(channels, block * block), height * block, width * block


@shape_rule("SpaceToDepth")
def _space_to_depth(op: OnnxOp, known: Known) -> Entries:
    batch, channels, height, width = known.shape(op.input(0), rank=4)
    block = op.count_attr("blocksize")
    return batch, channels * (block * block), divided(height, block), divided(width, block)


@shape_rule(ops.RangeOp)
def _range(op: ops.RangeOp, known: Known) -> Entries:
    try:
        if (element := known.fact(op.x).element) and element.is_float:
            start, limit, delta = (float(only(known.numbers(value))) for value in op.inputs)
            expect(delta != 0)
            steps = (limit - start) / delta
            if start % 1 or limit % 1 or delta % 1 or math.isinf(steps):
                return (None,)  # the count would depend on rounding
            return (max(math.ceil(steps), 0),)
        first, last = (only(known.dims(value)) for value in op.inputs[:2])
        expect(step := only(known.ints(op.input(2))))
    except NotKnownError:
        return (None,)
    span = last - first if step > 0 else first - last
    return (dims.ceil_divide(dims.maximum(span, 0), abs(step)),)
