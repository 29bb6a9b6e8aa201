"""What a shape rule is given, and what it returns."""

from collections.abc import Callable, Iterable
from typing import Any

from xdsl.ir import SSAValue

from xrewrite.analysis.dims import Dim, Shape, static
from xrewrite.analysis.fact import Entries, Fact
from xrewrite.dialects.onnx.elements import Element
from xrewrite.dialects.onnx.families import Ints
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.undecided import (
    MalformedOpError,
    NotKnownError,
    axis_in,
    expect,
    paired,
    require,
)


class Known:
    """Facts for code that gives up unless it gets them: each method answers or raises.

    To ask about an operand that is omitted, or of another rank, is to call its op malformed.
    """

    def __init__(self, fact: Callable[[SSAValue], Fact]) -> None:
        self.fact = fact

    def shape(self, value: SSAValue | None, *, rank: int | None = None, min_rank: int = 0) -> Shape:
        if value is None:
            raise MalformedOpError
        if (shape := self.fact(value).shape) is None:
            raise NotKnownError
        if len(shape) < min_rank or (rank is not None and len(shape) != rank):
            raise MalformedOpError
        return shape

    def shape_if_any(self, value: SSAValue | None) -> Shape | None:
        """For an operand that is only checked, and so may be omitted or of unknown rank."""
        return None if value is None else self.fact(value).shape

    def expect_shape(self, value: SSAValue | None, expected: Entries) -> None:
        if (shape := self.shape_if_any(value)) is not None:
            expect(all(may_equal(a, b) for a, b in paired(shape, expected)))

    def expect_broadcasts_to(self, value: SSAValue | None, whole: Entries) -> None:
        shape = self.shape_if_any(value) or ()
        expect(len(shape) <= len(whole))
        expect(all(a == 1 or may_equal(a, b) for a, b in zip(reversed(shape), reversed(whole))))

    def element(self, value: SSAValue | None) -> Element:
        if value is None:
            raise MalformedOpError
        if (element := self.fact(value).element) is None:
            raise NotKnownError
        return element

    def entries(self, source: Ints) -> Entries:
        if source is None:
            raise MalformedOpError
        entries = source if isinstance(source, tuple) else self.fact(source).entries
        if entries is None:
            raise NotKnownError
        return entries

    def sizes(self, source: Ints) -> Entries:
        """Entries that can't be negative."""
        return checked_sizes(self.entries(source))

    def dims(self, source: Ints) -> Shape:
        entries = self.entries(source)
        if None in entries:
            raise NotKnownError
        return tuple(entry for entry in entries if entry is not None)

    def ints(self, source: Ints) -> tuple[int, ...]:
        if (numbers := static(self.entries(source))) is None:
            raise NotKnownError
        return numbers

    def numbers(self, value: SSAValue | None) -> list[Any]:
        if value is None:
            raise MalformedOpError
        if (array := self.fact(value).array) is None:
            raise NotKnownError
        expect(self.element(value).kind not in ("string", "complex"))
        return array.ravel().tolist()


SHAPE_RULES = OpTable[Callable[[Any, Known], Entries | list[Entries | None]]]()
"""Each gives the first result's shape, or a list with one for each result."""

shape_rule = SHAPE_RULES.register


def axes_in(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    expect(len(set(found)) == len(found))
    return found


def axis_set(axes: Iterable[int], rank: int) -> list[int]:
    """For Squeeze and reductions, where some runtimes let an axis be repeated."""
    found = [axis_in(axis, rank) for axis in axes]
    require(len(set(found)) == len(found))
    return found


def dim_at(shape: Shape, axis: int) -> Dim:
    return shape[axis_in(axis, len(shape))]


def may_equal(a: Dim | None, b: Dim | None) -> bool:
    return type(a) is not int or type(b) is not int or a == b


def checked_sizes(sizes: Entries) -> Entries:
    expect(all(type(size) is not int or size >= 0 for size in sizes))
    return sizes


def divided(whole: Dim, parts: Dim) -> Dim:
    """The quotient of sizes that a well-formed op divides evenly."""
    expect(type(parts) is not int or (parts > 0 and (type(whole) is not int or whole % parts == 0)))
    return whole // parts


def replaced(shape: Entries, axis: int, *dims: Dim | None) -> Entries:
    axis = axis_in(axis, len(shape))
    return (*shape[:axis], *dims, *shape[axis + 1 :])
