"""Named rules, and the driver that applies a set of them until nothing changes."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.ir import SSAValue
from xdsl.utils.exceptions import PassFailedException

from xrewrite.analysis.uses import needs_exact_type
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.graphs import all_ops
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.guards import RefusedError
from xrewrite.rewrites.engine.state import PassState

if TYPE_CHECKING:
    from xrewrite.costmodel.comparing import Comparison

_MAX_REWRITES_PER_OP = 100


class Declined(NamedTuple):
    """The pattern matched, but a guard failed."""

    reason: str
    comparison: "Comparison | None" = None


class Done(NamedTuple):
    """The rule has changed the graph itself."""

    detail: str = ""
    comparison: "Comparison | None" = None
    is_final: bool = False
    """Whether the result is in the target's final form, which quantizers don't cope with."""


Outcome = SSAValue | list[SSAValue | None] | Declined | Done | None
"""What replaces the op's results, or why nothing does. None if the pattern didn't match."""


@dataclass(frozen=True)
class Rule:
    """A rule that declines or gives up leaves the graph as it was."""

    name: str
    roots: tuple[type | str, ...]
    function: Callable[[Any, Editor], Outcome]
    rounds: bool = False
    """Whether floats may come out rounded otherwise, which no step such as a Floor must see."""

    @property
    def equation(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").partition("\n\n")[0].split())

    def apply(self, op: OnnxOp, editor: Editor) -> bool:
        editor.begin(self.name, rounds=self.rounds)
        journal = editor.state.journal
        try:
            if isinstance(outcome := self._rewrite(op, editor), Done):
                editor.check()
                journal.applied(self.name, op, outcome.detail, outcome.comparison)
                journal.has_final_form |= outcome.is_final and not editor.target.may_be_quantized
                editor.commit()
                return True
        except RefusedError as error:
            outcome = Declined(str(error))
        except UndecidedError:
            outcome = None
        except BaseException:
            editor.roll_back()
            raise
        editor.roll_back()
        if outcome is not None:
            journal.declined(self.name, op, *outcome)
        return False

    def _rewrite(self, op: OnnxOp, editor: Editor) -> Done | Declined | None:
        outcome = self.function(op, editor)
        if outcome is None or isinstance(outcome, Done | Declined):
            return outcome
        values = outcome if isinstance(outcome, list) else [outcome]
        if not editor.built and any(_would_need_cast(*pair) for pair in zip(op.results, values)):
            return None
        editor.replace(op, values)
        return Done()


def _would_need_cast(old: SSAValue, new: SSAValue | None) -> bool:
    """An Identity would have to stand in for the op, and nothing is gained."""
    return (
        new is not None
        and old.type is not new.type
        and needs_exact_type(old)
        and old.type != new.type
    )


def rule(
    *roots: type | str, rounds: bool = False
) -> Callable[[Callable[[Any, Editor], Outcome]], Rule]:
    """A rule for ops of these classes or types. Its docstring opens with its equation."""

    def define(function: Callable[[Any, Editor], Outcome]) -> Rule:
        return Rule(function.__name__.strip("_").replace("_", "-"), roots, function, rounds)

    return define


class RuleSet:
    """Rules in the order in which they are tried, indexed by the ops that they start from."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = tuple(rules)
        self._by_class: dict[type, Sequence[Rule]] = {}

    def _rules_for(self, cls: type) -> Sequence[Rule]:
        if cls not in self._by_class:
            kinds = {*cls.__mro__, getattr(cls, "op_type", "")}
            self._by_class[cls] = [rule for rule in self.rules if not kinds.isdisjoint(rule.roots)]
        return self._by_class[cls]

    def apply_first(self, op: Any, editor: Editor) -> Rule | None:
        """Returns the rule that fired."""
        state = editor.state
        if (rules := self._rules_for(type(op))) and (state.is_mandatory or editor.is_movable(op)):
            for rule in rules:
                editor.at(op)
                is_skipped = rule.name in state.options.skip and not state.is_mandatory
                if not is_skipped and rule.apply(op, editor):
                    return rule
        return None

    def run(self, state: PassState) -> bool:
        """Sweeps in program order, so that each op sees its operands in their final form."""
        editor, changed, budget = Editor(state), False, None
        while True:
            editor.caches.start_sweep()
            pending = all_ops(state.module)[::-1]
            if budget is None:
                budget = _MAX_REWRITES_PER_OP * sum(1 + len(op._operands) for op in pending)
            before = budget
            while pending:
                op = pending.pop()
                if op.parent is not None and (rule := self.apply_first(op, editor)):
                    pending += (op, *reversed(editor.built))
                    if (budget := budget - 1) < 0:
                        raise PassFailedException(f"the rule {rule.name} keeps firing")
            changed |= budget != before
            if not editor.facts.refresh() and budget == before:
                return changed
