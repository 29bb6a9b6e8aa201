"""`--simplify`: small rules that each leave a graph smaller, and never slower."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from xrewrite.rewrites.rules import RulePass, RuleSet, sharing_facts
from xrewrite.rewrites.settings import settings_of
from xrewrite.rewrites.simplify import (
    affine,
    constants,
    duplicates,
    layout,
    no_ops,
    pointwise,
    shape_values,
    slices,
)
from xrewrite.rewrites.ties import tie_axes, tie_where_it_pays

RULES = RuleSet(
    [
        *constants.RULES,
        *no_ops.RULES,
        *duplicates.RULES,
        *shape_values.RULES,
        *shape_values.ORDERED_RULES,
        *layout.RULES,
        *slices.RULES,
        *pointwise.RULES,
        *affine.RULES,
    ]
)

CANONICALIZATION = RuleSet(
    rule for rule in RULES.rules if rule not in (*duplicates.RULES, *shape_values.ORDERED_RULES)
)
"""Without the rules that remember earlier ops: xDSL visits in any order, and has `cse`."""


@dataclass(frozen=True)
class SimplifyPass(RulePass):
    """Fold constants, and remove shape arithmetic, duplicates and no-ops."""

    name = "simplify"
    rules = (tie_axes, *RULES.rules)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with sharing_facts(settings_of(ctx), op) as settings:
            tie_where_it_pays(op, settings)
            RULES.run(op, settings)
