"""`-O`: all passes that pay, in a good order, until none changes anything."""

import dataclasses
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xrewrite import collector, extensions
from xrewrite.analysis.idioms import idiom_at
from xrewrite.dialects.onnx.base import KNOWN_OPSETS, OnnxOp, opset_of
from xrewrite.dialects.onnx.elements import FLOAT, FLOAT16
from xrewrite.dialects.onnx.graphs import all_ops
from xrewrite.rewrites.attention.passes import AttentionFusePass
from xrewrite.rewrites.bias_fold import BiasFoldPass
from xrewrite.rewrites.concat_fuse import ConcatFusePass
from xrewrite.rewrites.idiom_fuse import IdiomFusePass
from xrewrite.rewrites.kernel_select import KernelSelectPass
from xrewrite.rewrites.opsets import raise_opset, why_not_raise
from xrewrite.rewrites.rules import RuleSet, editor_for
from xrewrite.rewrites.scale_fold import ScaleFoldPass
from xrewrite.rewrites.settings import Settings, SettingsContext, Workings, settings_of
from xrewrite.rewrites.simplify import SimplifyPass
from xrewrite.rewrites.slice_hoist import SliceHoistPass

_FUSED_OPSET = 23
"""The first with Attention, RMSNormalization and RotaryEmbedding."""
_LACKED_FROM_22 = (
    *("Bernoulli", "Dropout", "GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)
"""Ops that onnxruntime has no kernel for in their version of opset 22, or not for each type."""
_ONLY_FOR_FLOATS = (
    *("Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Selu"),
    *("Softplus", "Softsign", "ThresholdedRelu"),
)
"""For other types it may run the op's definition as a function, which exists in few opsets."""
_MAX_ROUNDS = 8


@dataclass(frozen=True)
class _NewerOpsPass(ModulePass):
    """For onnxruntime, raise the opset of a model that has use for the newer ops."""

    name = "raise-opset"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        settings = settings_of(ctx)
        facts = editor_for(op, settings).facts
        if settings.runtime != "onnxruntime" or settings.keep:
            return
        nodes = [inner for inner in all_ops(op) if isinstance(inner, OnnxOp)]
        op_types = {node.op_type for node in nodes}
        opset = _FUSED_OPSET if op_types.isdisjoint(_LACKED_FROM_22) else 21
        activations = (node for node in nodes if node.op_type in _ONLY_FOR_FLOATS)
        if any(facts.element(node.output) not in (FLOAT, FLOAT16) for node in activations):
            return
        if opset_of(op) not in range(KNOWN_OPSETS.start, opset):
            return
        has_use = "Softmax" in op_types or any(idiom_at(node, facts) for node in nodes)
        if has_use and not why_not_raise(op, opset, facts):
            raise_opset(op, opset, settings)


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
        *(SliceHoistPass(), BiasFoldPass(), ConcatFusePass()),
        *(_NewerOpsPass(), IdiomFusePass()),
        *(AttentionFusePass(only_if_faster=not settings.fused_kernels), KernelSelectPass()),
    ]


@dataclass(frozen=True)
class OptimizePass(ModulePass):
    """Run every pass that pays, to a fixed point."""

    name = "optimize"

    @collector.paused()
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # One set of facts for all: a rewrite may remove the op that proved a dimension positive.
        settings = dataclasses.replace(
            settings_of(ctx), never_slower=True, workings=(workings := Workings())
        )
        context, journal = SettingsContext(settings=settings), settings.journal
        extensions.installed()  # they may know the shapes of more ops
        workings.facts.settle(op)
        passes = [step for step in _order(settings) if step.name not in settings.skip]
        seen = dict.fromkeys(passes, -1)
        for step in passes * _MAX_ROUNDS:
            if seen[step] != journal.changes:
                step.apply(context, op)
                seen[step] = journal.changes
