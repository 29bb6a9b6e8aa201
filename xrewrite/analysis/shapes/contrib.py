"""Shapes of onnxruntime's own ops."""

from collections.abc import Callable
from typing import Any

from xrewrite.analysis.dims import Dim, Shape, broadcast_shapes, total
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes import computing, windows
from xrewrite.analysis.shapes.computing import Results, by_head, expect_attention
from xrewrite.analysis.shapes.rules import (
    Known,
    checked_sizes,
    divided,
    may_equal,
    replaced,
    shape_rule,
)
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.undecided import NotKnownError, expect, require


def microsoft(*names: str) -> Callable[[Callable[..., Any]], Any]:
    return shape_rule(*(f"com.microsoft.{name}" for name in names))


shape_rule("ai.onnx.SimplifiedLayerNormalization")(computing.like_input)
microsoft("BiasAdd", "BiasGelu", "FastGelu", "Gelu", "QuickGelu")(computing.like_input)
microsoft("DequantizeLinear", "QuantizeLinear", "RotaryEmbedding")(computing.like_input)
microsoft("DynamicQuantizeMatMul", "MatMulIntegerToFloat")(computing.matmul)
microsoft("FusedGemm")(computing.gemm)
microsoft("FusedConv")(windows.convolution)


@microsoft("FusedMatMul")
def _fused_matmul(op: OnnxOp, known: Known) -> Entries:
    require(not op.int_attr("transBatchA", 0) and not op.int_attr("transBatchB", 0))
    return computing.transposed_matmul(op, known)


@microsoft("MatMulNBits")
def _packed_matmul(op: OnnxOp, known: Known) -> Entries:
    return replaced(known.shape(op.input(0)), -1, op.int_attr("N"))


@microsoft("GatherBlockQuantized")
def _packed_gather(op: OnnxOp, known: Known) -> Entries:
    table, indices = known.shape(op.input(0)), known.shape(op.input(1))
    shape = replaced(table, op.int_attr("gather_axis", 0), *indices)
    if not shape or shape[-1] is None:
        raise NotKnownError
    per_byte = 8 // op.count_attr("bits", 4) if known.element(op.input(0)).bits == 8 else 1
    return (*shape[:-1], shape[-1] * per_byte)


@microsoft("QLinearAdd", "QLinearMul")
def _quantized_pointwise(op: OnnxOp, known: Known) -> Entries:
    return broadcast_shapes(known.shape(op.input(0)), known.shape(op.input(3)))


@microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(op: OnnxOp, known: Known) -> Results:
    shape = known.shape(op.input(0))
    return [shape, None, None, shape]


@microsoft("EmbedLayerNormalization")
def _embed_norm(op: OnnxOp, known: Known) -> Results:
    ids = known.shape(op.input(0))
    shape = (*ids, known.shape(op.input(2), rank=2)[1])
    return [shape, ids[:1], shape]


def projected_heads(op: OnnxOp, known: Known) -> list[Shape]:
    """The query, key and value that Attention computes from its input."""
    batch, length, hidden = known.shape(op.input(0), rank=3)
    widths: tuple[Dim, ...] = op.ints_attr("qkv_hidden_sizes", ())
    widths = widths or (divided(known.shape(op.input(1), rank=2)[1], 3),) * 3
    expect(len(checked_sizes(widths)) == 3)
    known.expect_shape(op.required_input(1), (hidden, total(widths)))
    known.expect_shape(op.input(2), (total(widths),))
    return [by_head((batch, length, width), op, "num_heads") for width in widths]


@microsoft("Attention")
def _projecting_attention(op: OnnxOp, known: Known) -> Entries:
    query, key, value = projected_heads(op, known)
    expect_attention(query, key, value)
    batch, heads, length, size = value
    known.expect_shape(op.input(4), (2, batch, heads, None, None))
    known.expect_broadcasts_to(op.input(5), (batch, heads, length, None))
    return batch, length, heads * size


def multi_heads(op: OnnxOp, known: Known) -> list[Shape]:
    """The query, key and value of MultiHeadAttention."""

    def unpacked(index: int) -> Shape:
        if len(shape := known.shape(op.input(index))) == 5:
            return shape[0], shape[2], shape[1], shape[4]
        return by_head(shape, op, "num_heads")

    # Five axes pack what is omitted too: the query holds all three, or the key the value.
    count = 3 if op.input(2) else 2 if op.input(1) else 1
    if count < 3:
        known.expect_shape(op.input(count - 1), (None, None, None, 4 - count, None))
    return [unpacked(min(index, count - 1)) for index in range(3)]


@microsoft("MultiHeadAttention")
def _multi_head_attention(op: OnnxOp, known: Known) -> Results:
    query, key, value = multi_heads(op, known)
    expect_attention(query, key, value)
    batch, heads, length, _ = query
    expect(may_equal(heads, op.count_attr("num_heads")))
    known.expect_shape(op.input(3), (heads * (query[3] + key[3] + value[3]),))
    known.expect_broadcasts_to(op.input(5), (batch, heads, length, None))
    caches = [(batch, heads, None, shape[3]) for shape in (query, value)]
    for index, cache in enumerate(caches, 6):
        known.expect_shape(op.input(index), (None, *cache[1:]))  # with beams, fewer batches
    return [(batch, length, heads * value[3]), *caches]


@microsoft("GroupQueryAttention")
def _group_query_attention(op: OnnxOp, known: Known) -> Results:
    batch, length, width = known.shape(op.input(0), rank=3)
    heads, groups = op.count_attr("num_heads"), op.count_attr("kv_num_heads")
    divided(heads, groups)
    expect((op.input(1) is None) == (op.input(2) is None))
    size = divided(width, heads if op.input(1) else heads + 2 * groups)
    # The cache may be a buffer that the caller shares between past and present, or be packed.
    cache = batch, groups, None, None
    for new, past in (1, 3), (2, 4):
        known.expect_shape(op.input(new), (batch, None, groups * size))
        known.expect_shape(op.input(past), cache)
    return [(batch, length, size * heads), cache, cache]
