"""`--kernel-select`: the same arithmetic, in the forms that the runtime runs faster."""

from dataclasses import dataclass

from xrewrite.rewrites.engine.passes import RulePass
from xrewrite.rewrites.engine.rules import RuleSet
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.kernel_select import convolutions, layouts


@dataclass(frozen=True)
class KernelSelectPass(RulePass):
    """Respell ops as others that the cost model finds cheaper, and cancel changes of layout."""

    name = "kernel-select"
    rules = (*convolutions.RULES, *layouts.RULES)

    def run(self, state: PassState) -> None:
        RuleSet([*state.target.rules(), *self.rules]).run(state)
