"""Shapes of pointwise ops, products, reductions and the like."""

from typing import NamedTuple

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape, broadcast_shapes
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes.rules import (
    Known,
    axis_in,
    axis_set,
    dim_at,
    divided,
    may_equal,
    replaced,
    shape_rule,
)
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, opset_of
from xrewrite.dialects.undecided import NotKnownError, expect, only, paired
from xrewrite.dialects.xrw import AttentionOp

Results = list[Entries | None]


@shape_rule(families.Pointwise, "StringConcat")
def _broadcast(op: OnnxOp, known: Known) -> Entries:
    expect(inputs := op.inputs)
    return broadcast_shapes(*map(known.shape, inputs))


@shape_rule(
    families.Unary,
    *("Bernoulli", "BitCast", "CastLike", "CumProd", "CumSum", "EyeLike", "LRN", "LogCumSumExp"),
    *("LpNormalization", "MeanVarianceNormalization", "RandomNormalLike", "RandomUniformLike"),
    *("RegexFullMatch", "ReverseSequence", "RotaryEmbedding", "Scatter", "ScatterElements"),
    *("ScatterND", "TensorScatter", "Trilu"),
)
def like_input(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(0))


@shape_rule(ops.ClipOp)
def _clip(op: ops.ClipOp, known: Known) -> Entries:
    for bound in op.inputs[1:]:
        known.expect_broadcasts_to(bound, (1,))
    return known.shape(op.x)


@shape_rule(families.Rowwise)
def _rowwise(op: families.Rowwise, known: Known) -> Entries:
    shape = known.shape(op.x)
    axis_in(op.axis, len(shape))
    return shape


@shape_rule(ops.Quantization)
def _quantization(op: ops.Quantization, known: Known) -> Entries:
    expect(op.block_size >= 0)
    shape, scale = known.shape(op.x), known.shape_if_any(op.scale)
    if scale and op.block_size:
        known.expect_shape(op.scale, replaced(shape, op.axis, None))
    elif scale and not may_equal(only(scale), 1):
        known.expect_shape(op.scale, (dim_at(shape, op.axis),))
    return shape


@shape_rule(ops.DropoutOp)
def _dropout(op: ops.DropoutOp, known: Known) -> Results:
    return [known.shape(op.x)] * 2


@shape_rule("DynamicQuantizeLinear")
def _dynamic_quantize(op: OnnxOp, known: Known) -> Results:
    return [known.fact(op.required_input(0)).shape, (), ()]


@shape_rule(families.TrailingNormalization)
def _trailing_norm(op: families.TrailingNormalization, known: Known) -> Results:
    shape = known.shape(op.x)
    axis = axis_in(op.axis, len(shape))
    for parameter in op.inputs[1:]:
        known.expect_broadcasts_to(parameter, shape)
    statistics = shape[:axis] + (1,) * (len(shape) - axis)
    return [shape, statistics, statistics]


@shape_rule(families.ChannelNormalization)
def _channel_norm(op: families.ChannelNormalization, known: Known) -> Entries:
    expect(op.bias)
    shape = known.shape(op.x, min_rank=1)
    channels = (shape[1:2] if op.int_attr("spatial", 1) else shape[1:]) or (1,)
    if op.op_type == "GroupNormalization":
        divided(channels[0], op.count_attr("num_groups"))
        if op.spelled_opsets:  # exporters gave it one gain for each group, or for each channel
            channels = (None,)
    for parameter in op.inputs[1:]:
        known.expect_shape(parameter, channels)
    return shape


def matmul_shape(a: Shape, b: Shape) -> Shape:
    expect(a and b and may_equal(a[-1], b[-2:][0]))
    columns = b[-1:] if len(b) > 1 else ()
    return (*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *columns)


@shape_rule("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(op: OnnxOp, known: Known) -> Entries:
    right = op.input(3 if op.op_type == "QLinearMatMul" else 1)
    return matmul_shape(known.shape(op.input(0)), known.shape(right))


def swap_last(shape: Shape, swap: int) -> Shape:
    return (*shape[:-2], *shape[:-3:-1]) if swap else shape


def transposed_matmul(op: OnnxOp, known: Known) -> Shape:
    a, b = known.shape(op.input(0)), known.shape(op.input(1))
    return matmul_shape(
        swap_last(a, op.int_attr("transA", 0)), swap_last(b, op.int_attr("transB", 0))
    )


@shape_rule("Gemm")
def gemm(op: OnnxOp, known: Known) -> Entries:
    known.expect_shape(op.input(1), (None, None))
    shape = transposed_matmul(op, known)
    expect(len(shape) == 2 or opset_of(op) >= 29)  # which gave the first operand any rank
    known.expect_broadcasts_to(op.input(2), shape)
    return shape


class Equation(NamedTuple):
    """What an Einsum says, with the target spelled out."""

    sources: list[str]
    target: str
    sizes: dict[str, Dim]
    batch: Shape
    """What `...` stands for."""


def equation_of(op: OnnxOp, known: Known) -> Equation:
    left, arrow, target = op.string_attr("equation").replace(" ", "").partition("->")
    sources, sizes = left.split(","), dict[str, Dim]()
    batch: Shape = ()
    for term, value in paired(sources, op.inputs):
        before, _, after = term.partition("...")
        shape = known.shape(value, min_rank=len(before + after))
        end = len(shape) - len(after)
        batch = broadcast_shapes(batch, shape[len(before) : end])
        for letter, dim in zip(before + after, shape[: len(before)] + shape[end:]):
            sizes[letter] = dims.broadcast(sizes.get(letter, 1), dim)
    if not arrow:
        target = "..." + "".join(sorted(c for c in sizes if left.count(c) == 1))
    return Equation(sources, target, sizes, batch)


@shape_rule("Einsum")
def _einsum(op: OnnxOp, known: Known) -> Entries:
    _, target, sizes, batch = equation_of(op, known)
    before, dots, after = target.partition("...")
    return (*map(sizes.get, before), *(batch if dots else ()), *map(sizes.get, after))


def reduced_axes(op: families.Reduction, known: Known) -> list[int]:
    rank = len(known.shape(op.x))
    axes = () if op.axes is None else known.ints(op.axes)
    return axis_set(axes if axes or op.noop_with_empty_axes else range(rank), rank)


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
    axis = axis_in(op.int_attr("axis", 0), len(shape))
    return _reduced(shape, [axis], op.int_attr("keepdims", 1))


@shape_rule("TopK")
def _top_k(op: OnnxOp, known: Known) -> Results:
    k = op.int_attr("k") if len(op.operands) == 1 else only(known.sizes(op.input(1)))
    return [replaced(known.shape(op.input(0)), op.int_attr("axis", -1), k)] * 2


@shape_rule("OneHot")
def _one_hot(op: OnnxOp, known: Known) -> Entries:
    shape = known.shape(op.input(0))
    depth = only(known.fact(op.required_input(1)).entries or (None,))
    axis = axis_in(op.int_attr("axis", -1), len(shape) + 1)
    return (*shape[:axis], depth, *shape[axis:])


@shape_rule("NonZero")
def _non_zero(op: OnnxOp, known: Known) -> Entries:
    return len(known.fact(op.required_input(0)).shape or ()) or None, None


@shape_rule("NonMaxSuppression")
def _non_max_suppression(op: OnnxOp, known: Known) -> Entries:
    return None, 3


@shape_rule("Compress")
def _selection(op: OnnxOp, known: Known) -> Entries:
    """Some slices along `axis`, or without it some elements."""
    if "axis" not in op.properties:
        return (None,)
    return replaced(known.shape(op.input(0)), op.int_attr("axis"), None)


@shape_rule("Unique")
def _unique(op: OnnxOp, known: Known) -> Results:
    return [_selection(op, known), (None,), (None,), (None,)]


@shape_rule("Det")
def _determinant(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(0), min_rank=2)[:-2]


@shape_rule("RandomNormal", "RandomUniform")
def _random(op: OnnxOp, known: Known) -> Entries:
    return known.sizes(op.ints_attr("shape"))


@shape_rule("Multinomial")
def _multinomial(op: OnnxOp, known: Known) -> Entries:
    return known.shape(op.input(0), rank=2)[0], op.int_attr("sample_size", 1)


@shape_rule("BlackmanWindow", "HammingWindow", "HannWindow")
def _window(op: OnnxOp, known: Known) -> Entries:
    return (only(known.sizes(op.input(0))),)


@shape_rule("MelWeightMatrix")
def _mel_weights(op: OnnxOp, known: Known) -> Entries:
    bins, length = only(known.dims(op.input(0))), only(known.dims(op.input(1)))
    return length // 2 + 1, bins


@shape_rule("DFT")
def _dft(op: OnnxOp, known: Known) -> Entries:
    shape, onesided = known.shape(op.input(0)), op.int_attr("onesided", 0)
    default = (op.int_attr("axis", 1 if op.spelled_opsets else -2),)
    axis = only(known.ints(op.input(2) or default))
    if onesided and op.int_attr("inverse", 0):
        return (*replaced(shape, axis, None)[:-1], None)
    length = only(known.dims(op.input(1))) if op.input(1) else dim_at(shape, axis)
    return (*replaced(shape, axis, length // 2 + 1 if onesided else length)[:-1], 2)


@shape_rule("STFT")
def _stft(op: OnnxOp, known: Known) -> Entries:
    batch, samples, *_ = known.shape(op.input(0), min_rank=2)
    expect((step := only(known.ints(op.input(1)))) > 0)
    length = only(known.dims(op.input(3)) if op.input(3) else known.shape(op.input(2)))
    bins = length // 2 + 1 if op.int_attr("onesided", 1) else length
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
    first, second, _ = known.shape(op.input(0), rank=3)
    directions, _, hidden = known.shape(op.input(2), rank=3)
    if op.int_attr("layout", 0):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


def by_head(shape: Shape, op: OnnxOp, key: str) -> Shape:
    """Batch, heads, length and size. In three axes the heads are joined, and `key` counts them."""
    if len(shape) == 4:
        return shape
    expect(len(shape) == 3)
    heads = op.count_attr(key)
    return shape[0], heads, shape[1], divided(shape[2], heads)


def expect_attention(query: Shape, key: Shape, value: Shape) -> None:
    """Each is as `by_head` gives it."""
    divided(query[1], key[1])
    expect(may_equal(query[0], key[0]) and may_equal(query[3], key[3]))
    expect(all(map(may_equal, key[:3], value[:3])))


def standard_heads(op: OnnxOp, known: Known) -> list[Shape]:
    """The query, key and value of ONNX's Attention."""
    rank = len(known.shape(op.input(0)))
    counts = "q_num_heads", "kv_num_heads", "kv_num_heads"
    return [by_head(known.shape(op.input(i), rank=rank), op, key) for i, key in enumerate(counts)]


@shape_rule("Attention")
def _attention(op: OnnxOp, known: Known) -> Results:
    query, key, value = standard_heads(op, known)
    expect_attention(query, key, value)
    known.expect_broadcasts_to(op.input(3), (*query[:3], None))  # a short mask is padded
    expect((op.input(4) is None) == (op.input(5) is None))
    known.expect_shape(op.input(4), replaced(key, 2, None))
    known.expect_shape(op.input(5), replaced(value, 2, None))
    batch, heads, queries, _ = query
    is_joined = len(known.shape(op.input(0))) == 3
    result = (batch, queries, heads * value[3]) if is_joined else (*query[:3], value[3])
    length = key[2] + (known.shape(op.input(4))[2] if op.input(4) else 0)
    return [result, replaced(key, 2, length), replaced(value, 2, length), (*query[:3], length)]


def our_attention_operands(op: AttentionOp, known: Known) -> list[Shape]:
    return [known.shape(value, min_rank=3 if op.enable_gqa else 2) for value in op.inputs[:3]]


@shape_rule(AttentionOp)
def _our_attention(op: AttentionOp, known: Known) -> Results:
    query, key, value = our_attention_operands(op, known)
    if op.enable_gqa:
        key, value = ((*shape[:-3], 1, *shape[-2:]) for shape in (key, value))
    weights = matmul_shape(query, swap_last(key, True))
    return [matmul_shape(weights, value), weights]
