"""Rotary embeddings as exporters spell them: `x * cos + Concat(-second, first) * sin`."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis.axes import indexing_of, operand_axes
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.idioms import orders
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer

_MAX_DEPTH, _MAX_READ = 12, 1 << 24


class Rotary(NamedTuple):
    x: SSAValue
    cos: SSAValue
    sin: SSAValue


def rotary_at(total: ops.AddOp, facts: Facts) -> Rotary | None:
    for straight, turned in orders(total):
        first, second = producer(straight, ops.MulOp), producer(turned, ops.MulOp)
        for rotated, sin in orders(second) if first and second else ():
            x = _rotated(rotated, facts)
            if first and x and x in first.operands:
                return Rotary(x, first.y if first.x is x else first.x, sin)
    return None


def _rotated(value: SSAValue, facts: Facts) -> SSAValue | None:
    """The x of `Concat(-x[..., half:], x[..., :half])`."""
    concat = producer(value, ops.ConcatOp)
    if concat is None or len(concat.operands) != 2:
        return None
    negation, shape = producer(concat.x, ops.NegOp), facts.known.shape(value)
    if negation is None or concat.axis % len(shape) != len(shape) - 1:
        return None
    if not isinstance(size := shape[-1], int) or size % 2:
        return None
    x = _part_of(concat.operands[1], range(size // 2), facts)
    is_rotation = x and x is _part_of(negation.x, range(size // 2, size), facts)
    return x if x and is_rotation and facts.shape(x) == shape else None


def _part_of(value: SSAValue, positions: range, facts: Facts) -> SSAValue | None:
    """The tensor that `value` has just these positions of the last axis of."""
    op = producer(value, ops.SliceOp) or producer(value, ops.SplitOp)
    if op is None:
        return None
    axes, last = (
        indexing_of(op, facts).result(op.results.index(value)),
        len(facts.known.shape(value)) - 1,
    )
    if None in axes.labels or set(axes.parts) != {last}:
        return None
    return op.x if list(axes.parts[last].positions) == list(positions) else None


def has_equal_halves(value: SSAValue, facts: Facts, depth: int = 0) -> bool:
    """Along the last axis, as the tables of a rotation have."""
    if (tensor := facts.tensor(value)) is not None:
        return tensor.size <= _MAX_READ and bool(np.equal(*np.split(tensor.array(), 2, -1)).all())
    op, last = producer(value, families.Tensorial), len(facts.known.shape(value)) - 1
    if isinstance(op, ops.ConcatOp) and op.axis % (last + 1) == last:
        return len(op.operands) == 2 and op.x is op.operands[1]
    if not isinstance(op, families.Pointwise | families.Movement) or depth > _MAX_DEPTH:
        return False
    axes = operand_axes(op, last, facts) if value is op.output else None
    return bool(axes) and all(
        axis == len(facts.known.shape(op.operands[index])) - 1
        and has_equal_halves(op.operands[index], facts, depth + 1)
        for index, axis in axes.items()
    )
