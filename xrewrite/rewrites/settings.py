"""What the user asked of all passes, and what the passes report back."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.namesakes import is_part_of_a_check
from xrewrite.dialects.onnx.base import OnnxOp

if TYPE_CHECKING:
    from xrewrite.costmodel.comparing import Comparison
    from xrewrite.costmodel.hardware import Hardware
    from xrewrite.rewrites.rules import Rule

Runtime = Literal["portable", "onnxruntime"]
RUNTIMES = get_args(Runtime)


class Event(NamedTuple):
    rule: str
    node: str
    applied: bool
    detail: str
    comparison: "Comparison | None" = None


class Journal:
    """Each rewrite made, and each one that was declined and not made later."""

    def __init__(self) -> None:
        self._events: dict[object, Event] = {}
        self.changes = 0

    def __iter__(self) -> Iterator[Event]:
        return iter(self._events.values())

    def applied(
        self, rule: str, op: OnnxOp | None, detail: str = "", comparison: "Comparison | None" = None
    ) -> None:
        self._events.pop((rule, op), None)
        self._events[object()] = Event(
            rule, op.describe() if op else "the model", True, detail, comparison
        )
        self.changes += 1

    def declined(
        self, rule: str, op: OnnxOp, reason: str, comparison: "Comparison | None" = None
    ) -> None:
        self._events[rule, op] = Event(rule, op.describe(), False, reason, comparison)

    def counts(self) -> Counter[str]:
        return Counter(event.rule for event in self if event.applied)


@dataclass
class Workings:
    """What is known of one module, and stays true while it is rewritten."""

    facts: Facts = field(default_factory=Facts)
    memo: dict[object, Any] = field(default_factory=dict)
    may_raise_opset: bool = False
    """Whether rules may build ops of a newer opset, to which the caller then raises."""
    opset_needed: int = 0
    has_doubts: bool = False
    """Whether a rule would have done more if axes of one name were known to be equal."""


@dataclass(frozen=True)
class Settings:
    skip: frozenset[str] = frozenset()
    """Rules to leave out."""
    keep: frozenset[str] = frozenset()
    """Nodes that must stay, with the same results. A node is named by itself or by a result."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """The expected sizes of symbolic dimensions."""
    hardware_name: str = "cpu"
    """A shipped profile, or a file."""
    runtime: Runtime = "portable"
    """For onnxruntime, the opset may be raised and its own ops may be used."""
    rules: "tuple[Rule, ...]" = ()
    """More rules for `-O`."""
    never_slower: bool = False
    """Whether a rewrite must not lose at any assumed size, however much it gains at the others."""
    verdicts: Mapping[str, bool] = field(default_factory=dict)
    """By rule: what measuring has said of the rewrites that the cost model finds close."""
    fused_kernels: bool = True
    """Whether the output goes to a consumer that generates a kernel for each `xrw` op."""
    is_mandatory: bool = False
    """Whether the model can't be written without these rules, so that they spare no node."""
    explains: bool = False
    """Whether anyone reads the journal's details, some of which take time to work out."""
    journal: Journal = field(default_factory=Journal)
    workings: Workings | None = None
    """For passes that run in a row on one module, and hand on what they have worked out."""

    @cached_property
    def hardware(self) -> "Hardware":
        from xrewrite.costmodel.hardware import load_hardware

        return load_hardware(self.hardware_name)

    def keeps(self, op: object) -> bool:
        if self.is_mandatory or not isinstance(op, OnnxOp):
            return False
        return is_part_of_a_check(op) or bool(self.keep and not self.keep.isdisjoint(names_of(op)))

    def missing_from(self, module: ModuleOp) -> frozenset[str]:
        """The nodes to be kept that `module` doesn't have."""
        nodes = (op for op in module.walk() if isinstance(op, OnnxOp)) if self.keep else ()
        return self.keep.difference(name for op in nodes for name in names_of(op))


def names_of(op: OnnxOp) -> list[str]:
    hints = (f"%{result.name_hint}" for result in op.results if result.name_hint)
    return [op.node_name, *(info.name for info in op.result_infos), *hints]


@dataclass
class SettingsContext(Context):
    """Carries settings to the passes, whose own fields are only their options."""

    settings: Settings = field(default_factory=Settings)

    def quiet(self, **changes: Any) -> "SettingsContext":
        """For a run on a copy, of which the journal is not to hear."""
        return replace(self, settings=replace(self.settings, journal=Journal(), **changes))


AMBIENT_SETTINGS = ContextVar[Settings]("settings")
"""For rules that xDSL's `canonicalize` applies, which hands no context to its patterns."""


def settings_of(context: Context) -> Settings:
    return context.settings if isinstance(context, SettingsContext) else Settings()
