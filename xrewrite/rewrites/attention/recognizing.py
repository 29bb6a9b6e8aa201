"""From attention that is spelled out to `xrw.attention`."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis import scores as proofs
from xrewrite.analysis.attention import (
    Attention,
    NotAttentionError,
    Term,
    scale_of,
)
from xrewrite.analysis.dims import Shape
from xrewrite.analysis.shapes.computing import swap_last
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.elements import DOUBLE, Element
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import heads
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.trials import once
from xrewrite.rewrites.reshaping import expanded, reshaped


class Masking(NamedTuple):
    """The attributes of `xrw.attention` that say what its mask does."""

    masked_rows: str
    selects: bool


def masking_of(found: Attention, editor: Editor) -> Masking:
    """The cheapest way to mask that provably means the same."""
    ranges, lowest = editor.ranges, float(editor.facts.known.element(found.output.x).limits.min)
    masked_rows, selects = "nan", False
    match found.masks:
        case [Term(fill=float(fill)) as term]:
            if not proofs.fill_hides(term, ranges):
                raise NotAttentionError(f"a score of {fill:g} may still get weight")
            masked_rows, added = ("nan", -math.inf) if fill < lowest else ("mean", lowest)
            selects = not proofs.may_be_added(term, added, ranges)
        case terms:
            if not all(t.fill is None or proofs.may_be_added(t, t.fill, ranges) for t in terms):
                raise NotAttentionError("a fill and another mask may not add up exactly")
    if not found.has_nan_guard or proofs.guard_never_fires(found, ranges):
        return Masking(masked_rows, selects)
    if masked_rows == "mean":
        raise NotAttentionError("it has both a NaN guard and a finite fill")
    return Masking("zero" if proofs.guard_is_for_masks(found, ranges) else "guarded", selects)


def build_attention(
    found: Attention, editor: Editor, *, takes_any_scale: bool = True
) -> tuple[AttentionOp, list[SSAValue]]:
    """The op, and its results in the shapes of the output and the weights that it stands for."""
    known = editor.facts.known
    scores, output = found.scores, found.output
    element = known.element(output.x)
    if not element.is_float:
        raise NotAttentionError("it is not computed in floats")
    (query, query_scale), (key, key_scale) = (_unscaled(v, editor) for v in scores.operands)
    if not takes_any_scale and _may_overflow(query_scale * key_scale, found, editor):
        (query, key), query_scale, key_scale = scores.operands, 1.0, 1.0
    scale, value = found.scale * query_scale * key_scale, output.y
    key, key_shape = _key(key, editor)
    operands = [(query, known.shape(query)), (key, key_shape), (value, known.shape(value))]
    witnesses = [query, key, value, *(term.value for term in found.masks)]

    leading = _leading_axes(found, editor)
    if leading is not None:
        operands = [(x, (*leading, *shape[-2:])) for x, shape in operands]
    repeated = [heads.unrepeated(x, shape, editor) for x, shape in operands[1:]]
    counts = {source and source[1] for source in repeated}
    is_grouped = None not in counts and len(counts) == 1
    is_grouped = is_grouped and len({shape[-3:-2] for _, shape in operands}) == 1
    if is_grouped:
        operands[1:] = (
            (x, (*shape[:-3], shape[-3] // count, *shape[-2:]))
            for (x, count), (_, shape) in zip(filter(None, repeated), operands[1:])
        )
    query, key, value = (reshaped(x, shape, witnesses, editor) for x, shape in operands)

    # A kernel fails if keys and values differ in number, which it may where their name is one.
    lengths = known.shape(value)[-2], known.shape(found.softmax.x)[-1]
    if dims.by_name(known.shape(key)[-2]) not in map(dims.by_name, lengths):
        raise NotAttentionError("a mask may enlarge the scores along the keys")
    masking, mask = masking_of(found, editor), _mask(found.masks, element, editor)
    if mask:
        query = _widened_by(mask, query, key, is_grouped, witnesses, editor)
    if element is DOUBLE and float(np.float32(scale)) != scale:  # an attribute has 32 bits
        query, scale = editor.build("Mul", query, editor.number(scale, query)), 1.0
    elif not 1e-30 < abs(scale) < 1e30:
        raise NotAttentionError("its scale is extreme")
    attributes = {
        "scale": float(scale),
        "enable_gqa": is_grouped or None,
        "masked_rows": masking.masked_rows,
        "selects": masking.selects or None,
        "widen": None if element.bits > 16 else "softmax" if found.widens_softmax else "none",
    }
    op = editor.build_op(
        AttentionOp, [query, key, value, mask], attributes, 1 + found.returns_weights
    )
    assert isinstance(op, AttentionOp)
    if leading is None:
        return op, list(op.results)
    olds = (output.output, output.x)
    return op, [reshaped(r, known.shape(o), witnesses, editor) for r, o in zip(op.results, olds)]


def _may_overflow(scale: float, found: Attention, editor: Editor) -> bool:
    """Whether the product of query and key may, if a kernel scales only afterwards."""
    if abs(scale) >= 1:
        return False
    largest = float(editor.facts.known.element(found.output.x).limits.max)
    return editor.ranges[found.scores.output].peak >= largest * abs(scale)


def _unscaled(value: SSAValue, editor: Editor) -> tuple[SSAValue, float]:
    scale = 1.0
    while (factor := scale_of(value.owner, editor.facts)) and not editor.facts.tensor(value):
        value, scale = factor[0], scale * factor[1]
    return value, scale


def _key(columns: SSAValue, editor: Editor) -> tuple[SSAValue, Shape]:
    """A tensor with the elements of the key in order, and the key's shape."""
    known = editor.facts.known
    shape, source = swap_last(known.shape(columns), True), columns
    while (inner := producer(source, families.Reshaping)) and (
        known.shape(inner.x)[-2:] == known.shape(columns)[-2:]
    ):
        source = inner.x
    return heads.last_two_swapped(
        source if producer(source, ops.TransposeOp) else columns, editor
    ), shape


def _leading_axes(found: Attention, editor: Editor) -> Shape | None:
    """Where batch and heads are one axis in places and two in others: as the masks see them."""
    known = editor.facts.known
    if not found.regroups:
        return None
    seen = {term.shape[:-2] for term in found.masks}
    shapes = [known.shape(v) for v in (*found.scores.operands, found.output.x, found.output.y)]
    leading = min(seen, key=len, default=shapes[0][:-2])
    if len(seen) > 1 or shapes[0][:-2] != shapes[1][:-2] or shapes[2][:-2] != shapes[3][:-2]:
        raise NotAttentionError("its operands broadcast, and its scores are reshaped")
    if any(dims.product(shape[:-2]) != dims.product(leading) for shape in shapes):
        raise NotAttentionError("a mask may enlarge its scores, which are reshaped")
    return leading


def _widened_by(
    mask: SSAValue,
    query: SSAValue,
    key: SSAValue,
    is_grouped: bool,
    witnesses: Sequence[SSAValue],
    editor: Editor,
) -> SSAValue:
    """The query, with as many rows as the mask may ask for."""
    shape, keys, masks = map(editor.facts.known.shape, (query, key, mask))
    batches = (*keys[:-3], 1) if is_grouped else keys[:-2]
    rows = dims.broadcast_shapes(shape[:-1], (*batches, 1))
    if dims.broadcast_shapes(rows, masks[:-1]) == rows:
        return query
    if len(masks) == len(shape) and dims.broadcast_shapes(rows[1:], masks[1:-1]) == rows[1:]:
        return heads.with_batch_of(mask, query, editor)
    return expanded(query, (*masks[:-1], 1), [mask, *witnesses], editor)


def _mask(terms: Sequence[Term], element: Element, editor: Editor) -> SSAValue | None:
    """All masks as one."""
    if len(terms) == 1 and terms[0].fill is not None:
        keep = terms[0].value
        if terms[0].inverted:
            return once(keep, "Not", editor, functools.partial(editor.build, "Not", keep))
        return keep
    if any(editor.facts.element(t.value) is not element for t in terms if t.fill is None):
        raise NotAttentionError("a mask is added in another precision")

    def constant(number: float) -> SSAValue:
        with np.errstate(over="ignore"):
            return editor.constant(np.array(number).astype(element.dtype))

    def combined() -> SSAValue | None:
        total = None
        for _, value, factor, fill, inverted, _ in reversed(terms):
            if fill is not None:
                branches = [total or constant(0), constant(fill)]
                total = editor.build("Where", value, *branches[:: -1 if inverted else 1])
            else:
                term = value if factor == 1 else editor.build("Mul", value, constant(factor))
                total = editor.build("Add", total, term) if total else term
        return total

    return once(terms[0].value, tuple(t.mask for t in terms), editor, combined) if terms else None


def replace_attention(found: Attention, results: Sequence[SSAValue], editor: Editor) -> None:
    """`results` are the output, and the weights if those are returned."""
    weights = found.output.x
    editor.replace(found.output, results[:1])
    if found.returns_weights:
        owner = weights.owner
        assert isinstance(owner, OnnxOp)
        editor.replace_value(owner.output, results[1])
