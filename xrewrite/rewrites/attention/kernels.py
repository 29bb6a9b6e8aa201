"""`xrw.attention` as one op of ONNX or of onnxruntime. Each form raises where it doesn't apply."""

import math
from typing import cast

from xdsl.ir import Block, Region, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.masks import possible_values
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BOOL, FLOAT, FLOAT16, INT32
from xrewrite.dialects.onnx.structure import IfOp, YieldOp
from xrewrite.dialects.onnx.undecided import NotKnownError
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import heads, masking
from xrewrite.rewrites.attention.plain import Operands, fill_of
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.reshaping import is_never_empty, sizes

_SMALL_BIAS = 16


def _require(condition: object) -> None:
    if not condition:
        raise NotKnownError


def _is_exact_in_half(op: AttentionOp, editor: Editor) -> bool:
    """Under a large finite mask, what is left of a score depends on the precision of the sum."""
    values = possible_values(op.mask, editor.facts) if op.mask else set[float]()
    is_small = values is not None and all(v == -math.inf or abs(v) <= _SMALL_BIAS for v in values)
    return is_small and op.masked_rows != "mean"


def _head_counts(op: AttentionOp, operands: Operands, editor: Editor) -> tuple[int, int]:
    """Of the query, and of key and value. This checks what all the kernels need."""
    known = editor.facts.known
    element = known.element(op.query)
    has_half_units = "float16" in editor.settings.hardware.matrix_tflops
    _require(element is FLOAT or (element is FLOAT16 and has_half_units))
    _require(len(op.results) == 1 and not op.dropout_p and op.masked_rows != "guarded")
    _require(element is FLOAT or _is_exact_in_half(op, editor))
    _require(op.scale is None or op.scale > 0)
    query, key, value = map(known.shape, operands[:3])
    _require(len(query) == len(key) == len(value) == 4)
    _require(query[0] == key[0] and key[:3] == value[:3])
    count, groups, *_ = dims.static((query[1], key[1], query[3], value[3])) or (0, 0)
    _require(groups and count % groups == 0)
    return count, groups


def _bias(op: AttentionOp, mask: SSAValue, editor: Editor) -> SSAValue:
    element = editor.facts.known.element(op.query)
    return masking.additive(mask, fill_of(op, element), op.query, editor)


def _may_be_empty(operands: Operands, editor: Editor) -> bool:
    return not all(is_never_empty(editor.facts.known.shape(x)) for x in operands[:3])


def _unless_empty(kernel: SSAValue, query: SSAValue, editor: Editor) -> SSAValue:
    """`kernel`, moved into an If: onnxruntime's Attention refuses an empty tensor."""
    is_full = editor.build("Cast", editor.build("Size", query), to=BOOL)
    moved = [cast(OnnxOp, value.owner) for value in (kernel, editor.build("Identity", query))]
    branches = []
    for op in moved:
        editor.built.remove(op)
        op.detach()
        branches.append(Region(Block([op, YieldOp(operands=[op.output])])))
    choice = IfOp(operands=[is_full], result_types=[kernel.type], regions=branches)
    return editor.insert(choice).output


def _standard(op: AttentionOp, operands: Operands, editor: Editor, is_flat: bool) -> SSAValue:
    _require(editor.opset >= 23)
    count, groups = _head_counts(op, operands, editor)
    query, key, value, mask = operands
    if may_be_empty := _may_be_empty(operands, editor):
        # An empty query must stand for all that is empty, and have the shape of the result.
        (*_, length, size), (*_, keys, width) = map(editor.facts.known.shape, (query, value))
        _require(editor.settings.runtime == "onnxruntime")
        _require(dims.zero_implies_zero(keys, length) and size == width)
    is_causal = op.is_causal and op.mask is None and query is op.query
    if mask := None if is_causal else mask:
        is_boolean = editor.facts.element(mask) is BOOL
        if not (is_boolean and op.masked_rows == "zero"):
            mask = masking.above_lowest(_bias(op, mask, editor), editor)
        if op.masked_rows == "nan":
            mask = masking.with_nan_rows(mask, editor)
        mask = masking.with_every_pair(mask, query, key, editor)
    attributes = {"scale": op.scale, "is_causal": is_causal or None}
    if is_flat:
        query, key, value = (heads.merge_heads(x, editor) for x in (query, key, value))
        attributes |= {"q_num_heads": count, "kv_num_heads": groups}
    output = editor.build("Attention", query, key, value, mask, **attributes)
    output = _unless_empty(output, query, editor) if may_be_empty else output
    return heads.split_heads(output, count, editor) if is_flat else output


def standard_by_head(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    return [_standard(op, operands, editor, is_flat=False)]


def standard_by_token(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    return [_standard(op, operands, editor, is_flat=True)]


def multi_head(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    _require(editor.settings.runtime == "onnxruntime")
    count, groups = _head_counts(op, operands, editor)
    _require(count == groups)
    query, key, value, mask = operands
    factors = None
    if mask:
        mask = _bias(op, mask, editor)
        if op.masked_rows == "zero" and op.mask:
            mask, factors = masking.without_hidden_rows(mask, editor)
        mask = masking.with_every_pair(mask, query, key, editor)
    flat = (heads.merge_heads(x, editor) for x in (query, key, value))
    output = editor.build_microsoft(
        "MultiHeadAttention", *flat, None, None, mask, num_heads=count, scale=op.scale
    )
    output = heads.split_heads(output, count, editor)
    return [editor.build("Mul", output, factors) if factors else output]


def group_query(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    _require(editor.settings.runtime == "onnxruntime" and op.is_causal and op.mask is None)
    count, groups = _head_counts(op, operands, editor)
    _require(not _may_be_empty(operands, editor))
    query, key, value = map(editor.facts.known.shape, operands[:3])
    _require(operands.query is op.query and query[2:] == key[2:] == value[2:])
    _require(math.gcd(*dims.static(query[3:]) or (), 8) == 8)
    length = editor.build("Cast", sizes(query[2:3], [op.query], editor), to=INT32)
    last = editor.build("Sub", length, editor.number(1, length))
    lasts = editor.build("Expand", last, sizes(query[:1], [op.query], editor))
    output = editor.build_microsoft(
        "GroupQueryAttention",
        *(heads.merge_heads(x, editor) for x in operands[:3]),
        *(None, None, lasts, length),
        outputs=3,
        num_heads=count,
        kv_num_heads=groups,
        scale=op.scale,
    )
    return [heads.split_heads(output, count, editor)]
