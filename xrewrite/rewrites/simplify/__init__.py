"""`--simplify`: small rules that each leave a graph smaller, and never slower."""

from dataclasses import dataclass

from xrewrite.rewrites.engine.passes import RulePass
from xrewrite.rewrites.engine.rules import RuleSet
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.engine.ties import tie_axes, tie_where_it_pays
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

_ORDERED = (*duplicates.RULES, *shape_values.ORDERED_RULES)
CANONICALIZATION = RuleSet(rule for rule in RULES.rules if rule not in _ORDERED)
"""Without the rules that remember earlier ops: xDSL visits in any order, and has `cse`."""


@dataclass(frozen=True)
class SimplifyPass(RulePass):
    """Fold constants, and remove shape arithmetic, duplicates and no-ops."""

    name = "simplify"
    rules = (tie_axes, *RULES.rules)

    def run(self, state: PassState) -> None:
        tie_where_it_pays(state)
        RULES.run(state)
