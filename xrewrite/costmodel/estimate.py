"""What a model or a trace costs, kernel by kernel."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xrewrite.costmodel.hardware import Hardware
from xrewrite.costmodel.machine import Machine
from xrewrite.costmodel.work import Work


class Cost(NamedTuple):
    name: str
    op: str
    flops: int
    matrix_flops: int
    bytes: int
    seconds: float
    bound: str
    """`compute`, `memory` or `launch`; or `fused`, where the runtime runs no kernel for it."""
    measured_seconds: float | None = None
    calls: int = 1
    dtype: str | None = None

    @staticmethod
    def of(name: str, op: str, work: Work[int], machine: Machine) -> "Cost":
        counts = work.flops, work.matrix_flops, work.bytes
        return Cost(name, op, *counts, *machine.predict(work), dtype=work.dtype)


class Unknown(NamedTuple):
    name: str
    op: str
    reason: str


class Spread(NamedTuple):
    """The median of some samples, between their first and third quartiles."""

    low: float
    median: float
    high: float

    @staticmethod
    def of(samples: Sequence[float]) -> "Spread":
        import statistics

        return Spread(*statistics.quantiles(samples, n=4))


def summed(name: str, costs: Sequence[Cost]) -> Cost:
    """Its bound is the one under which most of the time is spent."""
    by_bound = defaultdict[str, float](float)
    for cost in costs:
        by_bound[cost.bound] += cost.seconds
    measured = [cost.measured_seconds for cost in costs if cost.measured_seconds is not None]
    return Cost(
        name,
        name,
        sum(cost.flops for cost in costs),
        sum(cost.matrix_flops for cost in costs),
        sum(cost.bytes for cost in costs),
        sum(by_bound.values()),
        max(by_bound, key=by_bound.__getitem__, default="launch"),
        sum(measured) if measured else None,
        sum(cost.calls for cost in costs),
    )


@dataclass
class Estimate:
    source: str
    hardware: Hardware
    ops: list[Cost] = field(default_factory=list)
    unknown: list[Unknown] = field(default_factory=list)
    """What is left out of every sum."""
    sizes: dict[str, int] = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)
    """The names in `sizes` that the user didn't give."""
    figures: dict[str, float] = field(default_factory=dict)
    """More totals, such as `parameters`. Names end in their unit."""
    formulas: dict[str, str] = field(default_factory=dict)
    """Totals as expressions in the symbolic dimensions."""
    threads: int = 1

    measured: Spread | None = None
    """Seconds for a run of the whole model."""
    speedup: Spread | None = None
    """Over the model that it was timed in turns with."""

    @property
    def total(self) -> Cost:
        return summed("total", self.ops)

    def by_op(self) -> list[Cost]:
        groups = defaultdict[str, list[Cost]](list)
        for cost in self.ops:
            groups[cost.op].append(cost)
        return costliest([summed(op, costs) for op, costs in groups.items()])


def costliest(costs: Sequence[Cost]) -> list[Cost]:
    return sorted(costs, key=lambda cost: -(cost.measured_seconds or cost.seconds))
