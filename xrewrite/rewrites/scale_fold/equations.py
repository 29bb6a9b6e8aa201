"""What one op asks of the factors on its operands and results.

A linear op's result is a sum of terms, each a product of operands. The result takes a factor
exactly when the factors of each term multiply to it. Moving a scale up, down, or from one operand
to another are all solutions of that one equation.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xrewrite.analysis import factors
from xrewrite.analysis.axes import Indexing, indexing_of
from xrewrite.analysis.factors import ONE, BlockedError, Factor, inverse, is_one, times
from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.families import Movement, Tensorial, Terms

Factors = Mapping[int, Factor]
"""By the index of an operand or a result. What is absent stays as it is."""


class Solution(NamedTuple):
    operands: Factors
    results: Factors


def terms_of(op: OnnxOp, facts: Facts) -> Terms:
    """The op's terms, without those that are absent or zero."""
    if isinstance(op, ops.CastOp):
        return ((0,),) if facts.element(op.x) is op.to else ()
    if not isinstance(op, Tensorial):
        return ()
    terms = op.linear_terms()
    if len(terms) == 1:
        return terms

    def is_needed(term: tuple[int, ...]) -> bool:
        addend = op.input(min(term))
        return addend is not None and (len(term) > 1 or facts.uniform(addend) != 0)

    return tuple(filter(is_needed, terms)) or terms[:1]


class Equation:
    def __init__(self, op: OnnxOp, facts: Facts, given: Factors) -> None:
        """`given` has the operands whose factors are decided."""
        self.op, self.facts, self.given = op, facts, given
        self.terms = terms_of(op, facts)
        if not self.terms or not set(given) <= {index for term in self.terms for index in term}:
            raise BlockedError("it needs the unscaled value" if given else "it is not linear")
        self.scaled_results = range(len(op.results) if isinstance(op, ops.SplitOp) else 1)

    @functools.cached_property
    def _indexing(self) -> Indexing:
        return indexing_of(self.op, self.facts)

    def solve_for(self, wanted: Factors) -> Iterator[Solution]:
        """The ways to give the results the factors in `wanted`."""
        if not set(wanted) <= set(self.scaled_results):
            raise BlockedError("that output is not linear")
        lifted = (self._lift(wanted.get(i, ONE), i, is_result=True) for i in self.scaled_results)
        total = functools.reduce(factors.merged, lifted)
        return (Solution(operands, wanted) for operands in self._operand_choices(total))

    def solve_onwards(self) -> Iterator[Solution]:
        """The ways to pass the given factors on to the results."""
        touched = (term for term in self.terms if any(index in self.given for index in term))
        for total in factors.completions(
            functools.reduce(factors.merged, map(self._product, touched))
        ):
            if total.ndim:
                total = total.reshape((1,) * (self._label_count - total.ndim) + total.shape)
            results = {i: self._project(total, i, is_result=True) for i in self.scaled_results}
            yield from (Solution(operands, results) for operands in self._operand_choices(total))

    def _operand_choices(self, total: Factor) -> Iterator[Factors]:
        if getattr(self.op, "positive_only", False) and (total < 0).any():
            raise BlockedError("it commutes only with a positive scale")
        choices = [list(self._term_choices(term, total)) for term in self.terms]
        for chosen in itertools.product(*choices):
            yield {**self.given, **{index: factor for part in chosen for index, factor in part}}

    def _term_choices(
        self, term: tuple[int, ...], total: Factor
    ) -> Iterator[list[tuple[int, Factor]]]:
        missing = times(total, inverse(self._product(term)))
        if is_one(missing):
            yield []
            return
        failure, found = BlockedError("its inputs would need different scales"), False
        free = [index for index in term if index not in self.given and self._may_take(index)]
        for index in sorted(free, key=lambda i: self.facts.tensor(self.op.operands[i]) is None):
            try:
                factor = self._project(self._power(missing, index), index)
            except BlockedError as error:
                failure = error
            else:
                found = True
                yield [(index, factor)]
        if not found:
            raise failure

    def _may_take(self, index: int) -> bool:
        return not self._is_divisor(index) or self.facts.tensor(self.op.operands[index]) is not None

    def _is_divisor(self, index: int) -> bool:
        return index == 1 and type(self.op) is ops.DivOp

    def _power(self, factor: Factor, index: int) -> Factor:
        return inverse(factor) if self._is_divisor(index) else factor

    def _product(self, term: tuple[int, ...]) -> Factor:
        known = (self._power(self._lift(self.given[i], i), i) for i in term if i in self.given)
        return functools.reduce(times, known, ONE)

    def _lift(self, factor: Factor, index: int, *, is_result: bool = False) -> Factor:
        if not factor.ndim and not isinstance(self.op, Movement):
            return factor
        value = (self.op.results if is_result else self.op.operands)[index]
        axes = (self._indexing.result if is_result else self._indexing.operand)(index)
        return factors.lift(factor, self.facts.shape(value), axes, self._label_count)

    def _project(self, lifted: Factor, index: int, *, is_result: bool = False) -> Factor:
        if not lifted.ndim:
            return lifted
        value = (self.op.results if is_result else self.op.operands)[index]
        axes = (self._indexing.result if is_result else self._indexing.operand)(index)
        return factors.project(lifted, self.facts.shape(value), axes)

    @functools.cached_property
    def _label_count(self) -> int:
        return self._indexing.label_count
