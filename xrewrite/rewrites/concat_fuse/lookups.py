"""Lookups in constant tables."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis import factors
from xrewrite.analysis.dims import MAX_DIM
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.elements import Array
from xrewrite.dialects.onnx.evaluation import evaluate
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.dialects.onnx.tensors import Joined, Mapped, Tensor
from xrewrite.dialects.undecided import NotKnownError
from xrewrite.rewrites.concat_fuse.selections import selection_of, take_exactly
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule
from xrewrite.rewrites.engine.trials import Trial
from xrewrite.rewrites.simplify.layout import shaped


def table_of(op: object, editor: Editor) -> Tensor | None:
    """The table, if `op` looks up rows of a constant one at indices that the model computes."""
    if not isinstance(op, ops.GatherOp) or editor.facts.tensor(op.indices):
        return None
    table = editor.facts.tensor(op.x)
    return table if table and table.size and op.axis in (0, -len(table.shape)) else None


def merged_lookup(
    tables: Sequence[Tensor], indices: SSAValue, axis: int, editor: Editor
) -> SSAValue:
    """Look position i of `axis` up in table i. An index out of range gets a row past the end."""
    element, rank = editor.facts.element(indices), len(editor.facts.known.shape(indices))
    rows = np.array([table.shape[0] for table in tables])
    if (
        element is None
        or not editor.has("Mod")
        or rows.sum() > MAX_DIM
        or tables[0].element.bits < 8
    ):
        raise NotKnownError

    def along_axis(numbers: Array) -> SSAValue:
        return editor.constant(numbers.astype(element.dtype).reshape(-1, *[1] * (rank - axis - 1)))

    build, sizes = editor.build, along_axis(rows)
    is_valid = build(
        "And", build("Less", indices, sizes), build("Greater", indices, along_axis(-rows - 1))
    )
    moved = build("Add", build("Mod", indices, sizes), along_axis(rows.cumsum() - rows))
    checked = build("Where", is_valid, moved, along_axis(rows.sum(keepdims=True)))
    return build("Gather", editor.constant(Joined.of(tables)), checked, axis=0)


@rule(families.Pointwise, rounds=True)
def pointwise_into_table(op: families.Pointwise, editor: Editor) -> Outcome:
    """f(Gather(table, i), constants) -> Gather(f(table, constants), i)"""
    facts = editor.facts
    varying = {value for value in op.inputs if value and not facts.tensor(value)}
    lookup = producer(varying.pop(), ops.GatherOp) if len(varying) == 1 else None
    if lookup is None or (table := table_of(lookup, editor)) is None:
        return None
    tensors = [table if value is lookup.output else facts.tensor(value) for value in op.inputs]
    if not all(t is None or t is table or factors.fits(t.shape, table.shape[1:]) for t in tensors):
        return None
    if any(use.operation is not op for use in lookup.output.uses):
        return None
    if not editor.exclusive(lookup.x, ConstantOp):
        return Declined("the table is shared")
    if facts.element(op.output) is not table.element:
        return Declined("the table would change its type")

    def block_of(block: Array) -> Array:
        arrays = [block if t is table else t and t.array() for t in tensors]
        if (found := evaluate(op, arrays, [block.shape], table.element)) is None:
            raise NotKnownError
        return found[0]

    mapped = Mapped(table.element, table.shape, table, block_of)
    if not all(np.isfinite(block).all() for _, block in mapped.blocks()):
        return Declined("the table would not be finite")
    return editor.rebuild(lookup, editor.constant_like(lookup.x, mapped), lookup.indices)


@rule(ops.GatherOp)
def select_indices(op: ops.GatherOp, editor: Editor) -> Outcome:
    """Gather(table, i)[positions] -> Gather(table, i[positions])"""
    if op.axis != 0 or editor.facts.tensor(op.indices):
        return None
    known, replacements = editor.facts.known, []
    users = dict.fromkeys(cast(families.Movement, use.operation) for use in op.output.uses)
    if not users or not all(
        isinstance(u, ops.GatherOp | ops.SliceOp) and u.parent is op.parent for u in users
    ):
        return None
    selections = [selection_of(user.output, editor) for user in users]
    rank = len(known.shape(op.indices))
    if not all(found and found.source is op.output and found.axis < rank for found in selections):
        return None
    with Trial(editor) as trial:
        for user, found in zip(users, filter(None, selections)):
            picked = take_exactly(op.indices, found.axis, found.positions, editor)
            rows = editor.build("Gather", op.x, picked, axis=0)
            replacements.append((user, [shaped(rows, known.shape(user.output), editor)]))
        return trial.conclude(replacements)


RULES = (pointwise_into_table, select_indices)
