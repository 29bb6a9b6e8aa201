"""The base classes of passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xrewrite import collector
from xrewrite.rewrites.engine.declarations import correct_declarations
from xrewrite.rewrites.engine.journal import JournalContext
from xrewrite.rewrites.engine.options import Options
from xrewrite.rewrites.engine.rules import Rule, RuleSet
from xrewrite.rewrites.engine.state import PassState


@dataclass(frozen=True)
class OnnxPass(Options, ModulePass):
    analyzes_first: ClassVar[bool] = False
    """For rules that can't take back a choice: learn first which dimensions may be 0."""

    @collector.paused()
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        state = PassState(op, self)
        if isinstance(ctx, JournalContext):
            state.journal, state.verdicts = ctx.journal, ctx.verdicts
        if self.analyzes_first:
            state.facts.converge(op)
        changes = state.journal.changes
        self.run(state)
        if state.journal.changes != changes:
            correct_declarations(op, state.facts)

    def run(self, state: PassState) -> None:
        """The shared options are those of `state`, which may be another pass's."""
        raise NotImplementedError


class RulePass(OnnxPass):
    """A pass that applies its `rules` until none fires."""

    rules: ClassVar[Sequence[Rule]] = ()

    def run(self, state: PassState) -> None:
        RuleSet(self.rules).run(state)
