"""What is kept of a trace's events: calls and launches by thread, and the GPU's intervals."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from xrewrite.costmodel.traces.operators import Cost, cost_of, defers_to, is_attention_or_matrix
from xrewrite.errors import ModelError

_LAUNCHES = "cuda_runtime", "cuda_driver"
_GPU_WORK = "kernel", "gpu_memset", "gpu_memcpy"
_ARGUMENTS = "Input Dims", "Input type", "Concrete Inputs"


class HostCall(NamedTuple):
    """Times are nanoseconds, here and below."""

    start: int
    end: int
    number: int
    cost: Cost

    @property
    def name(self) -> str:
        return f"{self.cost.op}#{self.number}"


class Rows:
    """A table of integers. A trace has millions, and tuples would outweigh their JSON."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._cells = array("q")

    def append(self, *row: int) -> None:
        self._cells.extend(row)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return zip(*[iter(self._cells)] * self._width)


class Thread:
    def __init__(self) -> None:
        self.calls: list[HostCall] = []
        self.launches = Rows(2)
        """Correlation and time."""

    def counted_calls(self) -> list[HostCall]:
        """One call for each piece of work, in order of time. None lies inside another."""
        counted: list[HostCall] = []
        for call in sorted(self.calls, key=lambda call: (call.start, -call.end, call.number)):
            if not counted or (call.end > counted[-1].end or call.start == counted[-1].end):
                counted.append(call)
            elif defers_to(counted[-1].cost.op, call.cost.op):
                counted[-1] = call
        return counted


class Timeline:
    def __init__(self, events: Iterable[Any]) -> None:
        self.threads: defaultdict[object, Thread] = defaultdict(Thread)
        self.gpu_work = Rows(3)
        """Correlation, start and end."""
        self.has_shapes = False
        self._costs: dict[str, Cost] = {}

        position = None
        for position, event in enumerate(events):
            try:
                if event.get("ph") == "X":
                    self._add(event, position)
            except KeyError as error:
                raise ModelError(f"traceEvents[{position}] has no {error}") from None
            except (AttributeError, TypeError, ValueError, ArithmeticError, RecursionError):
                raise ModelError(f"traceEvents[{position}] is not a profiler event") from None
        if position is None:
            raise ModelError("not a PyTorch profiler trace: it has no traceEvents")

    def _add(self, event: dict[str, Any], position: int) -> None:
        category, args = event.get("cat"), event.get("args") or {}
        if category == "cpu_op":
            self.has_shapes |= "Input Dims" in args
            if is_attention_or_matrix(event["name"]):
                number = int(args.get("External id", position))
                call = HostCall(*_interval(event), number, self._cost(event["name"], args))
                self._thread(event).calls.append(call)
        elif category in _LAUNCHES and "correlation" in args:
            self._thread(event).launches.append(args["correlation"], _nanoseconds(event["ts"]))
        elif category in _GPU_WORK:
            self.gpu_work.append(args.get("correlation", -1), *_interval(event))

    def _thread(self, event: dict[str, Any]) -> Thread:
        return self.threads[event.get("pid"), event.get("tid")]

    def _cost(self, op: str, args: dict[str, Any]) -> Cost:
        signature = op, *map(args.get, _ARGUMENTS)
        if (key := repr(signature)) not in self._costs:
            self._costs[key] = cost_of(op, *signature[1:])
        return self._costs[key]


def _nanoseconds(microseconds: Decimal | int | str) -> int:
    return round(Decimal(microseconds) * 1000)


def _interval(event: dict[str, Any]) -> tuple[int, int]:
    start = _nanoseconds(event["ts"])
    return start, start + max(_nanoseconds(event["dur"]), 0)
