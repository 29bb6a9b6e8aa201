"""How large the elements of a value can be, and whether they can be NaN, on any input.

A float input may hold anything, but a table bounds a lookup, a norm is bounded by its gain and
bias, and a product by its weights. Ranges are worked out on demand, as they read the weights.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from xdsl.ir import OpResult, SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.ranges.interval import ANYTHING, ZERO, Range
from xrewrite.analysis.ranges.rules import RANGE_RULES
from xrewrite.dialects.onnx.elements import BOOL
from xrewrite.dialects.onnx.tensors import Splat, Tensor
from xrewrite.dialects.undecided import UndecidedError

__all__ = ["Range", "Ranges"]


class Ranges:
    def __init__(self, facts: Facts, by_tensor: dict[Any, Range] | None = None) -> None:
        """`by_tensor` remembers the constants, and may outlast this object."""
        self.facts, self.known = facts, facts.known
        self._ranges: dict[SSAValue, Range] = {}
        self._by_tensor = {} if by_tensor is None else by_tensor

    def __getitem__(self, wanted: SSAValue) -> Range:
        """Operands first, with a stack of our own: graphs are far deeper than Python's."""
        ranges, pending, opened = self._ranges, [wanted], set[SSAValue]()
        while pending:
            if (value := pending[-1]) in ranges:
                pending.pop()
            elif (found := self._without_operands(value)) is not None:
                ranges[value] = found
            elif value not in opened:
                opened.add(value)
                assert isinstance(value, OpResult)
                pending += (operand for operand in value.op.operands if operand not in opened)
            else:
                assert isinstance(value, OpResult)
                ranges[value] = ANYTHING  # for an op that reads its own result
                ranges[value] = self._computed(value)
        return ranges[wanted]

    def replacing(self, old: SSAValue, new: SSAValue) -> None:
        """A rewrite may spell a value in a way of which less can be proven."""
        if self._ranges:
            self._ranges[new] = self[old]

    def forget(self, values: Iterable[SSAValue]) -> None:
        """Drop the ranges of values that have changed, and those that rest on them."""
        pending = list(values)
        while pending:
            if self._ranges.pop(value := pending.pop(), None) is not None:
                pending += (result for use in value.uses for result in use.operation.results)

    def _without_operands(self, value: SSAValue) -> Range | None:
        element, tensor = self.facts.element(value), self.facts.tensor(value)
        if element is BOOL:
            return Range(0, 1)
        if element is None or not (element.is_integer or (element.is_float and element.bits > 8)):
            return ANYTHING
        if tensor is not None and (element.is_float or tensor.size <= _MAX_INTEGERS_READ):
            return self.of_tensor(tensor)
        if element.is_integer:
            return Range(float(element.limits.min), float(element.limits.max))
        return None if isinstance(value, OpResult) and RANGE_RULES.get(value.op) else ANYTHING

    def _computed(self, value: OpResult) -> Range:
        rule = RANGE_RULES.get(value.op)
        assert rule is not None
        try:
            found = rule(value.op, self, value.index)
        except UndecidedError:
            return ANYTHING
        if math.isnan(found.low) or math.isnan(found.high):
            return ANYTHING
        return found.stored_as(self.known.element(value))

    def of_tensor(self, tensor: Tensor) -> Range:
        if tensor not in self._by_tensor:
            self._by_tensor[tensor] = _measured(tensor)
        return self._by_tensor[tensor]


_MAX_INTEGERS_READ = 1 << 10


def _measured(tensor: Tensor) -> Range:
    if not tensor.size or tensor.element.kind in ("string", "complex"):
        return ANYTHING if tensor.size else ZERO
    low, high = math.inf, -math.inf
    for _, block in (tensor.reshaped(()) if isinstance(tensor, Splat) else tensor).blocks():
        numbers = block if block.itemsize >= 4 else block.astype(np.float32)
        if math.isnan(least := float(numbers.min())):
            return ANYTHING
        low, high = min(low, least), max(high, float(numbers.max()))
    return Range(low, high)
