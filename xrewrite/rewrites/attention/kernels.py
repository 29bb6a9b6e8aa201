"""`xrw.attention` as one op of ONNX or of onnxruntime. Each form raises where it doesn't apply."""

import math
from typing import cast

from xdsl.ir import Block, Region, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.masks import possible_values
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BOOL, FLOAT, FLOAT16, INT32
from xrewrite.dialects.onnx.structure import IfOp, YieldOp
from xrewrite.dialects.undecided import require
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import heads, masking
from xrewrite.rewrites.attention.plain import Operands, fill_of
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.reshaping import is_never_empty, sizes

_SMALL_BIAS = 16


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
    require(element is FLOAT or (element is FLOAT16 and has_half_units))
    require(len(op.results) == 1 and not op.dropout_p)
    require(not (op.selects and operands.mask and known.element(operands.mask) is BOOL))
    require(element is FLOAT or _is_exact_in_half(op, editor))
    require(op.scale is None or op.scale > 0)
    query, key, value = map(known.shape, operands[:3])
    require(len(query) == len(key) == len(value) == 4)
    require(key[1] == value[1])
    count, groups, *_ = dims.static((query[1], key[1], query[3], value[3])) or (0, 0)
    require(groups and count % groups == 0)
    return count, groups


def _bias(op: AttentionOp, mask: SSAValue, editor: Editor) -> SSAValue:
    element = editor.facts.known.element(op.query)
    return masking.additive(mask, fill_of(op, element), op.query, editor)


def _may_be_empty(operands: Operands, editor: Editor) -> bool:
    return not all(is_never_empty(editor.facts.known.shape(x)) for x in operands[:3])


def _of_one_batch(operands: Operands, editor: Editor) -> Operands:
    """A product broadcasts its batches, but a kernel reads past the end of a smaller one."""
    query, key, value, mask = operands
    batches = [editor.facts.known.shape(x)[0] for x in operands[:3]]
    require(len(set(map(dims.by_name, batches))) == 1)
    query = heads.with_batch_of(value, heads.with_batch_of(key, query, editor), editor)
    key, value = (heads.with_batch_of(query, x, editor) for x in (key, value))
    return Operands(query, key, value, mask)


def _unless_empty(
    kernel: SSAValue, query: SSAValue, value: SSAValue | None, editor: Editor
) -> SSAValue:
    """`kernel`, moved into an If: onnxruntime's Attention refuses an empty tensor.

    Give the `value` if it may be empty where the query isn't. The result is then all zeros.
    """
    is_full = editor.build("Cast", editor.build("Size", query), to=BOOL)
    if value is None:
        otherwise = editor.build("Identity", query)
    else:
        has_keys = editor.build("Cast", editor.build("Size", value), to=BOOL)
        is_full = editor.build("And", is_full, has_keys)
        otherwise = editor.build("Expand", editor.number(0, query), editor.build("Shape", query))
    branches = []
    for op in (cast(OnnxOp, result.owner) for result in (kernel, otherwise)):
        editor.built.remove(op)
        op.detach()
        branches.append(Region(Block([op, YieldOp(operands=[op.output])])))
    choice = IfOp(operands=[is_full], result_types=[kernel.type], regions=branches)
    return editor.insert(choice).output


def _standard(op: AttentionOp, operands: Operands, editor: Editor, is_flat: bool) -> SSAValue:
    require(editor.may_use("Attention"))
    count, groups = _head_counts(op, operands, editor)
    is_causal = op.is_causal and op.mask is None and operands.query is op.query
    query, key, value, mask = operands = _of_one_batch(operands, editor)
    (*_, length, size), (*_, keys, width) = map(editor.facts.known.shape, (query, value))
    if may_be_empty := _may_be_empty(operands, editor):
        require(editor.settings.runtime == "onnxruntime")
        require(size == width)  # so that the query has the shape of the result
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
    if may_be_empty:
        is_implied = dims.zero_implies_zero(keys, length)
        output = _unless_empty(output, query, None if is_implied else value, editor)
    return heads.split_heads(output, count, editor) if is_flat else output


def standard_by_head(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    return [_standard(op, operands, editor, is_flat=False)]


def standard_by_token(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    return [_standard(op, operands, editor, is_flat=True)]


def multi_head(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    require(editor.settings.runtime == "onnxruntime")
    count, groups = _head_counts(op, operands, editor)
    require(count == groups)
    query, key, value, mask = _of_one_batch(operands, editor)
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
    require(editor.settings.runtime == "onnxruntime" and op.is_causal and op.mask is None)
    count, groups = _head_counts(op, operands, editor)
    require(not _may_be_empty(operands, editor))
    query, key, value = map(editor.facts.known.shape, operands[:3])
    require(operands.query is op.query and query[2:] == key[2:] == value[2:])
    require(query[0] == key[0] == value[0])
    require(math.gcd(*dims.static(query[3:]) or (), 8) == 8)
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
