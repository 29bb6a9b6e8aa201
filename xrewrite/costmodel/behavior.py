"""What a runtime does with a graph by itself, as far as time goes. Each target states its own."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from xrewrite.costmodel.work import Kind


class Behavior(NamedTuple):
    """The defaults are of a runtime that runs each node as one kernel."""

    simplifies: bool = False
    """Whether it folds constants, drops no-ops, and puts a scalar factor into a product."""
    idioms: Collection[str] = ()
    """The spelled-out norms and activations that it runs as one kernel."""
    epilogues: Mapping[str, Collection[str]] = {}
    """By op: the ops after it that its kernel does in passing."""
    channel_block: int = 0
    """How many channels its 2-D convolutions keep side by side, if they have such a layout."""
    strided_views: bool = False
    """Whether a Concat of nothing but slices reads them in place, so that they run no kernels."""
    parallel_shares: Mapping[Kind, float] = {}
    """The share of a kernel's time that threads divide, where that is less than usual."""
    channels_per_task: int = 0
    """If set, a thread takes a whole row of pixels of a 2-D convolution, for this many channels."""

    def combined_with(self, other: "Behavior") -> "Behavior":
        return self._make(mine or theirs for mine, theirs in zip(self, other))
