"""From the fused attention ops of ONNX and onnxruntime to `xrw.attention`."""

import math
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.masks import possible_values
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BOOL
from xrewrite.dialects.onnx.structure import CustomOp
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import heads
from xrewrite.rewrites.attention.masking import causal_mask, masked
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Done, Outcome, rule


def _unsupported(op: OnnxOp, inputs: dict[int, str], defaults: dict[str, Any]) -> Declined | None:
    extras = [name for index, name in inputs.items() if op.input(index)]
    extras += (key for key, default in defaults.items() if op.attr(key, default) != default)
    return Declined(f"xrw.attention has no {extras[0]}") if extras else None


def _convert(
    op: OnnxOp,
    qkv: Sequence[SSAValue],
    head_counts: tuple[int, int],
    mask: SSAValue | None,
    pasts: Sequence[SSAValue | None],
    is_causal: bool,
    masked_rows: str,
    editor: Editor,
) -> Outcome:
    """`op` gives the output, the two caches, and perhaps the weights."""
    known, is_flat = editor.facts.known, editor.facts.rank(qkv[0]) == 3
    query, key, value = (
        x if len(known.shape(x)) == 4 else heads.split_heads(x, count, editor)
        for x, count in zip(qkv, (*head_counts, head_counts[1]))
    )
    is_square = known.shape(query)[2] == known.shape(key)[2]
    if is_causal and not is_square and (pasts[0] or isinstance(op, CustomOp)):
        return Declined(
            "runtimes disagree on causality where queries and new keys differ in number"
        )
    if pasts[0]:
        key, value = (editor.build("Concat", *pair, axis=2) for pair in zip(pasts, (key, value)))
    if mask and not isinstance(op, CustomOp):
        lengths = {*known.shape(mask)[-1:], known.shape(key)[2]}
        if len(lengths if editor.opset >= 24 else set(map(dims.by_name, lengths))) > 1:
            return Declined("a mask that is shorter than the keys would be padded")
    if is_causal and pasts[0]:
        mask, is_causal = masked(mask, causal_mask(query, key, editor, at_end=True), editor), False
    wants_weights = len(op.results) > 3 and op.results[3].first_use is not None
    attributes = {
        "scale": op.float_attr("scale", 0.0) or None,
        "is_causal": is_causal or None,
        "enable_gqa": known.shape(query)[1] != known.shape(key)[1] or None,
        "masked_rows": masked_rows,
    }
    new = editor.build_op(AttentionOp, [query, key, value, mask], attributes, 1 + wants_weights)
    output = heads.merge_heads(new.output, editor) if is_flat else new.output
    values = [output, key, value, *new.results[1:], None]
    editor.replace_used(op, values)
    return Done()


@rule("Attention", rounds=True)
def import_onnx_attention(op: OnnxOp, editor: Editor) -> Outcome:
    """Attention -> xrw.attention"""
    plain = {"softcap": 0, "left_window_size": -1, "right_window_size": -1}
    if declined := _unsupported(op, {6: "nonpad_kv_seqlen"}, plain):
        return declined
    if any(r.first_use for r in op.results[3:]) and op.attr("qk_matmul_output_mode") != 3:
        return Declined("xrw.attention doesn't return its scores")
    element, mask = editor.facts.known.element(op.input(0)), op.input(3)
    if op.attr("softmax_precision", element.code) != element.code and element.bits > 16:
        return Declined("its Softmax has another precision")
    if op.float_attr("scale", 1.0) <= 0 or editor.facts.element(op.operands[2]) is not element:
        return None
    if mask and editor.facts.known.element(mask) is not BOOL:
        values = possible_values(mask, editor.facts)
        if editor.facts.element(mask) is not element:
            return None
        if values and float(element.limits.min) in values:
            return Declined("runtimes disagree on a mask row of the lowest finite number")
        if values is None and editor.ranges[mask].low <= float(element.limits.min):
            is_lowest = editor.build("Equal", mask, editor.number(element.limits.min, mask))
            mask = editor.build("Where", is_lowest, editor.number(-math.inf, mask), mask)
    counts = op.attr("q_num_heads"), op.attr("kv_num_heads")
    pasts, is_causal = (op.input(4), op.input(5)), bool(op.attr("is_causal"))
    return _convert(op, op.operands[:3], counts, mask, pasts, is_causal, "zero", editor)


def _with_bias(qkv: Sequence[SSAValue], bias: SSAValue | None, editor: Editor) -> list[SSAValue]:
    if bias is None:
        return list(qkv)
    widths = dims.static(editor.facts.known.shape(x)[-1] for x in qkv)
    parts = editor.with_ints_op("Split", bias, "split", widths, {"axis": 0}, 3).results
    return [editor.build("Add", x, part) for x, part in zip(qkv, parts)]


def _multi_head(op: OnnxOp, editor: Editor) -> Outcome:
    extras = {4: "padding mask", 8: "shared cache", 9: "cache indirection"}
    if declined := _unsupported(op, extras, {}):
        return declined
    ranks = [len(editor.facts.known.shape(op.input(index))) for index in range(3)]
    has_bias_or_cache = op.input(3) or op.input(6) or len(op.results) > 1
    if len(op.results) > 3 or not (
        ranks == [3] * 3 or (ranks == [3, 4, 4] and not has_bias_or_cache)
    ):
        return Declined("its operands are packed or partly cached")
    qkv, counts = _with_bias(op.operands[:3], op.input(3), editor), (op.attr("num_heads"),) * 2
    pasts, is_causal = (op.input(6), op.input(7)), bool(op.attr("unidirectional"))
    if is_causal and op.input(5):
        return Declined("its causal mask is finite, and meets a bias")
    return _convert(op, qkv, counts, op.input(5), pasts, is_causal, "nan", editor)


def _group_query(op: OnnxOp, editor: Editor) -> Outcome:
    extras = {3: "cache that may be a shared buffer", 10: "bias beside lengths", 11: "head sink"}
    plain = {"softcap": 0, "local_window_size": -1, "do_rotary": 0, "qk_output": 0}
    if declined := _unsupported(op, extras, plain):
        return declined
    known = editor.facts.known
    if op.attr("smooth_softmax") == 1 or any(op.inputs[12:]) or None in op.inputs[:3]:
        return Declined("it has more than plain queries, keys and values")
    length = known.shape(op.input(1))[1]
    lengths = {*known.entries(op.input(5))}
    if lengths != {length - 1} or known.entries(op.input(6)) != (length,):
        return Declined("the sequences may be padded")
    counts, is_causal = (op.attr("num_heads"), op.attr("kv_num_heads")), bool(op.attr("causal", 1))
    return _convert(op, op.operands[:3], counts, None, (None, None), is_causal, "nan", editor)


def _projecting(op: OnnxOp, editor: Editor) -> Outcome:
    extras = {3: "mask index", 4: "packed cache", 5: "bias beside a projection"}
    if declined := _unsupported(op, extras, {"do_rotary": 0}):
        return declined
    if len(op.results) > 1:
        return Declined("xrw.attention has no packed cache")
    width = editor.facts.known.shape(op.input(1))[1]
    widths = op.attr("qkv_hidden_sizes") or dims.static([width // 3] * 3)
    joined = editor.build("MatMul", *op.operands[:2])
    joined = editor.build("Add", joined, op.input(2)) if op.input(2) else joined
    qkv = editor.with_ints_op("Split", joined, "split", widths, {"axis": 2}, 3).results
    counts, is_causal = (op.attr("num_heads"),) * 2, bool(op.attr("unidirectional"))
    return _convert(op, qkv, counts, None, (None, None), is_causal, "nan", editor)


_MICROSOFT = {
    "com.microsoft.MultiHeadAttention": _multi_head,
    "com.microsoft.GroupQueryAttention": _group_query,
    "com.microsoft.Attention": _projecting,
}


@rule(CustomOp, rounds=True)
def import_microsoft_attention(op: CustomOp, editor: Editor) -> Outcome:
    """MultiHeadAttention, GroupQueryAttention, com.microsoft.Attention -> xrw.attention"""
    if (convert := _MICROSOFT.get(op.key)) is None:
        return None
    return convert(op, editor)


RULES = (import_onnx_attention, import_microsoft_attention)
