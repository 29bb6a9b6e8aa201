"""The elements of small integer tensors, as expressions in the dimensions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Expr, at_least, low
from xrewrite.analysis.fact import Entries, Fact
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BOOL, INT32, INT64, Element
from xrewrite.dialects.onnx.evaluation import Static, evaluate, expect_broadcast
from xrewrite.dialects.undecided import axis_in, expect

TRACKED_ELEMENTS = (INT64, INT32, BOOL)


def _less(a: Dim, b: Dim) -> int | None:
    return 1 if at_least(b, a + 1) else 0 if at_least(a, b) else None


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if _less(a, b) or _less(b, a) else None


def _divide(a: Dim, b: Dim) -> Dim | None:
    """ONNX truncates, which is flooring only for operands that aren't negative."""
    return a // b if low(a) >= 0 and low(b) >= 0 and b != 0 else dims.exact_quotient(a, b)


def _modulo(a: Dim, b: Dim) -> Dim | None:
    return a - a // b * b if low(a) >= 0 and low(b) > 0 else None


_ARITHMETIC: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: a if low(a) >= 0 else None,
    "Add": lambda a, b: a + b,
    "And": lambda a, b: a * b,
    "Div": _divide,
    "Equal": _equal,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Less": _less,
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "Max": lambda *entries: functools.reduce(dims.maximum, entries),
    "Min": lambda *entries: functools.reduce(dims.minimum, entries),
    "Mod": _modulo,
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Not": lambda a: 1 - a,
    "Or": dims.maximum,
    "Sub": lambda a, b: a - b,
}


def infer(
    op: OnnxOp, inputs: Sequence[Fact | None], shapes: Sequence[Static], element: Element
) -> list[Entries] | None:
    """The elements of each result of an op whose inputs are not all constants."""
    first = inputs[0]
    if first is None:
        return None
    if isinstance(op, families.ShapeQuery):
        if first.shape is None:
            return None
        return [tuple(dim if low(dim) < 1 << 63 else None for dim in queried_dims(op, first.shape))]
    if not any(fact and fact.symbolic for fact in inputs) and type(op) is not ops.ConcatOp:
        return None
    if isinstance(op, families.Reshaping) and (entries := first.entries):  # this needs no array
        expect(len(entries) == math.prod(shapes[0]))
        return [entries]
    expect(len({fact.element for fact in inputs[op.same_element or slice(0)] if fact}) <= 1)
    if isinstance(op, families.Movement):
        data = range(len(inputs) if type(op) is ops.ConcatOp else 1)
        arrays = [f and (_objects(f) if i in data else f.array) for i, f in enumerate(inputs)]
        # A Reshape or Expand needs only the shape, which the caller has.
        needs_all = not isinstance(op, families.Reshaping | ops.ExpandOp)
        if any(a is None and f and (needs_all or f is first) for a, f in zip(arrays, inputs)):
            return None
        moved = evaluate(op, arrays, shapes, element)
        return None if moved is None else [tuple(array.flat) for array in moved]
    if any(fact is None or fact.entries is None for fact in inputs):
        return None
    if op.op_type == "ReduceProd" and math.prod(shapes[0]) == 1:
        return [(_apply(lambda *entries: dims.product(entries), first.entries or (), element),)]
    if (function := _function(op, element)) is None:
        return None
    operands = [_objects(fact) for fact in inputs if fact]
    expect_broadcast(operands, shapes[0])
    columns = [np.broadcast_to(operand, shapes[0]).flat for operand in operands]
    if type(op) is ops.WhereOp:
        return [tuple(map(function, *columns))]
    return [tuple(_apply(function, row, element) for row in zip(*columns))]


def queried_dims(op: families.ShapeQuery, shape: dims.Shape) -> dims.Shape:
    if isinstance(op, ops.ShapeOp):
        return shape[op.start : op.end]
    if isinstance(op, ops.DimOp):
        return (shape[axis_in(op.axis, len(shape))],)
    return (dims.product(shape),)


def _objects(fact: Fact) -> Any:
    shape = dims.static(fact.shape)
    if fact.entries is None or shape is None:
        return None
    return np.array(fact.entries, dtype=object).reshape(shape)


def _function(op: OnnxOp, element: Element) -> Callable[..., Dim | None] | None:
    if type(op) is ops.WhereOp:
        return lambda condition, a, b: (
            a if condition == 1 or a == b else b if condition == 0 else None
        )
    if type(op) is ops.CastOp:
        return (lambda a: _less(0, a * a)) if element is BOOL else lambda a: a
    return _ARITHMETIC.get(op.op_type)


def _apply(function: Callable[..., Dim | None], row: Entries, element: Element) -> Dim | None:
    """Expressions don't wrap around, so give up on those that could with sizes of any use."""
    entry = None if None in row else function(*row)
    if entry is None:
        return None
    if isinstance(entry, Expr):
        return entry if max(map(abs, entry.terms.values())) < 1 << element.bits // 2 else None
    return entry if -(1 << element.bits - 1) <= entry < 1 << element.bits - 1 else None
