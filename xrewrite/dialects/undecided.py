"""The reasons to give up on an op. Any other exception is a bug, and must not be caught."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, overload

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")


class UndecidedError(Exception):
    """There is no answer, so the op is left as it is."""


class NotKnownError(UndecidedError):
    """It isn't known until the model runs, or runtimes differ on it."""


class MalformedOpError(UndecidedError):
    """The op's operands or attributes make no sense, so it is going to fail."""


def require(condition: object) -> None:
    if not condition:
        raise NotKnownError


def expect(condition: object) -> None:
    """For what holds of every well-formed op."""
    if not condition:
        raise MalformedOpError


def only(items: Sequence[T]) -> T:
    """The one item that a well-formed op has."""
    expect(len(items) == 1)
    return items[0]


@overload
def paired(a: Sequence[T], b: Sequence[U], /) -> Iterator[tuple[T, U]]: ...
@overload
def paired(a: Sequence[T], b: Sequence[U], c: Sequence[V], /) -> Iterator[tuple[T, U, V]]: ...
@overload
def paired(*sequences: Sequence[Any]) -> Iterator[tuple[Any, ...]]: ...
def paired(*sequences: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """`zip`, for what has one length in a well-formed op."""
    expect(len(set(map(len, sequences))) == 1)
    return zip(*sequences)


def axis_in(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    if not -rank <= axis < rank:
        raise MalformedOpError
    return axis % rank
