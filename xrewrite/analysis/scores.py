"""What the ranges of an attention's scores prove about its masks and its NaN guard."""

import math

from xdsl.ir import SSAValue

from xrewrite.analysis.attention import Attention, Term
from xrewrite.analysis.ranges import Ranges

_NO_WEIGHT = 1000.0
"""A score that is this far below another gets a weight of exactly 0, even in float64."""


def _peak(term: Term, ranges: Ranges) -> float:
    """Of the scores that a Where masks, at the scale at which they reach the Softmax."""
    return ranges[term.scores].peak * abs(term.factor)


def _is_absorbed(peak: float, addend: float, like: SSAValue, ranges: Ranges) -> bool:
    """Whether adding any number up to `peak` leaves `addend` as it is."""
    return peak < abs(addend) * float(ranges.known.element(like).limits.eps) / 8


def fill_hides(term: Term, ranges: Ranges) -> bool:
    """Whether a score that is set to the term's fill gets no weight beside any other."""
    assert term.fill is not None
    if term.fill <= float(ranges.known.element(term.scores).limits.min):
        return True
    return term.fill + _NO_WEIGHT < -_peak(term, ranges)


def may_be_added(term: Term, fill: float, ranges: Ranges) -> bool:
    """Whether adding `fill` to a score gives `fill`. A Where hides a NaN, and an Add doesn't."""
    is_number = not ranges[term.scores].may_be_nan
    return is_number and _is_absorbed(_peak(term, ranges), fill, term.scores, ranges)


def guard_never_fires(found: Attention, ranges: Ranges) -> bool:
    return ranges[found.softmax.x].is_finite


def guard_is_for_masks(found: Attention, ranges: Ranges) -> bool:
    """Whether the only weights that can be NaN are those of a row that masks hide entirely."""
    masked, product = ranges[found.softmax.x], ranges[found.scores.output]
    if masked.may_be_nan or masked.high == math.inf or not product.is_finite:
        return False
    lowest = float(ranges.known.element(found.scores.output).limits.min)
    peak = product.peak * max(abs(found.scale), 1)
    return _is_absorbed(peak, lowest, found.scores.output, ranges)  # or their sum overflows
