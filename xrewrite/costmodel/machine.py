"""Where a model will run: the hardware, the runtime on it, and how many threads that has."""

import math
from typing import NamedTuple

from xrewrite.costmodel.behavior import Behavior
from xrewrite.costmodel.hardware import Hardware
from xrewrite.costmodel.predictor import Prediction, predict
from xrewrite.costmodel.work import Kind, Work

_USUAL_PARALLEL_SHARE = 0.93
_FORK_SECONDS = 3e-6
"""Handing out the pieces of a kernel, and waiting for the last."""


class Machine(NamedTuple):
    hardware: Hardware
    behavior: Behavior = Behavior()
    threads: int = 1

    def predict(self, work: Work[int]) -> Prediction:
        timed = predict(work, self.hardware)
        if self.threads == self.hardware.threads or self.hardware.device != "cpu":
            return timed
        alone = timed.seconds / self._share_left(work, self.hardware.threads)
        shared = alone * self._share_left(work, self.threads) + _FORK_SECONDS
        return timed._replace(seconds=min(alone, shared))

    def _share_left(self, work: Work[int], threads: int) -> float:
        """Of the time on one thread, by Amdahl's law."""
        kind, behavior = work.kind, self.behavior
        share = (
            0 if kind is Kind.VIEW else behavior.parallel_shares.get(kind, _USUAL_PARALLEL_SHARE)
        )
        tasks = threads
        if behavior.channels_per_task and work.strips and work.product:
            groups, _, channels, _ = work.product
            tasks = max(work.strips * math.ceil(groups * channels / behavior.channels_per_task), 1)
        return 1 - share + share * math.ceil(tasks / threads) / tasks
