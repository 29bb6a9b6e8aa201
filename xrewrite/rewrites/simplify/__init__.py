"""`--simplify`: small rules that each leave a graph smaller, and never slower."""

from dataclasses import dataclass

from xrewrite.rewrites.rules import RulePass, RuleSet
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

CANONICALIZATION = RuleSet(
    rule for rule in RULES.rules if rule not in (*duplicates.RULES, *shape_values.ORDERED_RULES)
)
"""Without the rules that remember earlier ops: xDSL visits in any order, and has `cse`."""


@dataclass(frozen=True)
class SimplifyPass(RulePass):
    """Fold constants, and remove shape arithmetic, duplicates and no-ops."""

    name = "simplify"
    rules = RULES.rules
