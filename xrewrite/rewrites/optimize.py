"""`-O`: all passes that pay, in a good order, until none changes anything."""

from dataclasses import dataclass

from xrewrite import entry_points
from xrewrite.dialects.onnx.base import opset_of
from xrewrite.rewrites.attention.passes import AttentionFusePass
from xrewrite.rewrites.bias_fold import BiasFoldPass
from xrewrite.rewrites.concat_fuse import ConcatFusePass
from xrewrite.rewrites.engine.passes import OnnxPass
from xrewrite.rewrites.engine.rules import Rule, RuleSet
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.idiom_fuse import IdiomFusePass
from xrewrite.rewrites.kernel_select import KernelSelectPass
from xrewrite.rewrites.opsets import RaiseOpsetPass, raise_opset
from xrewrite.rewrites.scale_fold import ScaleFoldPass
from xrewrite.rewrites.simplify import SimplifyPass
from xrewrite.rewrites.slice_hoist import SliceHoistPass

_MAX_ROUNDS = 8


@dataclass(frozen=True)
class _ExtraRulesPass(OnnxPass):
    name = "extensions"

    extra_rules: tuple[Rule, ...]

    def run(self, state: PassState) -> None:
        if rules := [*entry_points.rules(), *self.extra_rules]:
            RuleSet(rules).run(state)


@dataclass(frozen=True, kw_only=True)
class OptimizePass(OnnxPass):
    """Run every pass that pays, to a fixed point."""

    name = "optimize"
    # All share one set of facts: a rewrite may remove the op that proved a dimension positive.
    analyzes_first = True

    opset: int | None = None
    """The opset of the result. By default the model's own, unless the target wants a newer op."""
    extra_rules: tuple[Rule, ...] = ()

    def run(self, state: PassState) -> None:
        state.never_slower, state.spares_quantizers = True, state.target.may_be_quantized
        if self.opset is not None:
            raise_opset(self.opset, state)
        elif not self.keep and RaiseOpsetPass.name not in self.skip:  # raising respells any node
            state.opsets.limit = state.target.raises_opset_to
        _run_to_fixed_point(
            [step for step in self._order(state) if step.name not in self.skip], state
        )

    def _order(self, state: PassState) -> list[OnnxPass]:
        """First what removes work, and needs to see plain ops. Then what picks kernels."""
        return [
            *(SimplifyPass(), _ExtraRulesPass(self.extra_rules), ScaleFoldPass()),
            *(SliceHoistPass(), BiasFoldPass(), ConcatFusePass(), IdiomFusePass()),
            *(AttentionFusePass(only_if_faster=not state.target.is_compiled), KernelSelectPass()),
        ]


def _run_to_fixed_point(passes: list[OnnxPass], state: PassState) -> None:
    journal = state.journal
    seen = dict.fromkeys((step.name for step in passes), -1)
    for step in passes * _MAX_ROUNDS:
        if seen[step.name] != journal.changes:
            step.run(state)
            seen[step.name] = journal.changes
            if state.opsets.needed > opset_of(state.module):
                raise_opset(state.opsets.needed, state)
    if any(changes != journal.changes for changes in seen.values()):
        journal.warnings.append(
            f"-O stopped after {_MAX_ROUNDS} rounds, with rules still firing; run it again for more"
        )
