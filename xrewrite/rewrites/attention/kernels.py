"""`xrw.attention` as ONNX's own Attention, and what any single kernel needs of it."""

import math
from collections.abc import Callable

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.masks import possible_values
from xrewrite.dialects.onnx.elements import BOOL, FLOAT, FLOAT16
from xrewrite.dialects.undecided import require
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import heads, masking
from xrewrite.rewrites.attention.plain import Operands, fill_of
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.reshaping import is_never_empty

_SMALL_BIAS = 16

EmptyGuard = Callable[[SSAValue, Operands, Editor], SSAValue]
"""Wraps the result of a kernel that would fail on empty operands."""


def _is_exact_in_half(op: AttentionOp, editor: Editor) -> bool:
    """Under a large finite mask, what is left of a score depends on the precision of the sum."""
    values = possible_values(op.mask, editor.facts) if op.mask else set[float]()
    is_small = values is not None and all(v == -math.inf or abs(v) <= _SMALL_BIAS for v in values)
    return is_small and op.masked_rows != "mean"


def head_counts(op: AttentionOp, operands: Operands, editor: Editor) -> tuple[int, int]:
    """Of the query, and of key and value. This checks what all the kernels need."""
    known = editor.facts.known
    element = known.element(op.query)
    has_half_units = "float16" in editor.state.costs.hardware.matrix_tflops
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


def open_bias(op: AttentionOp, mask: SSAValue, editor: Editor) -> tuple[SSAValue, SSAValue | None]:
    """The mask as numbers. Rows that are to give zeros are opened, and get a factor of 0."""
    element = editor.facts.known.element(op.query)
    mask = masking.additive(mask, fill_of(op, element), op.query, editor)
    if op.masked_rows == "zero" and op.mask:
        return masking.without_hidden_rows(mask, editor)
    return mask, None


def may_be_empty(operands: Operands, editor: Editor) -> bool:
    return not all(is_never_empty(editor.facts.known.shape(x)) for x in operands[:3])


def of_one_batch(operands: Operands, editor: Editor) -> Operands:
    """A product broadcasts its batches, but a kernel reads past the end of a smaller one."""
    query, key, value, mask = operands
    batches = [editor.facts.known.shape(x)[0] for x in operands[:3]]
    require(len(set(map(dims.by_name, batches))) == 1)
    query = heads.with_batch_of(value, heads.with_batch_of(key, query, editor), editor)
    key, value = (heads.with_batch_of(query, x, editor) for x in (key, value))
    return Operands(query, key, value, mask)


def standard(
    op: AttentionOp,
    operands: Operands,
    editor: Editor,
    *,
    is_flat: bool,
    if_empty: EmptyGuard | None = None,
) -> list[SSAValue]:
    """Kernels refuse an empty tensor, so without `if_empty` none may occur."""
    require(not editor.why_not_use("Attention", editor.facts.element(op.query)))
    count, groups = head_counts(op, operands, editor)
    is_causal = op.is_causal and op.mask is None and operands.query is op.query
    query, key, value, mask = operands = of_one_batch(operands, editor)
    require(if_empty or not may_be_empty(operands, editor))
    factors = None
    if mask := None if is_causal else mask:
        # Kernels differ in what they make of a row that is all hidden, so none gets one.
        is_open = editor.facts.element(mask) is BOOL and op.masked_rows == "zero" and not op.mask
        if not is_open:
            mask, factors = open_bias(op, mask, editor)
            mask = masking.above_lowest(mask, editor)
        if op.masked_rows == "nan":
            mask = masking.with_nan_rows(mask, editor)
        mask = masking.with_every_pair(mask, query, key, editor)
    attributes = {"scale": op.scale, "is_causal": is_causal or None}
    if is_flat:
        query, key, value = (heads.merge_heads(x, editor) for x in (query, key, value))
        attributes |= {"q_num_heads": count, "kv_num_heads": groups}
    output = editor.build("Attention", query, key, value, mask, **attributes)
    output = if_empty(output, operands, editor) if if_empty else output
    output = heads.split_heads(output, count, editor) if is_flat else output
    return [editor.build("Mul", output, factors) if factors else output]
