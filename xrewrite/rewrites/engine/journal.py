"""What passes report back, and the context that carries it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from xdsl.context import Context

from xrewrite.dialects.onnx.base import OnnxOp

if TYPE_CHECKING:
    from xrewrite.costmodel.comparing import Comparison


class Event(NamedTuple):
    rule: str
    node: str
    applied: bool
    detail: str
    comparison: "Comparison | None" = None


class Journal:
    """Each rewrite made, and each one that was declined and not made later."""

    def __init__(self, *, is_detailed: bool = False) -> None:
        self.is_detailed = is_detailed
        """Whether anyone reads the details, some of which take time to work out."""
        self.changes = 0
        self.has_final_form = False
        """Whether a rewrite made something that only the target copes with, and no quantizer."""
        self.warnings: list[str] = []
        self._events: dict[object, Event] = {}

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
class JournalContext(Context):
    """The context of our own drivers. In any other, passes keep their reports to themselves."""

    journal: Journal = field(default_factory=Journal)
    verdicts: Mapping[str, bool] = field(default_factory=dict)
    """By rule: what measuring has said of the rewrites that the cost model finds close."""

    def fresh(self) -> "JournalContext":
        """For a run on a copy, of which this journal is not to hear."""
        return replace(self, journal=Journal())
