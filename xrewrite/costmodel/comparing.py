"""The one question that passes ask of the cost model: is this cheaper than that?"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xrewrite.analysis.dims import Dim
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.idioms import Idiom
from xrewrite.costmodel.bindings import Assumption, Bindings
from xrewrite.costmodel.counting import weight_bytes, work_of
from xrewrite.costmodel.hardware import Hardware
from xrewrite.costmodel.machine import Machine
from xrewrite.costmodel.runtime_fusion import reordering_of, strided_views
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
    loses_elsewhere: bool = False
    """Whether it is slower in another of the runtimes that may get the model."""

    @property
    def is_cheaper(self) -> bool:
        return self.ratio < _MARGIN and not self.is_vetoed and not self.loses_elsewhere

    @property
    def is_close(self) -> bool:
        """Whether a measurement might well say otherwise."""
        return 1 / _CLOSE < self.ratio < _CLOSE and not self.loses_elsewhere

    def __str__(self) -> str:
        speed = f", {1 / self.ratio:.3g}x as fast over all sizes" if self.ratio else ""
        veto = ", but slower at one" if self.is_vetoed and self.ratio < _MARGIN else ""
        if self.loses_elsewhere and self.ratio < _MARGIN:
            veto = ", but slower in another runtime"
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
        machines: Sequence[Machine],
        given: Mapping[str, int],
        never_slower: bool = False,
    ) -> None:
        """A rewrite must gain on the first of the `machines`, and lose on none."""
        self.facts, self.machines, self.never_slower = facts, machines, never_slower
        self.hardware = machines[0].hardware
        self.channel_block = machines[0].behavior.channel_block
        self._is_cold = has_cold_weights(module, self.hardware)
        self._sizes = [Bindings(module, facts, given, assumption) for assumption in _ASSUMPTIONS]

    def is_fused_anywhere(self, idiom: Idiom) -> bool:
        return any(idiom.name in machine.behavior.idioms for machine in self.machines)

    def compare(self, old: Kernels, new: Kernels) -> Comparison | None:
        """None if either side has an op that can't be costed."""
        old, new = list(old), list(new)
        comparison = self.compare_on(self.machines[0], old, new)
        if comparison is None or comparison.ratio >= _CLOSE:
            return comparison
        others = (self.compare_on(machine, old, new) for machine in self.machines[1:])
        loses = any(not other or other.ratio > 1 / _MARGIN for other in others)
        return comparison._replace(loses_elsewhere=loses)

    def compare_on(self, machine: Machine, old: Kernels, new: Kernels) -> Comparison | None:
        before, after = self._seconds(old, machine), self._seconds(new, machine)
        if before is None or after is None:
            return None
        ratios = [b / a if a else math.inf if b else 1.0 for a, b in zip(before, after)]
        ratio = math.inf if math.inf in ratios else math.prod(ratios) ** (1 / len(ratios))
        return Comparison(ratio, before[0] - after[0], self.never_slower and max(ratios) > _LOSS)

    def _seconds(self, kernels: Kernels, machine: Machine) -> list[float] | None:
        """At each of the assumed sizes."""
        totals = [0.0] * len(self._sizes)
        kernels, views = list(kernels), set[object]()
        for kernel in kernels if machine.behavior.strided_views else ():
            views.update(strided_views(kernel) if isinstance(kernel, Operation) else ())
        for kernel in (k for each in kernels if each not in views for k in _run_by(each)):
            work = kernel if isinstance(kernel, Work) else self._work(kernel, machine)
            if work is None:
                return None
            for index, sizes in enumerate(self._sizes):
                totals[index] += machine.predict(evaluated(work, sizes)).seconds
        return totals

    def _work(self, op: Operation, machine: Machine) -> Work[Dim] | None:
        reordering = reordering_of(op, self.facts) if machine.behavior.channel_block else None
        work = reordering or work_of(op, self.facts)
        if work is not None and self._is_cold:
            return work._replace(cold_bytes=weight_bytes(op, work, self.facts))
        return work
