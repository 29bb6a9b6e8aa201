"""The numbers that a mask may hold."""

import itertools
import math

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.elements import BOOL
from xrewrite.dialects.onnx.structure import ConstantOfShapeOp

_MAX_VALUES, _MAX_DEPTH, _MAX_READ = 16, 8, 1 << 22
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def possible_values(value: SSAValue, facts: Facts, depth: int = 0) -> set[float] | None:
    """A set that has every element of `value`, or None if nothing is known."""
    element, tensor = facts.element(value), facts.tensor(value)
    if element is BOOL:
        return {0.0, 1.0}
    if element is None or not element.is_float or depth > _MAX_DEPTH:
        return None
    if fill := producer(value, ConstantOfShapeOp):
        tensor = fill.value
    if tensor is not None:
        is_small = tensor.size <= _MAX_READ
        return set(np.unique(tensor.array().astype(float)).tolist()) if is_small else None
    op = producer(value, families.Tensorial)
    if isinstance(op, ops.WhereOp):
        sources = [op.chosen, op.otherwise]
    elif isinstance(op, ops.ConcatOp) or (op and op.op_type in _ARITHMETIC):
        sources = list(op.operands)
    elif isinstance(op, families.Movement | ops.CastOp) and not isinstance(op, ops.PadOp):
        sources = [op.x]
    else:
        return None
    sets: list[set[float]] = []
    for source in sources if len(sources) <= 2 else ():
        if (found := possible_values(source, facts, depth + 1)) is None:
            return None
        sets.append(found)
    with np.errstate(all="ignore"):
        if function := _ARITHMETIC.get(op.op_type):
            if math.prod(map(len, sets)) > _MAX_VALUES:
                return None
            numbers = [function(a, b) for a, b in itertools.product(*sets)]
        else:
            numbers = list(itertools.chain(*sets, [0.0] if op.op_type == "Trilu" else []))
        return set(np.array(numbers).astype(element.dtype).astype(float).tolist()) if sets else None


def may_hide_a_row(mask: SSAValue, facts: Facts) -> bool:
    """Whether an additive mask may have a row of nothing but minus infinity."""
    if (array := facts.array(mask)) is not None:
        return bool((np.atleast_1d(array) == -math.inf).all(-1).any())
    values = possible_values(mask, facts)
    return values is None or -math.inf in values
