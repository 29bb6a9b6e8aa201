"""Inputs of a concat that are computed alike, computed together."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, groupby, takewhile

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.costmodel.counting.moving import joining
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.tensors import Computed
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.rewrites.concat_fuse.pieces import concat_axis, with_inputs
from xrewrite.rewrites.concat_fuse.products import product_after
from xrewrite.rewrites.concat_fuse.selections import take_exactly
from xrewrite.rewrites.concat_fuse.stacking import Form, Stacker
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule
from xrewrite.rewrites.engine.trials import Trial, not_cheaper, released
from xrewrite.rewrites.simplify.layout import shaped

Group = list[int]
"""Positions among a concat's inputs."""


def _forms(op: ops.ConcatOp, stacker: Stacker) -> list[Form | None]:
    """None for an input that stays as it is."""

    def form(value: SSAValue) -> Form | None:
        try:
            found = stacker.form(value)
        except UndecidedError:
            return None
        # A fused kernel does pointwise work on the way, for nothing.
        is_free = stacker.editor.target.is_compiled and found.is_pointwise
        return found if found.way and not is_free else None

    forms, facts = list(map(form, op.operands)), stacker.facts
    stacker.editor.doubt(*(facts.known.shape(v) for v, found in zip(op.operands, forms) if found))
    return forms


def _batched(
    op: ops.ConcatOp, groups: Sequence[Group], stacker: Stacker
) -> tuple[list[SSAValue], Group, Declined | None]:
    """New inputs, with one for each group that pays; and the old inputs in their new order."""
    editor, operands = stacker.editor, tuple(op.operands)
    known, axis = editor.facts.known, concat_axis(op, editor)
    pieces, declined = {index: (value, [index]) for index, value in enumerate(operands)}, None
    for group in groups:
        values, trial = [operands[index] for index in group], Trial(editor)
        try:
            shape = known.shape(values[0])
            wanted = (*shape[:axis], shape[axis] * len(values), *shape[axis + 1 :])
            joined = shaped(stacker.stack(values, axis), wanted, editor)
            new = [
                *trial.kernels([joined]),
                *[joining(joined, axis, 1, known)] * (len(group) < len(operands)),
            ]
            comparison = editor.state.costs.compare(
                [*released(values, editor), joining(joined, axis, len(group), known)], new
            )
        except UndecidedError:
            trial.discard()
            continue
        if comparison is None or not comparison.is_cheaper:
            trial.discard()
            declined = not_cheaper(comparison)
            continue
        for index in group[1:]:
            del pieces[index]
        pieces[group[0]] = joined, group
    order = [index for _, group in pieces.values() for index in group]
    return [value for value, _ in pieces.values()], order, declined


@rule(ops.ConcatOp, rounds=True)
def batch_neighbours(op: ops.ConcatOp, editor: Editor) -> Outcome:
    """Concat(f(a), f(b), ...) -> f(Concat(a, b, ...)), for pointwise ops, reshapes, reductions,
    slices of one tensor, and lookups in one table or in many"""
    stacker = Stacker(editor)
    forms = _forms(op, stacker)
    runs = (list(run) for form, run in groupby(range(len(forms)), forms.__getitem__) if form)
    with Trial(editor) as trial:
        inputs, _, declined = _batched(op, [run for run in runs if len(run) > 1], stacker)
        if len(inputs) == len(forms):
            return declined
        return trial.conclude([(op, [with_inputs(op, inputs, editor)])])


@rule(ops.ConcatOp, rounds=True)
def batch_scattered(op: ops.ConcatOp, editor: Editor) -> Outcome:
    """As batch-neighbours, for inputs that lie apart. The rows of a following product's weight, or
    else one Gather, restore the order."""
    stacker, alike = Stacker(editor), defaultdict[Form | None, Group](list)
    for index, form in enumerate(_forms(op, stacker)):
        alike[form].append(index)
    groups = [group for form, group in alike.items() if form and len(group) > 1]
    if all(group[-1] - group[0] < len(group) for group in groups):
        return None
    axis = concat_axis(op, editor)
    if (widths := dims.static(stacker.shape(value)[axis] for value in op.operands)) is None:
        return None
    with Trial(editor) as trial:
        inputs, order, declined = _batched(op, groups, stacker)
        if len(inputs) == len(widths):
            return declined
        starts = [0, *accumulate(widths)]
        moved = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in order])
        if (product := product_after(op, editor)) is None:
            # Inputs that stay at either end would only shorten the runs that the Gather copies.
            head = sum(1 for _ in takewhile(lambda p: p[0] is p[1], zip(inputs, op.operands)))
            tail = sum(
                1 for _ in takewhile(lambda p: p[0] is p[1], zip(inputs[::-1], op.operands[::-1]))
            )
            middle = editor.build("Concat", *inputs[head : len(inputs) - tail], axis=axis)
            positions = moved[starts[head] : starts[len(widths) - tail]].argsort().tolist()
            inputs[head : len(inputs) - tail] = [take_exactly(middle, axis, positions, editor)]
            return trial.conclude([(op, [with_inputs(op, inputs, editor)])])
        joined = with_inputs(op, inputs, editor)
        weight, depth = product.weight, product.depth_axis
        outcome = trial.conclude([(op, [joined])])
        if not isinstance(outcome, Declined):
            rows = Computed(weight.element, weight.shape, lambda: weight.array().take(moved, depth))
            editor.changed([product.op.x], "reordered")
            editor.at(product.op)
            editor.set_inputs(product.op, {1: editor.constant_like(product.op.y, rows)})
        return outcome


RULES = (batch_scattered, batch_neighbours)
