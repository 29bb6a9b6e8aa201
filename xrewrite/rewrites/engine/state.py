"""What the passes at work on one module share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from xrewrite.analysis.facts import Facts
from xrewrite.rewrites.engine.caches import Caches
from xrewrite.rewrites.engine.journal import Journal
from xrewrite.rewrites.engine.options import Options
from xrewrite.rewrites.engine.target import Target
from xrewrite.targets import find_target, machines_for

if TYPE_CHECKING:
    from xrewrite.costmodel.comparing import CostModel


@dataclass
class OpsetDemand:
    """Rules may build ops of a newer opset than the model's, to which `-O` then raises it."""

    limit: int = 0
    needed: int = 0
    """By the rewrites that were kept."""


@dataclass
class PassState:
    """`-O` hands one on from pass to pass, so that nothing is worked out twice."""

    module: ModuleOp
    options: Options = field(default_factory=Options)
    journal: Journal = field(default_factory=Journal)
    verdicts: Mapping[str, bool] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    caches: Caches = field(default_factory=Caches)
    opsets: OpsetDemand = field(default_factory=OpsetDemand)
    never_slower: bool = False
    """Whether a rewrite must not lose at any assumed size, however much it gains at the others."""
    spares_quantizers: bool = False
    """Whether weights must stay fit to be quantized with one scale each."""
    is_mandatory: bool = False
    """Whether the model can't be written without these rules, so that nothing may refuse them."""
    has_doubts: bool = False
    """Whether a rule would have done more if axes of one name were known to be equal."""

    @cached_property
    def target(self) -> Target:
        return find_target(self.options)

    @cached_property
    def costs(self) -> "CostModel":
        from xrewrite.costmodel.comparing import CostModel  # most runs have no choice to make

        machines, sizes = machines_for(self.options), self.options.sizes
        return CostModel(self.module, self.facts, machines, sizes, self.never_slower)

    def mandatory(self) -> "PassState":
        return replace(self, is_mandatory=True)

    def supposing(self, facts: Facts) -> "PassState":
        return replace(self, facts=facts, caches=Caches())
