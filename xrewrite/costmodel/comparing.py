"""The one question that passes ask of the cost model: is this cheaper than that?"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xrewrite.analysis.dims import Dim
from xrewrite.analysis.facts import Facts
from xrewrite.costmodel.counting import work_of
from xrewrite.costmodel.hardware import Hardware
from xrewrite.costmodel.predictor import predict
from xrewrite.costmodel.runtime_fusion import strided_views
from xrewrite.costmodel.sizes import Assumption, Sizes
from xrewrite.costmodel.work import Work, evaluated

Kernels = Iterable[Operation | Work[Dim]]

_ASSUMPTIONS = (Assumption(1, 128), Assumption(16, 32), Assumption(256, 128))
"""A model stays dynamic, so a choice has to serve all the sizes that the user hasn't named."""

_MARGIN = 0.98
"""A smaller gain is within the model's error, and not worth a change."""


class Comparison(NamedTuple):
    ratio: float
    """New time over old, as a geometric mean over the assumed sizes."""
    seconds: float
    """The time saved at the first of them."""

    @property
    def is_cheaper(self) -> bool:
        return self.ratio < _MARGIN

    def __str__(self) -> str:
        speed = f", {1 / self.ratio:.3g}x as fast over all sizes" if self.ratio else ""
        return f"predicted {-self.seconds * 1e6:+,.1f} us{speed}"


class CostModel:
    def __init__(
        self, module: ModuleOp, facts: Facts, hardware: Hardware, given: Mapping[str, int]
    ) -> None:
        self.facts, self.hardware = facts, hardware
        self._sizes = [Sizes(module, facts, given, assumption) for assumption in _ASSUMPTIONS]

    def compare(self, old: Kernels, new: Kernels) -> Comparison | None:
        """None if either side has an op that can't be costed."""
        before, after = self._seconds(old), self._seconds(new)
        if before is None or after is None:
            return None
        ratios = [b / a if a else math.inf if b else 1.0 for a, b in zip(before, after)]
        ratio = math.inf if math.inf in ratios else math.prod(ratios) ** (1 / len(ratios))
        return Comparison(ratio, before[0] - after[0])

    def _seconds(self, kernels: Kernels) -> list[float] | None:
        totals = [0.0] * len(self._sizes)
        kernels, views = list(kernels), set[object]()
        for kernel in kernels if self.hardware.strided_views else ():
            views.update(strided_views(kernel) if isinstance(kernel, Operation) else ())
        for kernel in (kernel for kernel in kernels if kernel not in views):
            work = kernel if isinstance(kernel, Work) else work_of(kernel, self.facts)
            if work is None:
                return None
            for index, sizes in enumerate(self._sizes):
                totals[index] += predict(evaluated(work, sizes), self.hardware).seconds
        return totals
