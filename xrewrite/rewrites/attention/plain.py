"""`xrw.attention` as plain ONNX ops."""

import math
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis.dims import Dim
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.elements import BOOL, FLOAT, Element
from xrewrite.dialects.onnx.ops import TransposeOp
from xrewrite.dialects.undecided import NotKnownError
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import masking
from xrewrite.rewrites.attention.heads import SWAP, last_two_swapped
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.reshaping import expanded, reshaped, transposed


class Operands(NamedTuple):
    query: SSAValue
    key: SSAValue
    value: SSAValue
    mask: SSAValue | None
    """It includes causality."""

    @staticmethod
    def of(op: AttentionOp, editor: Editor) -> "Operands":
        mask = op.mask
        if op.is_causal:
            mask = masking.masked(mask, masking.causal_mask(op.query, op.key_input, editor), editor)
        return Operands(op.query, op.key_input, op.value, mask)

    def grouped(self, editor: Editor) -> "Operands":
        """With the query heads that share a key as one longer head. Raises if that can't be."""
        known, (query, key, value, mask) = editor.facts.known, self
        *batch, count, length, size = known.shape(query)
        groups = known.shape(key)[-3]
        if not isinstance(count, int) or not isinstance(groups, int):
            raise NotKnownError
        if known.shape(value)[-3] != groups or (
            mask and known.shape(mask)[-3:-2] not in ((), (1,))
        ):
            raise NotKnownError
        mask = mask and masking.for_grouped_queries(mask, count // groups, query, editor)
        shape = (*batch, groups, count // groups * length, size)
        return Operands(reshaped(query, shape, [], editor), key, value, mask)


def fill_of(op: AttentionOp, element: Element) -> float:
    """What a boolean mask makes of the scores that it hides."""
    return float(element.limits.min) if op.masked_rows == "mean" else -math.inf


def _cast(x: SSAValue, element: Element, editor: Editor) -> SSAValue:
    return x if editor.facts.element(x) is element else editor.build("Cast", x, to=element)


def _repeated(x: SSAValue, count: Dim, editor: Editor) -> SSAValue:
    """With each head once for each of the `count` query heads that it serves."""
    groups = editor.facts.known.shape(x)[-3]
    if groups in (1, count):
        return x
    if not isinstance(count, int) or not isinstance(groups, int):
        raise NotKnownError
    picks = editor.constant(np.arange(count) // (count // groups))
    return editor.build("Gather", x, picks, axis=len(editor.facts.known.shape(x)) - 3)


def _scores(op: AttentionOp, query: SSAValue, key: SSAValue, editor: Editor) -> SSAValue:
    known = editor.facts.known
    size, columns = known.shape(query)[-1], last_two_swapped(key, editor)
    if op.scale is None and not isinstance(size, int):
        count = editor.build("Gather", editor.build("Shape", query), editor.ints(-1))
        root = editor.build("Sqrt", _cast(count, known.element(query), editor))
        return editor.build("MatMul", editor.build("Div", query, root), columns)
    scale = 1 / math.sqrt(size or 1) if op.scale is None and isinstance(size, int) else op.scale
    assert scale is not None
    # Shrinking first and growing last, so that nothing overflows on the way.
    if abs(scale) < 1:
        query, scale = editor.build("Mul", query, editor.number(scale, query)), 1
    scores = editor.build("MatMul", query, columns)
    return scores if scale == 1 else editor.build("Mul", scores, editor.number(scale, scores))


def _masked(
    op: AttentionOp, scores: SSAValue, mask: SSAValue, editor: Editor
) -> tuple[SSAValue, SSAValue | None]:
    """The scores with the mask, and a factor that each row of the results still needs."""
    element = editor.facts.known.element(scores)
    fill = fill_of(op, element)
    # In half precision the lowest number is too near to swallow a score that is added to it.
    must_select = op.selects or (op.masked_rows != "zero" and element.bits <= 16)
    if must_select and editor.facts.element(mask) is BOOL:
        if op.masked_rows != "zero":
            return editor.build("Where", mask, scores, editor.number(fill, scores)), None
        scores = editor.build("Where", mask, scores, editor.number(0, scores))
    bias, factors = masking.additive(mask, fill, scores, editor), None
    if op.masked_rows == "zero" and op.mask:
        bias, factors = masking.without_hidden_rows(bias, editor)
    return editor.build("Add", scores, bias), factors


def _dropped(op: AttentionOp, weights: SSAValue, editor: Editor) -> tuple[SSAValue, SSAValue]:
    """The weights that meet the values, and those that are returned."""
    if op.dropout_p == 0:
        return weights, weights
    if op.dropout_mask is not None:
        keep = _cast(op.dropout_mask, BOOL, editor)
        kept = editor.build("Where", keep, weights, editor.number(0, weights))
        return editor.build("Div", kept, editor.number(1 - op.dropout_p, kept)), kept
    if op.dropout_p == 1:
        dropped = editor.build("Mul", weights, editor.number(0, weights))
    else:
        ratio, training = (editor.constant(np.array(x)) for x in (np.float32(op.dropout_p), True))
        dropped = editor.build("Dropout", weights, ratio, training)
    return dropped, dropped


def with_guarded_rows(output: SSAValue, value: SSAValue, editor: Editor) -> SSAValue:
    """The output of weights whose NaNs are made 0, from that of the weights as they are.

    A row of a Softmax is NaN as a whole, so a NaN is to be what zeros make of the values.
    """
    known, zeros = editor.facts.known, editor.number(0, output)
    if not editor.ranges[value].is_finite:
        row = expanded(zeros, (1, known.shape(value)[-2]), [*editor.inputs, value], editor)
        zeros = editor.build("MatMul", row, value)
        if len(known.shape(value)) > 2:
            zeros = _repeated(zeros, known.shape(output)[-3], editor)
    swap = producer(output, TransposeOp)
    if swap is None or swap.perm != SWAP:
        return editor.build("Where", editor.build("IsNaN", output), zeros, output)
    # The Transpose stays last, where it may cancel.
    zeros = transposed(zeros, SWAP, editor) if known.shape(zeros) else zeros
    guarded = editor.build("Where", editor.build("IsNaN", swap.x), zeros, swap.x)
    return transposed(guarded, SWAP, editor)


def plain_ops(
    op: AttentionOp, operands: Operands, editor: Editor, *, guards: bool = True
) -> list[SSAValue]:
    """The output, and the weights if `op` returns them."""
    known = editor.facts.known
    element = known.element(op.query)
    wide = FLOAT if element.bits <= 16 and op.widen != "none" else element
    inner = wide if op.widen == "all" else element
    query, key, value = (_cast(x, inner, editor) for x in operands[:3])
    if op.enable_gqa:
        key, value = (_repeated(x, known.shape(query)[-3], editor) for x in (key, value))
    scores, factors = _scores(op, query, key, editor), None
    if operands.mask:
        scores, factors = _masked(op, scores, operands.mask, editor)
    last = len(known.shape(scores)) - 1
    weights = editor.build("Softmax", _cast(scores, wide, editor), axis=last)
    weights = _cast(weights, inner, editor)
    if op.masked_rows == "guarded" and guards:
        zero = editor.number(0, weights)
        weights = editor.build("Where", editor.build("IsNaN", weights), zero, weights)
    used, returned = _dropped(op, weights, editor)
    results = [editor.build("MatMul", used, value), returned][: len(op.results)]
    if factors:
        results = [editor.build("Mul", result, factors) for result in results]
    return [_cast(result, element, editor) for result in results]
