"""Shapes of onnxruntime's own ops."""

from collections.abc import Callable
from typing import Any

from xrewrite.analysis.dims import broadcast_shapes
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes import computing, windows
from xrewrite.analysis.shapes.computing import Results
from xrewrite.analysis.shapes.rules import Known, replaced, shape_rule
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.undecided import NotKnownError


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
    if op.attr("transBatchA") or op.attr("transBatchB"):
        raise NotKnownError
    return computing.gemm(op, known)


@microsoft("MatMulNBits")
def _packed_matmul(op: OnnxOp, known: Known) -> Entries:
    return replaced(known.shape(op.input(0)), -1, op.attr("N"))


@microsoft("GatherBlockQuantized")
def _packed_gather(op: OnnxOp, known: Known) -> Entries:
    table = known.fact(op.operands[0])
    shape = replaced(known.shape(op.input(0)), op.attr("gather_axis", 0), *known.shape(op.input(1)))
    if table.element is None or shape[-1] is None:
        raise NotKnownError
    per_byte = 8 // op.attr("bits", 4) if table.element.bits == 8 else 1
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
    shape = (*ids, known.shape(op.input(2))[1])
    return [shape, ids[:1], shape]


@microsoft("Attention")
def _projecting_attention(op: OnnxOp, known: Known) -> Entries:
    *_, width = op.attr("qkv_hidden_sizes") or [known.shape(op.input(1))[1] // 3]
    return replaced(known.shape(op.input(0)), 2, width)


@microsoft("MultiHeadAttention")
def _multi_head_attention(op: OnnxOp, known: Known) -> Results:
    query, heads = known.shape(op.input(0)), op.attr("num_heads")
    if len(query) == 5:  # query, key and value, packed
        return [(*query[:2], query[2] * query[4])]
    value = known.shape(op.input(2)) if op.input(2) else query
    width = value[2] if len(value) == 3 else value[1] * value[3]
    caches = [(query[0], heads, None, size // heads) for size in (query[2], width)]
    return [(*query[:2], width), *caches]


@microsoft("GroupQueryAttention")
def _group_query_attention(op: OnnxOp, known: Known) -> Results:
    (batch, length, width), heads = known.shape(op.input(0)), op.attr("num_heads")
    groups = op.attr("kv_num_heads")
    size = width // (heads if op.input(1) else heads + 2 * groups)
    # The cache may be a buffer that the caller shares between past and present.
    return [(batch, length, size * heads), *[(batch, groups, None, None)] * 2]
