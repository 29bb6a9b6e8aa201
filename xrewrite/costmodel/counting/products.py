"""The work of matrix products, convolutions and attention."""

from xrewrite.analysis.dims import Dim, Shape, product
from xrewrite.analysis.shapes import Known
from xrewrite.analysis.shapes.computing import (
    by_head,
    equation_of,
    our_attention_operands,
    standard_heads,
    swap_last,
)
from xrewrite.analysis.shapes.contrib import multi_heads, projected_heads
from xrewrite.analysis.shapes.rules import divided
from xrewrite.analysis.shapes.windows import filters_of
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
from xrewrite.dialects.undecided import MalformedOpError, require
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.errors import ModelError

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


@work_rule(
    *["Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"],
    *microsoft("DynamicQuantizeMatMul FusedGemm FusedMatMul MatMulIntegerToFloat MatMulNBits"),
)
def _matmul(op: OnnxOp, known: Known) -> Work[Dim]:
    left, index = known.shape(op.input(0), min_rank=1), 3 if op.key == "QLinearMatMul" else 1
    right = (0, 0) if op.key.endswith("NBits") else known.shape(op.input(index))
    result = known.shape(op.output, min_rank=1 if len(right) > 1 else 0)
    depth = swap_last(left, op.int_attr("transA", 0))[-1]
    outer, columns = (result[:-1], result[-1]) if len(right) > 1 else (result, 1)
    # Against one matrix, all leading axes are rows.
    batch, rows = (outer[:-1], outer[-1:]) if len(right) > 2 and len(left) > 1 else ((), outer)
    return _product(op, known, Kind.MATRIX, (product(batch), product(rows), columns, depth))


@work_rule("Einsum")
def _einsum(op: OnnxOp, known: Known) -> Work[Dim]:
    sources, target, sizes, _ = equation_of(op, known)
    require(len(sources) <= 2)  # the count depends on the order that the runtime picks
    summed = [letter for letter in sizes if letter not in target]
    depth, size = product(sizes[letter] for letter in summed), size_of(op.output, known)
    if len(sources) == 1 or not summed or size == 0:
        return streaming(op, known, Kind.REDUCTION, size * depth, rows=size)
    first, second = sources
    columns = product(sizes[c] for c in sizes if c in second and c not in first and c not in summed)
    return _product(op, known, Kind.MATRIX, (1, divided(size, columns), columns, depth))


@work_rule(
    *["Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv"], *microsoft("FusedConv")
)
def _convolution(op: OnnxOp, known: Known) -> Work[Dim]:
    (first, second, *window), groups = filters_of(op, known)
    transposed = op.key == "ConvTranspose"
    batch, _, *places = known.shape(op.input(0) if transposed else op.output, min_rank=3)
    taps = second * product(window)
    columns, depth = (taps, first // groups) if transposed else (first // groups, taps)
    if second == 1 and groups > 1:
        kind = Kind.DEPTHWISE
    elif len(window) != 2 or transposed:
        kind = Kind.UNFOLDED_CONVOLUTION
    else:
        kind = Kind.POINTWISE_CONVOLUTION if window == [1, 1] else Kind.CONVOLUTION
    work = _product(op, known, kind, (groups, batch * product(places), columns, depth))
    return work._replace(strips=batch * places[0]) if len(window) == 2 and not transposed else work


@work_rule("GRU", "LSTM", "RNN")
def _recurrent(op: OnnxOp, known: Known) -> Work[Dim]:
    first, second, features = known.shape(op.input(0), rank=3)
    steps, batch = (second, first) if op.attr("layout") else (first, second)
    directions, gates, hidden = known.shape(op.input(2), rank=3)
    sizes = directions * steps, batch, gates, features + hidden
    work = _product(op, known, Kind.MATRIX, sizes)
    return work._replace(flops=work.flops + 5 * directions * steps * batch * gates)


def _attention(
    op: OnnxOp, known: Known, qkv: list[Shape], past: Dim, causal: bool, left: int, masks: list[int]
) -> Work[Dim]:
    """`qkv` is batch, heads, length, size. `left` is how far a window reaches, or negative."""
    query, *cached = qkv
    key, value = ((*shape[:2], shape[2] + past, shape[3]) for shape in cached)
    mask = Mask("top-left" if causal else None, left if left >= 0 else None, offset=past)
    mask_bytes = bytes_of(map(op.input, masks), known)
    dtype = element_of(op.output, known).name
    try:
        return attention_work(query, key, value, dtype=dtype, mask=mask, mask_bytes=mask_bytes)
    except ModelError as error:
        raise MalformedOpError(str(error)) from None


def _past(op: OnnxOp, known: Known, index: int) -> Dim:
    return known.shape(op.input(index), min_rank=4)[-2] if op.input(index) else 0


@work_rule(AttentionOp)
def _our_attention(op: AttentionOp, known: Known) -> Work[Dim]:
    *batch, heads, queries, _ = (1, *known.shape(op.output, min_rank=2))
    query, key, value = our_attention_operands(op, known)
    groups = key[-3] if op.enable_gqa else heads
    qkv = [(product(batch), heads, queries, query[-1])]
    qkv += ((product(batch), groups, key[-2], shape[-1]) for shape in (key, value))
    return _attention(op, known, qkv, 0, bool(op.is_causal), -1, [3, 4])


@work_rule("Attention")
def _standard_attention(op: OnnxOp, known: Known) -> Work[Dim]:
    qkv = standard_heads(op, known)
    causal, left = bool(op.attr("is_causal")), op.int_attr("left_window_size", -1)
    return _attention(op, known, qkv, _past(op, known, 4), causal, left, [3])


@work_rule(*microsoft("MultiHeadAttention"))
def _multi_head_attention(op: OnnxOp, known: Known) -> Work[Dim]:
    qkv, causal = multi_heads(op, known), bool(op.attr("unidirectional"))
    work = _attention(op, known, qkv, _past(op, known, 6), causal, -1, [4, 5])
    return work._replace(kind=Kind.MULTI_HEAD_ATTENTION)


@work_rule(*microsoft("GroupQueryAttention"))
def _group_query_attention(op: OnnxOp, known: Known) -> Work[Dim]:
    query = by_head(known.shape(op.output), op, "num_heads")
    length = known.shape(op.input(1) or op.input(0), rank=3)[1]
    key = (query[0], op.count_attr("kv_num_heads"), length, query[3])
    causal, left = bool(op.attr("causal", 1)), op.int_attr("local_window_size", 0) - 1
    work = _attention(op, known, [query, key, key], _past(op, known, 3), causal, left, [10])
    return work._replace(kind=Kind.GROUP_QUERY_ATTENTION)


@work_rule(*microsoft("Attention"))
def _projecting_attention(op: OnnxOp, known: Known) -> Work[Dim]:
    qkv, causal = projected_heads(op, known), bool(op.attr("unidirectional"))
    work = _attention(op, known, qkv, _past(op, known, 4), causal, -1, [3, 5])
    projection = 2 * size_of(op.input(0), known) * known.shape(op.input(1))[1]
    return work._replace(
        flops=work.flops + projection,
        matrix_flops=work.matrix_flops + projection,
        bytes=work.bytes + bytes_of(op.inputs[:3], known),
    )
