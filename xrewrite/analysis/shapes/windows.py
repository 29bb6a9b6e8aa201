"""Shapes of convolution, pooling and resampling."""

import numpy as np

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes.rules import Known, replaced, shape_rule
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, opset_of
from xrewrite.dialects.onnx.undecided import NotKnownError


def _geometry(op: OnnxOp, kernel: Shape) -> list[tuple[Dim, int, int, int]]:
    """For each axis: the window's extent, the stride, and the padding before and after."""
    rank = len(kernel)
    dilations, strides = (op.attr(key) or (1,) * rank for key in ("dilations", "strides"))
    pads = op.attr("pads") if op.attr("auto_pad", "NOTSET") == "NOTSET" else None
    pads = pads or (0,) * 2 * rank
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(extents, strides, pads[:rank], pads[rank:], strict=True))


def _positions(op: OnnxOp, sizes: Shape, kernel: Shape) -> Entries:
    """How many places a window takes along each axis."""
    counts: list[Dim | None] = []
    padding, is_pool = op.attr("auto_pad", "NOTSET"), isinstance(op, families.Pooling)
    for size, (extent, stride, before, after), length in zip(
        sizes, _geometry(op, kernel), kernel, strict=True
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
    return tuple(counts)


@shape_rule("Conv", "ConvInteger", "DeformConv", "QLinearConv")
def convolution(op: OnnxOp, known: Known) -> Entries:
    shape = known.shape(op.input(0))
    weight = known.shape(op.input(3 if op.op_type == "QLinearConv" else 1))
    return shape[0], weight[0], *_positions(op, shape[2:], weight[2:])


@shape_rule(ops.ConvTransposeOp)
def _transposed_convolution(op: ops.ConvTransposeOp, known: Known) -> Entries:
    shape, weight = known.shape(op.x), known.shape(op.weight)
    rank = len(shape) - 2
    sizes: list[Dim | None] = []
    for size, (extent, stride, before, after), extra in zip(
        shape[2:], _geometry(op, weight[2:]), op.output_padding or (0,) * rank, strict=True
    ):
        full = (size - 1) * stride + extent + extra - before - after
        sizes.append(dims.minimum(full, size * stride) if op.auto_pad.startswith("SAME") else full)
    return shape[0], weight[1] * op.group, *(op.output_shape or sizes)[-rank:]


@shape_rule(families.Pooling)
def _pooling(op: families.Pooling, known: Known) -> list[Entries | None]:
    shape = known.shape(op.x)
    return [(*shape[:2], *_positions(op, shape[2:], known.ints(op.kernel_shape)))] * 2


@shape_rule(families.GlobalPooling)
def _global_pooling(op: families.GlobalPooling, known: Known) -> Entries:
    shape = known.shape(op.x)
    return shape[:2] + (1,) * (len(shape) - 2)


@shape_rule("MaxUnpool")
def _unpool(op: OnnxOp, known: Known) -> Entries:
    if op.input(2):
        return known.entries(op.input(2))
    shape = known.shape(op.input(0))
    axes = zip(shape[2:], _geometry(op, op.attr("kernel_shape")), strict=True)
    return *shape[:2], *((n - 1) * stride + extent - a - b for n, (extent, stride, a, b) in axes)


@shape_rule("Col2Im")
def _columns_to_image(op: OnnxOp, known: Known) -> Entries:
    batch, rows, _ = known.shape(op.input(0))
    return batch, rows // dims.product(known.dims(op.input(2))), *known.entries(op.input(1))


@shape_rule("Resize", "Upsample")
def _resize(op: OnnxOp, known: Known) -> Entries:
    shape: Entries = known.shape(op.input(0))
    axes = op.attr("axes") or range(len(shape))
    try:
        sizes = _resized(op, known, [known.shape(op.input(0))[axis] for axis in axes])
    except NotKnownError:
        sizes = (None,) * len(axes)
    for axis, size in zip(axes, sizes, strict=True):
        shape = replaced(shape, axis, size)
    return shape


def _resized(op: OnnxOp, known: Known, sizes: list[Dim]) -> Entries:
    if op.input(3) and (given := known.entries(op.input(3))):
        if op.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise NotKnownError
        return given
    if op.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise NotKnownError
    has_roi = op.op_type == "Resize" and opset_of(op) >= 11 and len(op.operands) > 2
    scales = op.attr("scales") or known.numbers(op.input(2 if has_roi else 1))
    return tuple(_scaled(size, scale) for size, scale in zip(sizes, scales, strict=True))


def _scaled(size: Dim, scale: float) -> Dim | None:
    """Runtimes multiply in single or in double precision; answer only where that can't matter."""
    if isinstance(size, int):
        exact = int(size * scale)
        return exact if exact == int(np.float32(size) * np.float32(scale)) else None
    numerator, denominator = float(scale).as_integer_ratio()
    return size * numerator // denominator if max(numerator, denominator) <= 64 else None


@shape_rule("GridSample")
def _grid_sample(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(0))[:2] + known.shape(op.input(1))[1:-1]


@shape_rule("AffineGrid")
def _affine_grid(op: OnnxOp, known: Known) -> Entries:
    batch, _, *sizes = known.entries(op.input(1))
    return batch, *sizes, len(sizes)


@shape_rule("MaxRoiPool", "RoiAlign")
def _regions(op: OnnxOp, known: Known) -> Entries:
    sizes = op.attr("pooled_shape") or (op.attr("output_height", 1), op.attr("output_width", 1))
    return known.shape(op.input(1))[0], known.shape(op.input(0))[1], *sizes
