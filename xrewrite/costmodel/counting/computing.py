"""The work of pointwise ops, norms and reductions."""

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape, product
from xrewrite.analysis.shapes import Known
from xrewrite.analysis.shapes.rules import axis_in
from xrewrite.costmodel.counting.rules import (
    bytes_of,
    element_of,
    microsoft,
    size_of,
    streaming,
    work_rule,
)
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp

# Pointwise


def _pointwise(kind: Kind, flops_each: int, *keys: str | type) -> None:
    @work_rule(*keys)
    def count(op: OnnxOp, known: Known) -> Work[Dim]:
        steps = len(op.operands) - 1 if isinstance(op, families.Variadic) else 1
        work = streaming(op, known, kind, size_of(op.output, known) * (flops_each * steps))
        return (
            work._replace(dtype=element_of(op.input(1), known).name) if op.key == "Where" else work
        )


# Each arithmetic step counts once, also an exp or a division.
_pointwise(Kind.POINTWISE, 1, families.Pointwise, *microsoft("QLinearAdd QLinearMul"))
_pointwise(Kind.POINTWISE, 2, "Clip", "LeakyRelu", "PRelu", ops.Quantization, "BatchNormalization")
_pointwise(Kind.POINTWISE, 2, *microsoft("BiasAdd DequantizeLinear QuantizeLinear"))
_pointwise(Kind.POINTWISE, 3, "RotaryEmbedding", *microsoft("RotaryEmbedding"))
_pointwise(Kind.POINTWISE, 4, "DynamicQuantizeLinear", "HardSigmoid", "HardSwish")
_pointwise(Kind.SELECT, 1, families.Predicate, families.Logical, "Where", "Mod", "Sign")
_pointwise(Kind.SELECT, 1, "Range", "CumProd", "CumSum", "OneHot", "EyeLike")
_pointwise(Kind.SELECT, 0, "Cast", "CastLike", "BitCast", "Trilu")
_pointwise(Kind.SELECT, 8, "Resize", "Upsample", "GridSample", "RoiAlign", "AffineGrid", "LRN")
_pointwise(Kind.SELECT, 8, "MaxRoiPool", "MelWeightMatrix")
_pointwise(Kind.SELECT, 8, families.Random, "BlackmanWindow", "HammingWindow", "HannWindow")
_pointwise(
    Kind.TRANSCENDENTAL,
    1,
    *["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp", "Expm1"],
    *["Log", "Log1p", "Sin", "Sinh", "Tan", "Tanh"],
)
_pointwise(Kind.TRANSCENDENTAL, 3, "Celu", "Elu", "Selu", "Sigmoid", "Softplus", "LogCumSumExp")
_pointwise(Kind.TRANSCENDENTAL, 5, "Gelu", "Mish", "Swish")
_pointwise(Kind.TRANSCENDENTAL, 5, *microsoft("BiasGelu FastGelu Gelu QuickGelu"))


# Rows


def _rows(shape: Shape, first: int, last: int | None = None) -> Dim:
    return product(shape[:first]) * (1 if last is None else product(shape[last:]))


@work_rule(families.Rowwise)
def _softmax(op: families.Rowwise, known: Known) -> Work[Dim]:
    shape = known.shape(op.x)
    axis = axis_in(op.axis, len(shape))
    rows = _rows(shape, axis, None if op.flattens else axis + 1)
    return streaming(op, known, Kind.SOFTMAX, 5 * product(shape), rows=rows)


@work_rule(
    families.Normalization,
    *["LpNormalization", "MeanVarianceNormalization", "ai.onnx.SimplifiedLayerNormalization"],
    *microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization"),
)
def _norm(op: OnnxOp, known: Known) -> Work[Dim]:
    shape = known.shape(op.output)
    first = 2 if isinstance(op, families.ChannelNormalization) else op.int_attr("axis", -1)
    each = 4 if "RMS" in op.key or "Simplified" in op.key else 7
    kind = Kind.SKIP_NORM if op.key.endswith("SkipLayerNormalization") else Kind.NORM
    return streaming(op, known, kind, each * product(shape), rows=_rows(shape, first))


@work_rule(*microsoft("EmbedLayerNormalization"))
def _embedding_norm(op: OnnxOp, known: Known) -> Work[Dim]:
    shape = known.shape(op.output)
    size, element = product(shape), element_of(op.output, known)
    moved = 4 * bytes_of([op.output], known)  # three lookups and the result
    return Work(Kind.NORM, element.name, 9 * size, moved, elements=size, rows=_rows(shape, -1))


@work_rule(
    *[families.Reduction, families.GlobalPooling, "ArgMax", "ArgMin", "TopK", "Unique", "NonZero"],
    *["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", "NonMaxSuppression", "Compress"],
)
def _reduction(op: OnnxOp, known: Known) -> Work[Dim]:
    rows = size_of(op.output, known)
    return streaming(op, known, Kind.REDUCTION, size_of(op.input(0), known), rows=rows)


@work_rule(families.Pooling)
def _pooling(op: families.Pooling, known: Known) -> Work[Dim]:
    window = product(known.ints(op.kernel_shape))
    return streaming(op, known, Kind.POOLING, window * size_of(op.output, known))


@work_rule("Det")
def _determinant(op: OnnxOp, known: Known) -> Work[Dim]:
    """By elimination: 2 n^3 / 3 for each matrix."""
    shape = known.shape(op.input(0), min_rank=2)
    return streaming(op, known, Kind.SELECT, 2 * product(shape) * shape[-1] // 3)


@work_rule("DFT", "STFT")
def _fourier(op: OnnxOp, known: Known) -> Work[Dim]:
    """As a fast transform: 5 n log n for n complex numbers."""
    shape = known.shape(op.output, min_rank=2)
    (length,) = dims.static([shape[-2]]) or (1024,)
    return streaming(op, known, Kind.SELECT, 5 * length.bit_length() * product(shape[:-1]))


def scaling(value: SSAValue, known: Known) -> Work[Dim]:
    """A Mul of `value` by a number."""
    size, dtype = size_of(value, known), element_of(value, known).name
    return Work(Kind.POINTWISE, dtype, size, 2 * bytes_of([value], known), elements=size)
