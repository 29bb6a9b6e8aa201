"""Shapes of convolution, pooling and resampling."""

import math

import numpy as np

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes.rules import (
    Known,
    axes_in,
    checked_sizes,
    divided,
    may_equal,
    replaced,
    shape_rule,
)
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, opset_of
from xrewrite.dialects.undecided import NotKnownError, expect, paired, require


def _auto_pad(op: OnnxOp) -> str:
    padding = op.string_attr("auto_pad", "") or "NOTSET"  # onnxruntime takes the two alike
    expect(padding in ("NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID"))
    return padding


def _geometry(op: OnnxOp, kernel: Shape) -> list[tuple[Dim, int, int, int]]:
    """For each axis: the window's extent, the stride, and the padding before and after."""
    rank = len(kernel)
    dilations, strides = (op.ints_attr(key, ()) or (1,) * rank for key in ("dilations", "strides"))
    expect(rank and all(dims.high(size) > 0 for size in (*kernel, *dilations, *strides)))
    pads = (_auto_pad(op) == "NOTSET" and op.ints_attr("pads", ())) or (0,) * 2 * rank
    extents = [(size - 1) * dilation + 1 for size, dilation in paired(kernel, dilations)]
    return list(paired(extents, strides, pads[:rank], pads[rank:]))


def _positions(op: OnnxOp, sizes: Shape, kernel: Shape) -> Entries:
    """How many places a window takes along each axis."""
    counts: list[Dim | None] = []
    padding, is_pool = _auto_pad(op), isinstance(op, families.Pooling)
    for size, (extent, stride, before, after), length in paired(
        sizes, _geometry(op, kernel), kernel
    ):
        room = size + before + after - extent
        if padding.startswith("SAME"):
            # onnxruntime pads a dilated pool as if it weren't dilated.
            unsure = is_pool and (extent != length or op.attr("ceil_mode"))
            counts.append(None if unsure else dims.ceil_divide(size, stride))
        elif op.attr("ceil_mode"):
            # The last window must start before the end padding.
            starts = dims.ceil_divide(size + before, stride)
            count = dims.minimum(dims.ceil_divide(room, stride) + 1, starts)
            counts.append(count if padding == "NOTSET" else None)
        elif is_pool and stride > 1 and dims.low(room) < 0:
            # onnxruntime truncates, so a window slightly larger than the input still counts.
            counts.append(dims.maximum(room, 0) // stride + 1 - dims.maximum(-room, 0) // stride)
        else:
            counts.append(room // stride + 1)
    return checked_sizes(tuple(counts))


def filters_of(op: OnnxOp, known: Known) -> tuple[Shape, int]:
    """The shape of a convolution's weight, and its number of groups."""
    weight = known.shape(op.input(3 if op.op_type == "QLinearConv" else 1), min_rank=3)
    groups = op.count_attr("group", 1)
    divided(weight[0], groups)
    if kernel := op.ints_attr("kernel_shape", ()):
        expect(all(may_equal(a, b) for a, b in paired(kernel, weight[2:])))
    return weight, groups


@shape_rule("Conv", "ConvInteger", "DeformConv", "QLinearConv")
def convolution(op: OnnxOp, known: Known) -> Entries:
    weight, groups = filters_of(op, known)
    if isinstance(op, ops.ConvOp):
        known.expect_shape(op.bias, weight[:1])
    batch, channels, *sizes = known.shape(op.input(0), rank=len(weight))
    expect(may_equal(channels, weight[1] * groups))
    return batch, weight[0], *_positions(op, tuple(sizes), weight[2:])


@shape_rule(ops.ConvTransposeOp)
def _transposed_convolution(op: ops.ConvTransposeOp, known: Known) -> Entries:
    weight, groups = filters_of(op, known)
    known.expect_shape(op.bias, (weight[1] * groups,))
    shape, rank = known.shape(op.x, rank=len(weight)), len(weight) - 2
    expect(may_equal(shape[1], weight[0]) and len(op.output_shape or ()) in (0, rank, rank + 2))
    sizes: list[Dim | None] = []
    for size, (extent, stride, before, after), extra in paired(
        shape[2:], _geometry(op, weight[2:]), op.output_padding or (0,) * rank
    ):
        full = (size - 1) * stride + extent + extra - before - after
        sizes.append(dims.minimum(full, size * stride) if op.auto_pad.startswith("SAME") else full)
    return shape[0], weight[1] * groups, *checked_sizes((op.output_shape or tuple(sizes))[-rank:])


@shape_rule(families.Pooling)
def _pooling(op: families.Pooling, known: Known) -> list[Entries | None]:
    shape = known.shape(op.x)
    return [(*shape[:2], *_positions(op, shape[2:], known.ints(op.kernel_shape)))] * 2


@shape_rule(families.GlobalPooling)
def _global_pooling(op: families.GlobalPooling, known: Known) -> Entries:
    shape = known.shape(op.x, min_rank=2)
    return shape[:2] + (1,) * (len(shape) - 2)


@shape_rule("MaxUnpool")
def _unpool(op: OnnxOp, known: Known) -> Entries:
    if op.input(2):
        return known.sizes(op.input(2))
    shape = known.shape(op.input(0))
    axes = paired(shape[2:], _geometry(op, op.ints_attr("kernel_shape")))
    return *shape[:2], *((n - 1) * stride + extent - a - b for n, (extent, stride, a, b) in axes)


@shape_rule("Col2Im")
def _columns_to_image(op: OnnxOp, known: Known) -> Entries:
    batch, rows, _ = known.shape(op.input(0), rank=3)
    return batch, divided(rows, dims.product(known.dims(op.input(2)))), *known.sizes(op.input(1))


@shape_rule("Resize", "Upsample")
def _resize(op: OnnxOp, known: Known) -> Entries:
    shape: Entries = known.shape(op.input(0))
    axes = axes_in(op.ints_attr("axes", ()) or range(len(shape)), len(shape))
    try:
        sizes = _resized(op, known, [known.shape(op.input(0))[axis] for axis in axes])
    except NotKnownError:
        sizes = (None,) * len(axes)
    for axis, size in paired(axes, sizes):
        shape = replaced(shape, axis, size)
    return shape


def _resized(op: OnnxOp, known: Known, sizes: list[Dim]) -> Entries:
    if op.input(3) and (given := known.sizes(op.input(3))):
        require(op.attr("keep_aspect_ratio_policy", "stretch") == "stretch")
        return given
    require(op.attr("coordinate_transformation_mode") != "tf_crop_and_resize")
    has_roi = op.op_type == "Resize" and opset_of(op) >= 11 and len(op.operands) > 2
    scales = op.attr("scales") or known.numbers(op.input(2 if has_roi else 1))
    expect(isinstance(scales, tuple | list) and all(map(_is_scale, scales)))
    return tuple(_scaled(size, scale) for size, scale in paired(sizes, scales))


def _is_scale(scale: object) -> bool:
    return isinstance(scale, float) and 0 < scale < math.inf


def _scaled(size: Dim, scale: float) -> Dim | None:
    """Runtimes multiply in single or in double precision; answer only where that can't matter."""
    if max(dims.low(size), scale) > dims.MAX_DIM:
        return None
    if isinstance(size, int):
        exact = int(size * scale)
        return exact if exact == int(np.float32(size) * np.float32(scale)) else None
    numerator, denominator = float(scale).as_integer_ratio()
    return size * numerator // denominator if max(numerator, denominator) <= 64 else None


@shape_rule("GridSample")
def _grid_sample(op: OnnxOp, known: Known) -> Entries:
    shape = known.shape(op.input(0), min_rank=3)
    return shape[:2] + known.shape(op.input(1), rank=len(shape))[1:-1]


@shape_rule("AffineGrid")
def _affine_grid(op: OnnxOp, known: Known) -> Entries:
    expect(len(image := known.sizes(op.input(1))) > 2)
    batch, _, *sizes = image
    return batch, *sizes, len(sizes)


@shape_rule("MaxRoiPool", "RoiAlign")
def _regions(op: OnnxOp, known: Known) -> Entries:
    default = op.int_attr("output_height", 1), op.int_attr("output_width", 1)
    regions, image = known.shape(op.input(1), rank=2), known.shape(op.input(0), rank=4)
    return regions[0], image[1], *op.ints_attr("pooled_shape", default)
