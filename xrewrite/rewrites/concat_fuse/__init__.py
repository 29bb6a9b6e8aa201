"""`--concat-fuse`: remove the inputs of concats, and fuse what pointwise work is left."""

from dataclasses import dataclass

from xrewrite.rewrites.concat_fuse import batching, fusion, lookups, pieces, products
from xrewrite.rewrites.concat_fuse.fusion import Policy
from xrewrite.rewrites.engine.passes import OnnxPass
from xrewrite.rewrites.engine.rules import RuleSet
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.engine.ties import run_with_ties
from xrewrite.rewrites.simplify import no_ops, slices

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
class ConcatFusePass(OnnxPass):
    """Replace many small kernels around a concat by a few large ones."""

    name = "concat-fuse"
    analyzes_first = True
    rules = (*RULES.rules, *LAST_RULES.rules, fusion.fusing("cost"))

    policy: Policy = "cost"
    """When to form an `xrw.fused_concat`."""

    def run(self, state: PassState) -> None:
        run_with_ties(RULES, state)
        LAST_RULES.run(state)
        if state.target.is_compiled or self.policy != "cost":
            RuleSet([fusion.fusing(self.policy)]).run(state)
