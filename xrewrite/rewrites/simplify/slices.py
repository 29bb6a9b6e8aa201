"""Slices, splits and concats."""

from collections import defaultdict

from xdsl.ir import Block, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.shapes.moving import Cut, cuts_of
from xrewrite.analysis.uses import only_reader
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.undecided import UndecidedError, require
from xrewrite.rewrites.engine.caches import SweepCache
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Done, Outcome, rule
from xrewrite.rewrites.simplify.shape_values import END

_FIRST_SLICES = SweepCache(dict[tuple[SSAValue, Block], ops.SliceOp])


def only_cut(op: ops.SliceOp, editor: Editor) -> tuple[int, Cut]:
    """The axis that `op` cuts, and how. Raises unless there is just one."""
    known = editor.facts.known
    shape, result = known.shape(op.x), known.shape(op.output)
    cuts = [(a, c) for a, c in cuts_of(op, known).items() if c.step != 1 or shape[a] != result[a]]
    require(len(cuts) == 1)
    return cuts[0]


def static_cut(op: ops.SliceOp, editor: Editor) -> tuple[int, range] | None:
    """The one axis that `op` cuts, and the positions that it takes."""
    try:
        axis, cut = only_cut(op, editor)
        positions = cut.positions(editor.facts.known.shape(op.x)[axis])
    except UndecidedError:
        return None
    return None if positions is None else (axis, positions)


def slice_to(x: SSAValue, axis: int, positions: range, editor: Editor) -> SSAValue:
    end = positions.stop if positions.stop >= 0 else -END
    return editor.slice(x, [positions.start], [end], [axis], [positions.step])


@rule(ops.SliceOp)
def slice_chain(op: ops.SliceOp, editor: Editor) -> Outcome:
    """x[a][b] -> x[c]"""
    if (inner := editor.exclusive(op.x, ops.SliceOp)) is None:
        return None
    known = editor.facts.known
    shape, cuts = known.shape(inner.x), cuts_of(inner, known)
    for axis, cut in cuts_of(op, known).items():
        cuts[axis] = _composed(cuts[axis], cut, shape[axis]) if axis in cuts else cut
    starts, ends, steps = (dims.static(cut[i] for cut in cuts.values()) for i in range(3))
    if not starts or ends is None or steps is None:
        return None
    return editor.slice(inner.x, starts, ends, list(cuts), steps)


def _composed(first: Cut, second: Cut, size: dims.Dim) -> Cut:
    taken = first.positions(size)
    if taken is not None and (picks := second.positions(len(taken))) is not None:
        if not picks:
            return Cut(0, 0, 1)
        start, last, step = taken[picks[0]], taken[picks[-1]], taken.step * picks.step
        return Cut(start, last + 1 if step > 0 else last - 1 if last else -END, step)
    match dims.static((*first, *second)):
        case (start, end, 1, skip, stop, step) if min(start, end, skip, stop) >= 0 < step:
            return Cut(min(start + skip, END), min(end, start + stop, END), step)
        case _:
            return Cut(None, None, None)


@rule(ops.SliceOp)
def slices_to_split(op: ops.SliceOp, editor: Editor) -> Outcome:
    """x[0 : a], x[a : b], ..., x[z : n] -> Split(x)"""
    x, block = op.x, op.parent
    if (
        block is None
        or x.has_one_use()
        or editor.caches[_FIRST_SLICES].setdefault((x, block), op) is not op
    ):
        return None
    by_axis = defaultdict[int, list[tuple[range, ops.SliceOp]]](list)
    for use in x.uses:
        other = use.operation
        if isinstance(other, ops.SliceOp) and use.index == 0 and other.parent is block:
            cut = static_cut(other, editor)
            if cut and cut[1] and cut[1].step == 1 and editor.may_replace(other):
                by_axis[cut[0]].append((cut[1], other))
    for axis, pieces in by_axis.items():
        pieces.sort(key=lambda piece: piece[0].start)
        starts, stops = [r.start for r, _ in pieces], [r.stop for r, _ in pieces]
        if len(pieces) > 1 and [*starts, editor.facts.known.shape(x)[axis]] == [0, *stops]:
            editor.after(x, block)
            sizes = [len(positions) for positions, _ in pieces]
            split = editor.with_ints_op("Split", x, "split", sizes, {"axis": axis}, len(sizes))
            for (_, piece), result in zip(pieces, split.results):
                editor.replace(piece, [result])
            editor.at(split)
            return Done(f"with {len(pieces) - 1} more")
    return None


@rule(ops.ConcatOp)
def concat_inputs(op: ops.ConcatOp, editor: Editor) -> Outcome:
    """Concat(a, Concat(b, c), empty) -> Concat(a, b, c)"""
    # Only the last of a chain takes in the others, so that no input is copied twice.
    if (user := only_reader(op.output, ops.ConcatOp)) and _nested(op.output, user, editor):
        return None
    inputs, pending = list[SSAValue](), list(op.operands)[::-1]
    while pending:
        shape = editor.facts.shape(value := pending.pop())
        if inner := _nested(value, op, editor):
            pending += list(inner.operands)[::-1]
        elif not shape or shape[op.axis % len(shape)] != 0:
            inputs.append(value)
    if not inputs or inputs == list(op.operands):
        return None
    joined, shape = editor.rebuild(op, *inputs), editor.facts.shape(op.output)
    # Where all are empty, the other dimensions are those of the first, so that one may matter.
    is_first_dropped = (first := editor.facts.shape(op.x)) and first[op.axis % len(first)] == 0
    return None if is_first_dropped and shape != editor.facts.shape(joined) else joined


def _nested(value: SSAValue, outer: ops.ConcatOp, editor: Editor) -> ops.ConcatOp | None:
    """The Concat along the same axis that computes `value` for `outer` alone."""
    if (inner := editor.exclusive(value, ops.ConcatOp)) is None:
        return None
    rank, distance = editor.facts.rank(value), inner.axis - outer.axis
    return inner if distance == 0 or (rank and distance % rank == 0) else None


@rule(ops.ConcatOp)
def concat_of_split(op: ops.ConcatOp, editor: Editor) -> Outcome:
    """Concat(Split(x)) -> x"""
    split = producer(op.x, ops.SplitOp)
    if split is None or tuple(op.operands) != tuple(split.results):
        return None
    rank = len(editor.facts.known.shape(split.x))
    return split.x if rank and (split.axis - op.axis) % rank == 0 else None


RULES = (slice_chain, slices_to_split, concat_inputs, concat_of_split)
