"""`--kernel-select`: the same arithmetic, in the forms that the runtime runs faster."""

from dataclasses import dataclass

from xrewrite.rewrites.kernel_select import convolutions, layouts, norms, products
from xrewrite.rewrites.rules import RulePass


@dataclass(frozen=True)
class KernelSelectPass(RulePass):
    """Respell ops as others that the cost model finds cheaper, and cancel changes of layout."""

    name = "kernel-select"
    rules = (*convolutions.RULES, *products.RULES, *layouts.RULES, *norms.RULES)
