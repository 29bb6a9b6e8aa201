"""What a shape rule is given, and what it returns."""

from collections.abc import Callable, Iterable
from typing import Any

from xdsl.ir import SSAValue

from xrewrite.analysis.dims import Dim, Shape, static
from xrewrite.analysis.fact import Entries, Fact
from xrewrite.dialects.onnx.elements import Element
from xrewrite.dialects.onnx.families import Ints
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.onnx.undecided import NotKnownError


class Known:
    """Facts for code that gives up unless it gets them: each method answers or raises."""

    def __init__(self, fact: Callable[[SSAValue], Fact]) -> None:
        self.fact = fact

    def shape(self, value: SSAValue | None) -> Shape:
        shape = None if value is None else self.fact(value).shape
        if shape is None:
            raise NotKnownError
        return shape

    def element(self, value: SSAValue | None) -> Element:
        element = None if value is None else self.fact(value).element
        if element is None:
            raise NotKnownError
        return element

    def entries(self, source: Ints) -> Entries:
        entries = self.fact(source).entries if isinstance(source, SSAValue) else source
        if entries is None:
            raise NotKnownError
        return entries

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
        array = None if value is None else self.fact(value).array
        if array is None:
            raise NotKnownError
        return array.ravel().tolist()


SHAPE_RULES = OpTable[Callable[[Any, Known], Entries | list[Entries | None]]]()
"""Each gives the first result's shape, or a list with one for each result."""

shape_rule = SHAPE_RULES.register


def axis_in(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    return range(rank)[axis]


def axes_in(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError("an axis is repeated")
    return found


def replaced(shape: Entries, axis: int, *dims: Dim | None) -> Entries:
    axis = axis_in(axis, len(shape))
    return (*shape[:axis], *dims, *shape[axis + 1 :])
