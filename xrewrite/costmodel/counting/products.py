"""The work of matrix products, convolutions and attention."""

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape, product
from xrewrite.analysis.shapes import Known
from xrewrite.analysis.shapes.computing import swap_last
from xrewrite.costmodel.attention import Mask, attention_work
from xrewrite.costmodel.counting.rules import (
    bytes_of,
    element_of,
    microsoft,
    size_of,
    streaming,
    work_rule,
)
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.undecided import NotKnownError
from xrewrite.dialects.xrw import AttentionOp

_BIAS_INPUT = {
    **dict.fromkeys(["Gemm", "Conv", "ConvTranspose", *microsoft("FusedGemm FusedConv")], 2),
    "DeformConv": 3,
    "QLinearConv": 8,
    "com.microsoft.DynamicQuantizeMatMul": 4,
    "com.microsoft.MatMulNBits": 5,
    "com.microsoft.MatMulIntegerToFloat": 6,
}


def _product(op: OnnxOp, known: Known, kind: Kind, sizes: tuple[Dim, Dim, Dim, Dim]) -> Work[Dim]:
    matrix_flops = 2 * product(sizes)
    has_bias = op.key in _BIAS_INPUT and op.input(_BIAS_INPUT[op.key]) is not None
    flops = matrix_flops + (size_of(op.output, known) if has_bias else 0)
    work = streaming(op, known, kind, flops, matrix_flops=matrix_flops, product=sizes)
    is_quantized = work.dtype == "uint8" or op.key.endswith("DynamicQuantizeMatMul")
    return work._replace(dtype="int8") if is_quantized else work


def _weight_shape(op: OnnxOp, known: Known) -> Shape:
    return known.shape(op.input(3 if op.key.startswith("QLinear") else 1))


@work_rule(
    *["Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"],
    *microsoft("DynamicQuantizeMatMul FusedGemm FusedMatMul MatMulIntegerToFloat MatMulNBits"),
)
def _matmul(op: OnnxOp, known: Known) -> Work[Dim]:
    left, result = known.shape(op.input(0)), known.shape(op.output)
    right = (0, 0) if op.key.endswith("NBits") else _weight_shape(op, known)
    depth = swap_last(left, op.attr("transA"))[-1]
    outer, columns = (result[:-1], result[-1]) if len(right) > 1 else (result, 1)
    # Against one matrix, all leading axes are rows.
    batch, rows = (outer[:-1], outer[-1:]) if len(right) > 2 and len(left) > 1 else ((), outer)
    return _product(op, known, Kind.MATRIX, (product(batch), product(rows), columns, depth))


@work_rule("Einsum")
def _einsum(op: OnnxOp, known: Known) -> Work[Dim]:
    sources, arrow, target = op.attr("equation", "").replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    for term, value in zip(sources.split(","), op.operands, strict=True):
        before, _, after = term.partition("...")
        shape = known.shape(value)
        sizes |= zip(before + after, shape[: len(before)] + shape[len(shape) - len(after) :])
    summed = [c for c in sizes if (c not in target if arrow else sources.count(c) > 1)]
    depth, size = product(sizes[letter] for letter in summed), size_of(op.output, known)
    if len(op.operands) > 2:  # the count depends on the order that the runtime picks
        raise NotKnownError
    if len(op.operands) == 1 or not summed:
        return streaming(op, known, Kind.REDUCTION, size * depth, rows=size)
    first, second = sources.split(",")
    columns = product(sizes[c] for c in sizes if c in second and c not in first and c not in summed)
    return _product(op, known, Kind.MATRIX, (1, size // columns, columns, depth))


@work_rule(
    *["Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv"], *microsoft("FusedConv")
)
def _convolution(op: OnnxOp, known: Known) -> Work[Dim]:
    (first, second, *window), groups = _weight_shape(op, known), op.attr("group", 1)
    transposed = op.key == "ConvTranspose"
    batch, _, *places = known.shape(op.input(0) if transposed else op.output)
    taps = second * product(window)
    columns, depth = (taps, first // groups) if transposed else (first // groups, taps)
    if second == 1 and groups > 1:
        kind = Kind.DEPTHWISE
    elif len(window) != 2 or transposed:
        kind = Kind.UNFOLDED_CONVOLUTION
    else:
        kind = Kind.POINTWISE_CONVOLUTION if window == [1, 1] else Kind.CONVOLUTION
    return _product(op, known, kind, (groups, batch * product(places), columns, depth))


@work_rule("GRU", "LSTM", "RNN")
def _recurrent(op: OnnxOp, known: Known) -> Work[Dim]:
    first, second, features = known.shape(op.input(0))
    steps, batch = (second, first) if op.attr("layout") else (first, second)
    directions, gates, hidden = known.shape(op.input(2))
    sizes = directions * steps, batch, gates, features + hidden
    work = _product(op, known, Kind.MATRIX, sizes)
    return work._replace(flops=work.flops + 5 * directions * steps * batch * gates)


def _by_head(shape: Shape, heads: Dim) -> Shape:
    return shape if len(shape) == 4 else (shape[0], heads, shape[1], shape[2] // heads)


def _attention(
    op: OnnxOp, known: Known, qkv: list[Shape], past: Dim, causal: bool, left: int, masks: list[int]
) -> Work[Dim]:
    """`qkv` is batch, heads, length, size. `left` is how far a window reaches, or negative."""
    query, *cached = qkv
    key, value = ((*shape[:2], shape[2] + past, shape[3]) for shape in cached)
    mask = Mask("top-left" if causal else None, left if left >= 0 else None, offset=past)
    mask_bytes = bytes_of(map(op.input, masks), known)
    dtype = element_of(op.output, known).name
    return attention_work(query, key, value, dtype=dtype, mask=mask, mask_bytes=mask_bytes)


def _past(op: OnnxOp, known: Known, index: int) -> Dim:
    return known.shape(op.input(index))[-2] if op.input(index) else 0


@work_rule(AttentionOp)
def _our_attention(op: AttentionOp, known: Known) -> Work[Dim]:
    *batch, heads, queries, _ = (1, *known.shape(op.output))
    query, key, value = map(known.shape, op.operands[:3])
    groups = key[-3] if op.enable_gqa else heads
    qkv = [(product(batch), heads, queries, query[-1])]
    qkv += ((product(batch), groups, key[-2], shape[-1]) for shape in (key, value))
    return _attention(op, known, qkv, 0, bool(op.is_causal), -1, [3, 4])


@work_rule("Attention")
def _standard_attention(op: OnnxOp, known: Known) -> Work[Dim]:
    heads = op.attr("q_num_heads"), *[op.attr("kv_num_heads")] * 2
    qkv = [_by_head(known.shape(op.input(i)), count) for i, count in enumerate(heads)]
    causal, left = bool(op.attr("is_causal")), op.attr("left_window_size", -1)
    return _attention(op, known, qkv, _past(op, known, 4), causal, left, [3])


@work_rule(*microsoft("MultiHeadAttention"))
def _multi_head_attention(op: OnnxOp, known: Known) -> Work[Dim]:
    if len(packed := known.shape(op.input(0))) == 5:
        qkv = [(packed[0], packed[2], packed[1], packed[4])] * 3
    else:
        qkv = [_by_head(known.shape(op.input(i)), op.attr("num_heads")) for i in range(3)]
    causal = bool(op.attr("unidirectional"))
    work = _attention(op, known, qkv, _past(op, known, 6), causal, -1, [4, 5])
    return work._replace(kind=Kind.MULTI_HEAD_ATTENTION)


@work_rule(*microsoft("GroupQueryAttention"))
def _group_query_attention(op: OnnxOp, known: Known) -> Work[Dim]:
    query = _by_head(known.shape(op.output), op.attr("num_heads"))
    length = known.shape(op.input(1) or op.input(0))[1]
    key = (query[0], op.attr("kv_num_heads"), length, query[3])
    causal, left = bool(op.attr("causal", 1)), op.attr("local_window_size", 0) - 1
    work = _attention(op, known, [query, key, key], _past(op, known, 3), causal, left, [10])
    return work._replace(kind=Kind.GROUP_QUERY_ATTENTION)


@work_rule(*microsoft("Attention"))
def _projecting_attention(op: OnnxOp, known: Known) -> Work[Dim]:
    (batch, length, hidden), width = known.shape(op.input(0)), known.shape(op.input(1))[1]
    widths = op.attr("qkv_hidden_sizes") or [width // 3] * 3
    qkv = [_by_head((batch, length, size), op.attr("num_heads")) for size in widths]
    causal = bool(op.attr("unidirectional"))
    work = _attention(op, known, qkv, _past(op, known, 4), causal, -1, [3, 5])
    projection = 2 * dims.product((batch, length, hidden, width))
    return work._replace(
        flops=work.flops + projection,
        matrix_flops=work.matrix_flops + projection,
        bytes=work.bytes + bytes_of(op.inputs[:3], known),
    )
