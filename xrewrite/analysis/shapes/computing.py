"""Shapes of pointwise ops, products, reductions and the like."""

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Shape, broadcast_shapes
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes.rules import (
    Known,
    axes_in,
    axis_in,
    replaced,
    shape_rule,
)
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.undecided import NotKnownError
from xrewrite.dialects.xrw import AttentionOp

Results = list[Entries | None]


@shape_rule(families.Pointwise, "StringConcat")
def _broadcast(op: OnnxOp, known: Known) -> Entries:
    return broadcast_shapes(*(known.shape(value) for value in op.inputs if value is not None))


@shape_rule(
    *(families.Unary, families.Rowwise, families.Normalization, ops.Quantization),
    *("Bernoulli", "CastLike", "Clip", "CumProd", "CumSum", "EyeLike", "LRN", "LogCumSumExp"),
    *("LpNormalization", "MeanVarianceNormalization", "RandomNormalLike", "RandomUniformLike"),
    *("RegexFullMatch", "ReverseSequence", "RotaryEmbedding", "Scatter", "ScatterElements"),
    *("ScatterND", "TensorScatter", "Trilu"),
)
def like_input(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(0))


@shape_rule(ops.DropoutOp)
def _dropout(op: ops.DropoutOp, known: Known) -> Results:
    return [known.shape(op.x)] * 2


@shape_rule("DynamicQuantizeLinear")
def _dynamic_quantize(op: OnnxOp, known: Known) -> Results:
    return [known.fact(op.operands[0]).shape, (), ()]


@shape_rule(ops.LayerNormalizationOp)
def _layer_norm(op: ops.LayerNormalizationOp, known: Known) -> Results:
    shape = known.shape(op.x)
    axis = axis_in(op.axis, len(shape))
    statistics = shape[:axis] + (1,) * (len(shape) - axis)
    return [shape, statistics, statistics]


def matmul_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError("a scalar has no matrix product")
    columns = b[-1:] if len(b) > 1 else ()
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *columns)


@shape_rule("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(op: OnnxOp, known: Known) -> Entries:
    right = op.input(3 if op.op_type == "QLinearMatMul" else 1)
    return matmul_shape(known.shape(op.input(0)), known.shape(right))


def swap_last(shape: Shape, swap: int) -> Shape:
    return (*shape[:-2], *shape[:-3:-1]) if swap else shape


@shape_rule("Gemm")
def gemm(op: OnnxOp, known: Known) -> Entries:
    a, b = known.shape(op.input(0)), known.shape(op.input(1))
    return matmul_shape(swap_last(a, op.attr("transA")), swap_last(b, op.attr("transB")))


@shape_rule("Einsum")
def _einsum(op: OnnxOp, known: Known) -> Entries:
    sources, arrow, target = op.attr("equation", "").replace(" ", "").partition("->")
    sizes: dict[str, dims.Dim] = {}
    batch: Shape = ()
    for term, value in zip(sources.split(","), op.operands, strict=True):
        shape = known.shape(value)
        before, _, after = term.partition("...")
        end = len(shape) - len(after)
        batch = broadcast_shapes(batch, shape[len(before) : end])
        for letter, dim in zip(before + after, shape[: len(before)] + shape[end:], strict=True):
            sizes[letter] = dims.broadcast(sizes.get(letter, 1), dim)
    if not arrow:
        target = "..." + "".join(sorted(c for c in sizes if sources.count(c) == 1))
    before, dots, after = target.partition("...")
    return (*map(sizes.get, before), *(batch if dots else ()), *map(sizes.get, after))


def reduced_axes(op: families.Reduction, known: Known) -> list[int]:
    rank = len(known.shape(op.x))
    axes = () if op.axes is None else known.ints(op.axes)
    return axes_in(axes if axes or op.noop_with_empty_axes else range(rank), rank)


def _reduced(shape: Shape, axes: list[int], keepdims: int) -> Shape:
    return tuple(1 if a in axes else d for a, d in enumerate(shape) if keepdims or a not in axes)


@shape_rule(families.Reduction)
def _reduction(op: families.Reduction, known: Known) -> Entries:
    shape = known.shape(op.x)
    try:
        return _reduced(shape, reduced_axes(op, known), op.keepdims)
    except NotKnownError:
        if op.keepdims:
            return (None,) * len(shape)
        raise


@shape_rule("ArgMax", "ArgMin")
def _arg_reduction(op: OnnxOp, known: Known) -> Entries:
    shape = known.shape(op.input(0))
    return _reduced(shape, [axis_in(op.attr("axis", 0), len(shape))], op.attr("keepdims", 1))


@shape_rule("TopK")
def _top_k(op: OnnxOp, known: Known) -> Results:
    k = op.attr("k") if len(op.operands) == 1 else known.entries(op.input(1))[0]
    return [replaced(known.shape(op.input(0)), op.attr("axis", -1), k)] * 2


@shape_rule("OneHot")
def _one_hot(op: OnnxOp, known: Known) -> Entries:
    shape, (depth,) = known.shape(op.input(0)), known.fact(op.operands[1]).entries or (None,)
    axis = axis_in(op.attr("axis", -1), len(shape) + 1)
    return (*shape[:axis], depth, *shape[axis:])


@shape_rule("NonZero")
def _non_zero(op: OnnxOp, known: Known) -> Entries:
    return len(known.fact(op.operands[0]).shape or ()) or None, None


@shape_rule("NonMaxSuppression")
def _non_max_suppression(op: OnnxOp, known: Known) -> Entries:
    return None, 3


@shape_rule("Unique")
def _unique(op: OnnxOp, known: Known) -> Results:
    axis = op.attr("axis")
    values = (None,) if axis is None else replaced(known.shape(op.input(0)), axis, None)
    return [values, (None,), (None,), (None,)]


@shape_rule("Det")
def _determinant(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(0))[:-2]


@shape_rule("RandomNormal", "RandomUniform")
def _random(op: OnnxOp, known: Known) -> Entries:
    return known.ints(op.attr("shape"))


@shape_rule("Multinomial")
def _multinomial(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(0))[0], op.attr("sample_size", 1)


@shape_rule("BlackmanWindow", "HammingWindow", "HannWindow")
def _window(op: OnnxOp, known: Known) -> Entries:
    return known.entries(op.input(0))


@shape_rule("MelWeightMatrix")
def _mel_weights(op: OnnxOp, known: Known) -> Entries:
    (bins,), (length,) = known.dims(op.input(0)), known.dims(op.input(1))
    return length // 2 + 1, bins


@shape_rule("DFT")
def _dft(op: OnnxOp, known: Known) -> Entries:
    shape = known.shape(op.input(0))
    default = (op.attr("axis", 1 if op.spelled_opsets else -2),)
    (axis,) = known.ints(op.input(2) or default)
    if op.attr("onesided") and op.attr("inverse"):
        return (*replaced(shape, axis, None)[:-1], None)
    (length,) = known.dims(op.input(1)) if op.input(1) else (shape[axis],)
    return (*replaced(shape, axis, length // 2 + 1 if op.attr("onesided") else length)[:-1], 2)


@shape_rule("STFT")
def _stft(op: OnnxOp, known: Known) -> Entries:
    batch, samples, *_ = known.shape(op.input(0))
    (step,) = known.ints(op.input(1))
    (length,) = known.dims(op.input(3)) if op.input(3) else known.shape(op.input(2))
    bins = length // 2 + 1 if op.attr("onesided", 1) else length
    return batch, (samples - length) // step + 1, bins, 2


@shape_rule("SequenceLength", "OptionalHasElement")
def _scalar(op: OnnxOp, known: Known) -> Entries:
    return ()


@shape_rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(op: OnnxOp, known: Known) -> Results:
    loss = known.shape(op.input(1)) if op.attr("reduction") == "none" else ()
    return [loss, known.shape(op.input(0))]


@shape_rule("GRU", "LSTM", "RNN")
def _recurrent(op: OnnxOp, known: Known) -> Results:
    first, second, _ = known.shape(op.input(0))
    directions, _, hidden = known.shape(op.input(2))
    if op.attr("layout"):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


@shape_rule("Attention")
def _attention(op: OnnxOp, known: Known) -> Results:
    query, key, value = (known.shape(op.input(index)) for index in range(3))
    if len(query) == 4:
        result = (*query[:3], value[3])
    else:
        heads, groups = op.attr("q_num_heads"), op.attr("kv_num_heads")
        key, value = ((s[0], groups, s[1], s[2] // groups) for s in (key, value))
        result, query = (*query[:2], heads * value[3]), (query[0], heads, query[1])
    length = key[2] + (known.shape(op.input(4))[2] if op.input(4) else 0)
    return [result, replaced(key, 2, length), replaced(value, 2, length), (*query[:3], length)]


@shape_rule(AttentionOp)
def _our_attention(op: AttentionOp, known: Known) -> Results:
    query, key, value = map(known.shape, op.operands[:3])
    if op.enable_gqa:
        key, value = ((*shape[:-3], 1, *shape[-2:]) for shape in (key, value))
    weights = matmul_shape(query, swap_last(key, True))
    return [matmul_shape(weights, value), weights]
