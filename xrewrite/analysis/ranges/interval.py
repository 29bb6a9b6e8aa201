"""Bounds on the elements of a tensor, and arithmetic on them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xrewrite.dialects.onnx.elements import Element


class Range(NamedTuple):
    """Each element is between `low` and `high`, which may be infinite, or else it is NaN."""

    low: float
    high: float
    may_be_nan: bool = False
    row_sum: float = math.inf
    """A bound on the sum of magnitudes along the last axis, where that says more."""

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_finite(self) -> bool:
        return self.peak < math.inf and not self.may_be_nan

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def union(self, *others: "Range") -> "Range":
        lows, highs, nans, _ = zip(self, *others)
        return Range(min(lows), max(highs), any(nans))

    def or_nan(self, condition: bool) -> "Range":
        return self._replace(may_be_nan=self.may_be_nan or condition)

    def mapped(self, function: Callable[[float], float]) -> "Range":
        """For a function that never falls, or never rises."""
        with np.errstate(all="ignore"):
            low, high = sorted((float(function(self.low)), float(function(self.high))))
        return Range(low, high, self.may_be_nan)

    def negated(self) -> "Range":
        return self._replace(low=-self.high, high=-self.low)

    def magnitude(self) -> "Range":
        return self._replace(low=max(self.low, -self.high, 0), high=self.peak)

    def plus(self, other: "Range") -> "Range":
        cancels = any(a.low == -math.inf and b.high == math.inf for a, b in _orders(self, other))
        if cancels:
            return ANYTHING
        nan = self.may_be_nan or other.may_be_nan
        return Range(self.low + other.low, self.high + other.high, nan)

    def times(self, other: "Range") -> "Range":
        corners = [product(a, b) for a in self[:2] for b in other[:2]]
        nan = any(
            a.may_be_nan or (a.has_zero and b.peak == math.inf) for a, b in _orders(self, other)
        )
        return Range(min(corners), max(corners), nan)

    def reciprocal(self) -> "Range":
        if self.has_zero:
            return ANYTHING._replace(may_be_nan=self.may_be_nan)
        return self.mapped(lambda x: 1 / x)

    def stored_as(self, element: Element) -> "Range":
        """Whether or not the runtime rounds it: many keep half precision in float32."""
        with np.errstate(all="ignore"):
            low, high = np.array(self[:2]).astype(element.dtype).astype(float).tolist()
        return self._replace(low=min(low, self.low), high=max(high, self.high))


ANYTHING = Range(-math.inf, math.inf, True)
ZERO = Range(0.0, 0.0)


def within(peak: float, may_be_nan: bool = False) -> Range:
    return Range(-peak, peak, may_be_nan)


def product(a: float, b: float) -> float:
    """Of two bounds, where 0 times infinity is 0: NaNs are accounted for apart."""
    return a * b if a and b else 0.0


def _orders(a: Range, b: Range) -> tuple[tuple[Range, Range], ...]:
    return (a, b), (b, a)
