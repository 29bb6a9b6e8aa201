"""Joins the calls in a trace with the GPU work that they launched."""

from bisect import bisect_right
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from xrewrite.costmodel.traces.arguments import RECORD_SHAPES
from xrewrite.costmodel.traces.events import read_events
from xrewrite.costmodel.traces.timeline import HostCall, Timeline
from xrewrite.costmodel.work import Work
from xrewrite.errors import ModelError, located


class Call(NamedTuple):
    name: str
    """The operator and the event's `External id`, as in `aten::mm#1042`."""
    op: str
    work: Work[int]
    measured_seconds: float
    """How long the GPU was busy with what the call launched."""


class Trace(NamedTuple):
    calls: list[Call]
    """Each attention and matrix call once, in order of time."""
    unknown: list[tuple[str, str]]
    """The name of each such call that can't be costed, and the reason."""
    warnings: list[str]
    gpu_seconds: float
    """How long the GPU was busy with what the trace launches, from any operator."""
    unlinked_seconds: float
    """The same for work whose launch isn't in the trace. It is no part of `gpu_seconds`."""


class _BusyTime:
    """The length of a union of intervals, which must come in order of their starts."""

    __slots__ = ("_end", "_nanoseconds")

    def __init__(self) -> None:
        self._nanoseconds = 0
        self._end: int | None = None

    def add(self, start: int, end: int) -> None:
        if self._end is not None:
            start, end = max(start, self._end), max(end, self._end)
        self._nanoseconds += end - start
        self._end = end

    @property
    def seconds(self) -> float:
        return self._nanoseconds / 1e9


def read_trace(path: Path) -> Trace:
    """Raises ModelError, with the path in front, for anything but a trace with shapes."""
    with located(path):
        timeline = Timeline(read_events(path))
        if not timeline.has_shapes:
            raise ModelError(f"the trace has no shapes: {RECORD_SHAPES}")

    timed, linked, unlinked = _link(timeline)
    timed.sort(key=lambda pair: pair[0].start)
    calls = [
        Call(call.name, call.cost.op, call.cost.work, busy.seconds)
        for call, busy in timed
        if call.cost.work is not None
    ]
    unknown = [(call.name, call.cost.notes[0]) for call, _ in timed if call.cost.work is None]
    warnings = _warnings([call for call, _ in timed if call.cost.work is not None])
    return Trace(calls, unknown, warnings, linked.seconds, unlinked.seconds)


def _link(timeline: Timeline) -> tuple[list[tuple[HostCall, _BusyTime]], _BusyTime, _BusyTime]:
    """The GPU time of each counted call, of all launches, and of work without a launch."""
    timed: list[tuple[HostCall, _BusyTime]] = []
    launcher: dict[int, _BusyTime] = {}
    other_ops, linked, unlinked = _BusyTime(), _BusyTime(), _BusyTime()
    for thread in timeline.threads.values():
        calls = thread.counted_calls()
        starts = [call.start for call in calls]
        busy = [_BusyTime() for _ in calls]
        for correlation, time in thread.launches:
            latest = bisect_right(starts, time) - 1
            inside = latest >= 0 and time <= calls[latest].end
            launcher[correlation] = busy[latest] if inside else other_ops
        timed += zip(calls, busy)

    for correlation, start, end in sorted(timeline.gpu_work, key=lambda row: row[1]):
        if correlation in launcher:
            launcher[correlation].add(start, end)
            linked.add(start, end)
        else:
            unlinked.add(start, end)
    return timed, linked, unlinked


def _warnings(calls: list[HostCall]) -> list[str]:
    """One for each assumption, since every layer and step repeats the same call."""
    alike: defaultdict[tuple[str, str], list[HostCall]] = defaultdict(list)
    for call in calls:
        for assumption in call.cost.notes:
            alike[call.cost.op, assumption].append(call)
    return [
        f"{first.name}{f' and {len(rest)} more' if rest else ''}: {assumption}"
        for (_, assumption), (first, *rest) in alike.items()
    ]
