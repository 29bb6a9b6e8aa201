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
    replaced,
    shape_rule,
)
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.evaluation import slice_range
from xrewrite.dialects.onnx.undecided import NotKnownError


@shape_rule(families.ShapeQuery)
def _query(op: families.ShapeQuery, known: Known) -> Entries:
    if isinstance(op, ops.SizeOp):
        return ()
    if known.fact(op.x).shape is None:
        return (1 if isinstance(op, ops.DimOp) else None,)
    return (len(queried_dims(op, known.shape(op.x))),)


@shape_rule("ConstantOfShape")
def _constant_of_shape(op: OnnxOp, known: Known) -> Entries:
    return known.entries(op.input(0))


@shape_rule(ops.FlattenOp)
def _flatten(op: ops.FlattenOp, known: Known) -> Entries:
    if (shape := known.fact(op.x).shape) is None:
        return (None, None)
    return product(shape[: op.axis]), product(shape[op.axis :])


@shape_rule(ops.SqueezeOp)
def _squeeze(op: ops.SqueezeOp, known: Known) -> Entries:
    shape = known.shape(op.x)
    if op.axes is None:
        if any(dim != 1 and low(dim) <= 1 <= high(dim) for dim in shape):
            raise NotKnownError
        return tuple(dim for dim in shape if dim != 1)
    axes = axes_in(known.ints(op.axes), len(shape))
    if not axes:  # runtimes differ on whether that means all axes or none
        raise NotKnownError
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
    return tuple(shape[axis] for axis, _ in zip(op.permutation(len(shape)), shape, strict=True))


@shape_rule(ops.ExpandOp)
def _expand(op: ops.ExpandOp, known: Known) -> Entries:
    shape, target = known.shape(op.x), known.entries(op.shape)
    rank = max(len(shape), len(target))
    pairs = zip((1,) * (rank - len(shape)) + shape, (1,) * (rank - len(target)) + target)
    return tuple(
        dims.broadcast(a, b) if b is not None else a if low(a) > 1 else None for a, b in pairs
    )


@shape_rule(ops.TileOp)
def _tile(op: ops.TileOp, known: Known) -> Entries:
    pairs = zip(known.shape(op.x), known.entries(op.repeats), strict=True)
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
    cuts = map(Cut._make, zip(first, known.entries(ends), strides, strict=True))
    return dict(zip(axes_in(given, len(known.shape(op.x))), cuts, strict=True))


@shape_rule(ops.SliceOp)
def _slice(op: ops.SliceOp, known: Known) -> Entries:
    shape = known.shape(op.x)
    try:
        cuts = cuts_of(op, known)
    except NotKnownError:
        return (None,) * len(shape)
    return tuple(cuts[a].length(dim) if a in cuts else dim for a, dim in enumerate(shape))


@shape_rule(ops.GatherOp)
def _gather(op: ops.GatherOp, known: Known) -> Entries:
    return replaced(known.shape(op.x), op.axis, *known.shape(op.indices))


@shape_rule("GatherElements")
def _gather_elements(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(1))


@shape_rule("GatherND")
def _gather_nd(op: OnnxOp, known: Known) -> Entries:
    *outer, depth = known.shape(op.input(1))
    return (*outer, *known.shape(op.input(0))[op.attr("batch_dims", 0) + depth :])


@shape_rule(ops.SplitOp)
def _split(op: ops.SplitOp, known: Known) -> list[Entries | None]:
    shape, count = known.shape(op.x), len(op.results)
    if op.sizes is not None and (given := known.entries(op.sizes)):
        sizes = given
    elif op.attr("num_outputs"):
        part = dims.ceil_divide(shape[op.axis], count)
        sizes = (*[part] * (count - 1), shape[op.axis] - part * (count - 1))
    else:
        sizes = (shape[op.axis] // count,) * count
    return [replaced(shape, op.axis, size) for size, _ in zip(sizes, op.results, strict=True)]


@shape_rule(ops.PadOp)
def _pad(op: ops.PadOp, known: Known) -> Entries:
    shape: list[Dim | None] = list(known.shape(op.x))
    pads = known.entries(op.pads)
    axes = range(len(shape)) if op.axes is None else known.ints(op.axes)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        dim = shape[axis]
        shape[axis] = (
            None if dim is None or before is None or after is None else dim + before + after
        )
    return tuple(shape)


@shape_rule("CenterCropPad")
def _center_crop_pad(op: OnnxOp, known: Known) -> Entries:
    shape: Entries = known.shape(op.input(0))
    for axis, size in zip(op.attr("axes", range(len(shape))), known.entries(op.input(1))):
        shape = replaced(shape, axis, size)
    return shape


@shape_rule("DepthToSpace")
def _depth_to_space(op: OnnxOp, known: Known) -> Entries:
    (batch, channels, height, width), block = known.shape(op.input(0)), op.attr("blocksize")
    return batch, channels // (block * block), height * block, width * block


@shape_rule("SpaceToDepth")
def _space_to_depth(op: OnnxOp, known: Known) -> Entries:
    (batch, channels, height, width), block = known.shape(op.input(0)), op.attr("blocksize")
    return batch, channels * (block * block), height // block, width // block


@shape_rule("Compress")
def _compress(op: OnnxOp, known: Known) -> Entries:
    axis = op.attr("axis")
    return (None,) if axis is None else replaced(known.shape(op.input(0)), axis, None)


@shape_rule(ops.RangeOp)
def _range(op: ops.RangeOp, known: Known) -> Entries:
    try:
        if (element := known.fact(op.x).element) and element.is_float:
            (start,), (limit,), (delta,) = map(known.numbers, op.operands)
            if start % 1 or limit % 1 or delta % 1:  # the count would depend on rounding
                return (None,)
            return (max(math.ceil((limit - start) / delta), 0),)
        (first,), (last,) = map(known.dims, op.operands[:2])
        (step,) = known.ints(op.input(2))
    except NotKnownError:
        return (None,)
    span = last - first if step > 0 else first - last
    return (dims.ceil_divide(dims.maximum(span, 0), abs(step)),)
