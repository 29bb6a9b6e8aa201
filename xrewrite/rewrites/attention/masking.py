"""Masks in the forms that kernels take. Layers share a mask, so each form is built once."""

import math

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis.masks import may_hide_a_row, possible_values
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.elements import BOOL, FLOAT
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.trials import once
from xrewrite.rewrites.reshaping import expanded, with_rank


def causal_mask(query: SSAValue, key: SSAValue, editor: Editor, at_end: bool = False) -> SSAValue:
    """True where a query sees a key. The diagonal meets the first key, or the last."""
    rows, columns = (
        editor.build("Gather", editor.build("Shape", x), editor.ints(-2)) for x in (query, key)
    )
    zero, one = editor.ints(0), editor.ints(1)
    first, end = (editor.build("Sub", columns, rows), columns) if at_end else (zero, rows)
    places = editor.with_ints("Unsqueeze", editor.build("Range", first, end, one), "axes", [1])
    return editor.build(
        "Not", editor.build("Less", places, editor.build("Range", zero, columns, one))
    )


def masked(mask: SSAValue | None, keep: SSAValue, editor: Editor) -> SSAValue:
    """A boolean or additive mask that also hides what `keep` does."""
    if mask is None:
        return keep
    if editor.facts.known.element(mask) is BOOL:
        return editor.build("And", mask, keep)
    return editor.build("Where", keep, mask, editor.number(-math.inf, mask))


def additive(mask: SSAValue, fill: float, like: SSAValue, editor: Editor) -> SSAValue:
    """A mask as numbers of the type of `like`. A boolean one has `fill` where it hides."""
    own, wanted = map(editor.facts.known.element, (mask, like))

    def build() -> SSAValue:
        if own is BOOL:
            return editor.build("Where", mask, editor.number(0, like), editor.number(fill, like))
        return editor.build("Cast", mask, to=wanted)

    return mask if own is wanted else once(mask, ("additive", fill, wanted), editor, build)


def _hidden_rows(mask: SSAValue, editor: Editor) -> SSAValue:
    lowest = editor.number(editor.facts.known.element(mask).limits.min, mask)
    rows = with_rank(mask, 1, editor)
    seen = editor.build("Cast", editor.build("Not", editor.build("Less", rows, lowest)), to=FLOAT)
    # On an empty tensor, some runtimes fail at a ReduceMax, and don't reduce a negative axis.
    counts = editor.with_ints("ReduceSum", seen, "axes", [len(editor.facts.known.shape(rows)) - 1])
    return editor.build("Less", counts, editor.number(1, counts))


def without_hidden_rows(mask: SSAValue, editor: Editor) -> tuple[SSAValue, SSAValue | None]:
    """A mask that makes no NaN, and a factor for each row that is 0 where `mask` would have."""

    def build() -> tuple[SSAValue, SSAValue]:
        hidden, zero = _hidden_rows(mask, editor), editor.number(0, mask)
        factors = editor.build("Where", hidden, zero, editor.number(1, mask))
        return editor.build("Where", hidden, zero, mask), factors

    return once(mask, "open", editor, build) if may_hide_a_row(mask, editor.facts) else (mask, None)


def with_nan_rows(mask: SSAValue, editor: Editor) -> SSAValue:
    """For a kernel that would give zeros for a hidden row."""

    def build() -> SSAValue:
        nan = editor.number(math.nan, mask)
        return editor.build("Where", _hidden_rows(mask, editor), nan, mask)

    return once(mask, "nan", editor, build) if may_hide_a_row(mask, editor.facts) else mask


def above_lowest(mask: SSAValue, editor: Editor) -> SSAValue:
    """onnxruntime's Attention takes the lowest finite number for -inf, but not the next."""
    facts = editor.facts
    lowest, values = facts.known.element(mask).limits.min, possible_values(mask, facts)

    def build() -> SSAValue:
        above = editor.number(np.nextafter(lowest, lowest.dtype.type(0)), mask)
        where = producer(mask, ops.WhereOp)
        if where and all(facts.uniform(v) is not None for v in where.operands[1:]):
            branches = [above if facts.uniform(v) == lowest else v for v in where.operands[1:]]
            if all(facts.rank(v) == 0 for v in where.operands[1:]):
                return editor.build("Where", where.x, *branches)
        is_lowest = editor.build("Equal", mask, editor.number(lowest, mask))
        return editor.build("Where", is_lowest, above, mask)

    is_clear = values is not None and float(lowest) not in values
    return mask if is_clear else once(mask, "above", editor, build)


def with_every_pair(mask: SSAValue, query: SSAValue, key: SSAValue, editor: Editor) -> SSAValue:
    """With four axes, and an element for each query and key."""
    lengths = tuple(editor.facts.known.shape(x)[-2] for x in (query, key))

    def build() -> SSAValue:
        return expanded(with_rank(mask, 4, editor), lengths, [mask, query, key], editor)

    return once(mask, ("pairs", lengths), editor, build)


def for_grouped_queries(mask: SSAValue, repeats: int, query: SSAValue, editor: Editor) -> SSAValue:
    """For `repeats` heads of queries that follow each other as one longer head."""
    shape, length = editor.facts.known.shape(mask), editor.facts.known.shape(query)[-2]

    def build() -> SSAValue:
        rows = expanded(mask, (length, 1), [query], editor)
        return editor.build("Tile", rows, editor.ints([*[1] * (len(shape) - 2), repeats, 1]))

    return mask if shape[-2:-1] in ((), (1,)) else once(mask, (repeats, length), editor, build)
