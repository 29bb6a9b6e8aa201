"""Concats of slices, and slices of concats."""

from bisect import bisect_right
from itertools import groupby, pairwise

from xdsl.ir import SSAValue

from xrewrite.analysis.shapes.rules import axis_in
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.rewrites.concat_fuse.selections import offsets_of, selection_of, take_exactly
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Outcome, rule
from xrewrite.rewrites.engine.trials import Trial
from xrewrite.rewrites.simplify.layout import shaped


def concat_axis(op: ops.ConcatOp, editor: Editor) -> int:
    return axis_in(op.axis, len(editor.facts.known.shape(op.output)))


def with_inputs(op: ops.ConcatOp, inputs: list[SSAValue], editor: Editor) -> SSAValue:
    return inputs[0] if len(inputs) == 1 else editor.rebuild(op, *inputs)


def _merge_runs(op: ops.ConcatOp, editor: Editor, *, contiguous: bool) -> Outcome:
    facts, axis = editor.facts, concat_axis(op, editor)
    runs: list[tuple[SSAValue | None, list[int], list[SSAValue]]] = []
    for value in op.operands:
        found = selection_of(value, editor)
        if not (
            found
            and found.positions
            and found.axis == axis
            and facts.rank(found.source) == facts.rank(value)
        ):
            runs.append((None, [], [value]))
            continue
        source, positions, values = runs[-1] if runs else (None, [], [])
        if source is found.source and (not contiguous or positions[-1] + 1 == found.positions[0]):
            positions += found.positions
            values.append(value)
        else:
            runs.append((found.source, list(found.positions), [value]))
    is_scattered = any(b - a != 1 for _, positions, _ in runs for a, b in pairwise(positions))
    if len(runs) == len(op.operands) or not (contiguous or is_scattered):
        return None
    with Trial(editor) as trial:
        inputs = [
            take_exactly(source, axis, positions, editor) if source and values[1:] else values[0]
            for source, positions, values in runs
        ]
        return trial.conclude([(op, [with_inputs(op, inputs, editor)])])


@rule(ops.ConcatOp)
def slices_to_gather(op: ops.ConcatOp, editor: Editor) -> Outcome:
    """Concat(x[a], x[b], ...) -> Gather(x, [a, b, ...])"""
    return _merge_runs(op, editor, contiguous=False)


@rule(ops.ConcatOp)
def adjacent_slices(op: ops.ConcatOp, editor: Editor) -> Outcome:
    """Concat(x[a : b], x[b : c]) -> x[a : c]"""
    return _merge_runs(op, editor, contiguous=True)


@rule(ops.SliceOp, ops.GatherOp, ops.SplitOp)
def slice_of_concat(op: ops.SliceOp | ops.GatherOp | ops.SplitOp, editor: Editor) -> Outcome:
    """Concat(a, b, c)[within b and c] -> Concat(b[...], c[...]), and likewise for Split"""
    if (concat := producer(op.x, ops.ConcatOp)) is None:
        return None
    known, axis = editor.facts.known, concat_axis(concat, editor)
    offsets = offsets_of(concat, concat.operands, axis, editor)
    selections = [found for result in op.results if (found := selection_of(result, editor))]
    if not offsets or len(selections) < len(op.results):
        return None
    if any(found.axis != axis or not found.positions for found in selections):
        return None
    with Trial(editor) as trial:
        results = []
        for found, result in zip(selections, op.results):
            parts = []
            for index, run in groupby(found.positions, lambda p: bisect_right(offsets, p) - 1):
                within = [position - offsets[index] for position in run]
                parts.append(take_exactly(concat.operands[index], axis, within, editor))
                if len(parts) > len(concat.operands):
                    return None
            joined = parts[0] if len(parts) == 1 else editor.build("Concat", *parts, axis=axis)
            results.append(shaped(joined, known.shape(result), editor))
        return trial.conclude([(op, results)])


RULES = (slices_to_gather, adjacent_slices, slice_of_concat)
