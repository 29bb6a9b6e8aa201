"""`--concat-fuse`: remove the inputs of concats, and fuse what pointwise work is left."""

import dataclasses
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xrewrite.rewrites.concat_fuse import batching, fusion, lookups, pieces, products
from xrewrite.rewrites.concat_fuse.fusion import Policy
from xrewrite.rewrites.rules import RuleSet, sharing_facts
from xrewrite.rewrites.settings import settings_of
from xrewrite.rewrites.simplify import no_ops, slices
from xrewrite.rewrites.ties import run_with_ties

RULES = RuleSet(
    [
        *(no_ops.single_input, slices.concat_inputs),
        *pieces.RULES,
        *lookups.RULES,
        *batching.RULES,
    ]
)
LAST_RULES = RuleSet(products.RULES)
"""These take a concat away from its product, so they wait until the others are done."""


@dataclass(frozen=True)
class ConcatFusePass(ModulePass):
    """Replace many small kernels around a concat by a few large ones."""

    name = "concat-fuse"
    rules = (*RULES.rules, *LAST_RULES.rules, fusion.fusing("cost"))

    policy: Policy = "cost"
    """When to form an `xrw.fused_concat`."""
    fused_kernels: bool | None = None
    """Whether a consumer generates one kernel for it. By default, unless the output is ONNX."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        settings = settings_of(ctx)
        if self.fused_kernels is not None:
            settings = dataclasses.replace(settings, fused_kernels=self.fused_kernels)
        with sharing_facts(settings, op, settled=True) as shared:
            run_with_ties(RULES, op, shared)
            LAST_RULES.run(op, shared)
            if settings.fused_kernels or self.policy != "cost":
                RuleSet([fusion.fusing(self.policy)]).run(op, shared)
