"""The one question that passes ask of the cost model: is this cheaper than that?"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xrewrite.analysis.dims import Dim
from xrewrite.analysis.facts import Facts
from xrewrite.costmodel.counting import weight_bytes, work_of
from xrewrite.costmodel.hardware import Hardware
from xrewrite.costmodel.predictor import predict
from xrewrite.costmodel.runtime_fusion import reordering_of, strided_views
from xrewrite.costmodel.sizes import Assumption, Sizes
from xrewrite.costmodel.work import Kind, Work, evaluated
from xrewrite.dialects.onnx.graphs import is_node
from xrewrite.dialects.onnx.ops import GatherOp
from xrewrite.dialects.onnx.structure import ConstantOp, IfOp

Kernels = Iterable[Operation | Work[Dim]]

_ASSUMPTIONS = (Assumption(1, 16, decodes=True), Assumption(16, 32), Assumption(256, 128))
"""A model stays dynamic, so a choice has to serve all the sizes that the user hasn't named."""

_MARGIN = 0.98
"""A smaller gain is within the model's error, and not worth a change."""

_LOSS = 1.05
_CLOSE = 1.3
_VIEWS_PER_IF = 16
"""Entering a subgraph takes as long as this many kernels that do nothing."""


class Comparison(NamedTuple):
    ratio: float
    """New time over old, as a geometric mean over the assumed sizes."""
    seconds: float
    """The time saved at the first of them."""
    is_vetoed: bool = False
    """Whether one of the sizes loses, where none may."""

    @property
    def is_cheaper(self) -> bool:
        return self.ratio < _MARGIN and not self.is_vetoed

    @property
    def is_close(self) -> bool:
        """Whether a measurement might well say otherwise."""
        return 1 / _CLOSE < self.ratio < _CLOSE

    def __str__(self) -> str:
        speed = f", {1 / self.ratio:.3g}x as fast over all sizes" if self.ratio else ""
        veto = ", but slower at one" if self.is_vetoed and self.ratio < _MARGIN else ""
        return f"predicted {-self.seconds * 1e6:+,.1f} us{speed}{veto}"


def has_cold_weights(module: ModuleOp, hardware: Hardware) -> bool:
    """Whether a run reads more weights than the cache holds. Lookups read little of theirs."""
    weights = (
        op.tensor.nbytes
        for op in module.walk()
        if type(op) is ConstantOp and op.tensor
        if any(type(use.operation) is not GatherOp for use in op.output.uses)
    )
    return sum(weights) > hardware.cache_bytes


def _run_by(kernel: Operation | Work[Dim]) -> Kernels:
    """An If that a rule builds has its usual case first."""
    if not isinstance(kernel, IfOp):
        return [kernel]
    return [
        *[Work[Dim](Kind.VIEW, "bool", 0, 0)] * _VIEWS_PER_IF,
        *filter(is_node, kernel.regions[0].ops),
    ]


class CostModel:
    def __init__(
        self,
        module: ModuleOp,
        facts: Facts,
        hardware: Hardware,
        given: Mapping[str, int],
        never_slower: bool = False,
    ) -> None:
        self.facts, self.hardware, self.never_slower = facts, hardware, never_slower
        self._is_cold = has_cold_weights(module, hardware)
        self._sizes = [Sizes(module, facts, given, assumption) for assumption in _ASSUMPTIONS]

    def compare(self, old: Kernels, new: Kernels) -> Comparison | None:
        """None if either side has an op that can't be costed."""
        before, after = self._seconds(old), self._seconds(new)
        if before is None or after is None:
            return None
        ratios = [b / a if a else math.inf if b else 1.0 for a, b in zip(before, after)]
        ratio = math.inf if math.inf in ratios else math.prod(ratios) ** (1 / len(ratios))
        return Comparison(ratio, before[0] - after[0], self.never_slower and max(ratios) > _LOSS)

    def _seconds(self, kernels: Kernels) -> list[float] | None:
        """At each of the assumed sizes."""
        totals = [0.0] * len(self._sizes)
        kernels, views = list(kernels), set[object]()
        for kernel in kernels if self.hardware.strided_views else ():
            views.update(strided_views(kernel) if isinstance(kernel, Operation) else ())
        for kernel in (k for each in kernels if each not in views for k in _run_by(each)):
            work = kernel if isinstance(kernel, Work) else self._work(kernel)
            if work is None:
                return None
            for index, sizes in enumerate(self._sizes):
                totals[index] += predict(evaluated(work, sizes), self.hardware).seconds
        return totals

    def _work(self, op: Operation) -> Work[Dim] | None:
        reordering = reordering_of(op, self.facts) if self.hardware.runtime_fuses else None
        work = reordering or work_of(op, self.facts)
        if work is not None and self._is_cold:
            return work._replace(cold_bytes=weight_bytes(op, work, self.facts))
        return work
