"""`-O`: all passes that pay, in a good order, until none changes anything."""

import dataclasses
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xrewrite import collector, extensions
from xrewrite.dialects.onnx.base import opset_of
from xrewrite.rewrites.attention.passes import AttentionFusePass
from xrewrite.rewrites.bias_fold import BiasFoldPass
from xrewrite.rewrites.concat_fuse import ConcatFusePass
from xrewrite.rewrites.idiom_fuse import IdiomFusePass
from xrewrite.rewrites.kernel_select import KernelSelectPass
from xrewrite.rewrites.opsets import RaiseOpsetPass, raise_opset
from xrewrite.rewrites.rules import RuleSet, sharing_facts
from xrewrite.rewrites.scale_fold import ScaleFoldPass
from xrewrite.rewrites.settings import Settings, SettingsContext, settings_of
from xrewrite.rewrites.simplify import SimplifyPass
from xrewrite.rewrites.slice_hoist import SliceHoistPass

_MAX_ROUNDS = 8


@dataclass(frozen=True)
class _ExtraRulesPass(ModulePass):
    name = "extensions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if rules := [*extensions.rules(), *(settings := settings_of(ctx)).rules]:
            RuleSet(rules).run(op, settings)


def _order(settings: Settings) -> list[ModulePass]:
    """First what removes work, and needs to see plain ops. Then what picks kernels."""
    return [
        *(SimplifyPass(), _ExtraRulesPass(), ScaleFoldPass()),
        *(SliceHoistPass(), BiasFoldPass(), ConcatFusePass(), IdiomFusePass()),
        *(AttentionFusePass(only_if_faster=not settings.fused_kernels), KernelSelectPass()),
    ]


@dataclass(frozen=True)
class OptimizePass(ModulePass):
    """Run every pass that pays, to a fixed point."""

    name = "optimize"

    @collector.paused()
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        extensions.installed()  # they may know the shapes of more ops
        settings = dataclasses.replace(settings_of(ctx), never_slower=True)
        may_raise = settings.runtime == "onnxruntime" and not settings.keep
        may_raise &= RaiseOpsetPass.name not in settings.skip
        # One set of facts for all: a rewrite may remove the op that proved a dimension positive.
        with sharing_facts(settings, op, settled=True, may_raise_opset=may_raise) as shared:
            _run_to_fixed_point(op, shared)


def _run_to_fixed_point(module: ModuleOp, settings: Settings) -> None:
    context, journal, workings = (
        SettingsContext(settings=settings),
        settings.journal,
        settings.workings,
    )
    assert workings is not None
    passes = [step for step in _order(settings) if step.name not in settings.skip]
    seen = dict.fromkeys(passes, -1)
    for step in passes * _MAX_ROUNDS:
        if seen[step] != journal.changes:
            step.apply(context, module)
            seen[step] = journal.changes
            if workings.opset_needed > opset_of(module):
                raise_opset(module, workings.opset_needed, settings)
