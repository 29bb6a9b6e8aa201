"""Constant positions along one axis of a tensor, however they are spelled."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from xrewrite.analysis import dims
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.rewrites.engine.caches import SweepCache
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.simplify.layout import reshape_to, shaped
from xrewrite.rewrites.simplify.slices import slice_to, static_cut

_MAX_POSITIONS = 1 << 22
"""Rules make lists of them."""
_OFFSETS = SweepCache(dict[Operation, list[int] | None])


class Selection(NamedTuple):
    source: SSAValue
    axis: int
    positions: Sequence[int]


def offsets_of(
    op: Operation, pieces: Sequence[SSAValue], axis: int, editor: Editor
) -> list[int] | None:
    """Where each piece of a Concat or a Split begins, and where the last ends."""
    if op not in (by_op := editor.caches[_OFFSETS]):
        sizes = dims.static(editor.facts.known.shape(piece)[axis] for piece in pieces)
        by_op[op] = [0, *accumulate(sizes)] if sizes else None
    return by_op[op]


def selection_of(value: SSAValue, editor: Editor) -> Selection | None:
    """What a Slice, a Split, or a Gather with constant indices takes."""
    facts, op = editor.facts, producer(value, families.Movement)
    shape = op and facts.shape(op.x)
    if op is None or not shape or not editor.may_replace(op):
        return None
    if any(isinstance(dim, int) and dim > _MAX_POSITIONS for dim in facts.shape(value) or ()):
        return None
    if isinstance(op, ops.SliceOp):
        cut = static_cut(op, editor)
        return cut and Selection(op.x, *cut)
    if isinstance(op, ops.GatherOp) and (picks := facts.ints(op.indices)):
        size = shape[op.axis]
        if not isinstance(size, int):
            return Selection(op.x, op.axis % len(shape), picks)
        is_valid = all(-size <= pick < size for pick in picks)
        return (
            Selection(op.x, op.axis % len(shape), [p % size for p in picks]) if is_valid else None
        )
    if isinstance(op, ops.SplitOp) and isinstance(value, OpResult):
        ends = offsets_of(op, op.results, op.axis, editor)
        if ends:
            return Selection(
                op.x, op.axis % len(shape), range(*ends[value.index : value.index + 2])
            )
    return None


def take(source: SSAValue, axis: int, positions: Sequence[int], editor: Editor) -> SSAValue:
    """Those positions, copied in runs as long as can be. The axis may come back as two."""
    shape, picks = editor.facts.known.shape(source), np.array(positions, np.int64)
    if isinstance(size := shape[axis], int) and len(picks):
        starts = np.flatnonzero(np.diff(picks, prepend=-2) != 1)
        if len(starts) == 1:
            whole = range(positions[0], positions[-1] + 1)
            return source if len(whole) == size else slice_to(source, axis, whole, editor)
        run = math.gcd(size, len(picks), *starts.tolist(), *picks[starts].tolist())
        runs = (*shape[:axis], size // run, run, *shape[axis + 1 :])
        if run > 1 and (view := reshape_to(source, runs, editor)):
            source, picks = view, picks[::run] // run
    return editor.build("Gather", source, editor.constant(picks), axis=axis)


def take_exactly(source: SSAValue, axis: int, positions: Sequence[int], editor: Editor) -> SSAValue:
    shape = editor.facts.known.shape(source)
    wanted = (*shape[:axis], len(positions), *shape[axis + 1 :])
    return shaped(take(source, axis, positions, editor), wanted, editor)
