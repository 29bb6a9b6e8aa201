"""Named rules, and the driver that applies a set of them until nothing changes."""

import inspect
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import PassFailedException

from xrewrite.analysis.uses import needs_exact_type
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.graphs import all_ops
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.rewrites.declarations import correct_declarations
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.refusals import RefusedError
from xrewrite.rewrites.settings import AMBIENT_SETTINGS, Settings, Workings, settings_of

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
        editor.rule, editor.rounds = self.name, self.rounds
        editor.changes.begin()
        try:
            if isinstance(outcome := self._rewrite(op, editor), Done):
                editor.check()
        except UndecidedError:
            outcome = None
        except RefusedError as error:
            outcome = Declined(str(error))
        except BaseException:
            editor.roll_back()
            raise
        if isinstance(outcome, Done):
            editor.settings.journal.applied(self.name, op, *outcome)
            editor.commit()
            return True
        editor.roll_back()
        if outcome is not None:
            editor.settings.journal.declined(self.name, op, *outcome)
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


class RuleSet(RewritePattern):
    """Rules in the order in which they are tried, indexed by the ops that they start from."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = tuple(rules)
        self._by_class: dict[type, Sequence[Rule]] = {}

    def _rules_for(self, cls: type) -> Sequence[Rule]:
        if cls not in self._by_class:
            kinds = {*cls.__mro__, getattr(cls, "op_type", "")}
            self._by_class[cls] = [rule for rule in self.rules if not kinds.isdisjoint(rule.roots)]
        return self._by_class[cls]

    def _apply_first(self, op: Any, editor: Editor) -> Rule | None:
        settings = editor.settings
        if (rules := self._rules_for(type(op))) and (
            settings.is_mandatory or editor.may_replace(op)
        ):
            for rule in rules:
                editor.at(op)
                is_skipped = rule.name in settings.skip and not settings.is_mandatory
                if not is_skipped and rule.apply(op, editor):
                    return rule
        return None

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        """For xDSL's own drivers. Facts last as long as the rewriter, which is one sweep."""
        held = vars(rewriter)
        if "xrewrite_editor" not in held:
            held["xrewrite_editor"] = Editor(rewriter, AMBIENT_SETTINGS.get(None) or Settings())
        editor: Editor = held["xrewrite_editor"]
        # No one tells us when the last rule has fired, but once is enough.
        if self._apply_first(op, editor) and not editor.lasting.get("declarations"):
            editor.lasting["declarations"] = True
            correct_declarations(editor.module, editor.facts)

    def run(self, module: ModuleOp, settings: Settings, settled: bool = False) -> bool:
        """Rules that can't take back a choice want it `settled` first which dimensions may be 0."""
        with sharing_facts(settings, module, settled) as shared:
            return self._sweep(module, editor_for(module, shared))

    def _sweep(self, module: ModuleOp, editor: Editor) -> bool:
        """In program order, so that each op sees its operands in their final form."""
        changed = False
        budget = None
        while True:
            editor.memo.clear()
            pending = all_ops(module)[::-1]
            if budget is None:
                budget = _MAX_REWRITES_PER_OP * sum(1 + len(op._operands) for op in pending)
            before = budget
            while pending:
                op = pending.pop()
                if op.parent is not None and (rule := self._apply_first(op, editor)):
                    pending += (op, *reversed(editor.built))
                    if (budget := budget - 1) < 0:
                        raise PassFailedException(f"the rule {rule.name} keeps firing")
            changed |= budget != before
            if not editor.facts.refresh() and budget == before:
                return changed


@contextmanager
def sharing_facts(
    settings: Settings, module: ModuleOp, settled: bool = False, *, may_raise_opset: bool = False
) -> Generator[Settings]:
    """Settings for steps that hand on what they have worked out, unless a caller began that."""
    if settings.workings is not None:
        yield settings
        return
    workings, changes = Workings(may_raise_opset=may_raise_opset), settings.journal.changes
    if settled:
        workings.facts.settle(module)
    yield replace(settings, workings=workings)
    if settings.journal.changes != changes:
        correct_declarations(module, workings.facts)


def editor_for(module: ModuleOp, settings: Settings) -> Editor:
    return Editor(PatternRewriter(InsertPoint.at_end(module.body.block)), settings)


class RulePass(ModulePass):
    """A pass that applies its `rules` until none fires."""

    rules: ClassVar[Sequence[Rule]] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        RuleSet(self.rules).run(op, settings_of(ctx))
