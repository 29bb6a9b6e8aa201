"""What rules remember from one op to the next. Each cache is a typed key, private to its module."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """`editor.caches[cache]` is what `make` gave on first use. It lasts as long as the facts."""

    def __init__(self, make: Callable[[], T]) -> None:
        self.make = make


class SweepCache(Cache[T]):
    """For what a rewrite may outdate. It lasts for one sweep, which goes in program order."""


class Caches:
    def __init__(self) -> None:
        self._contents: dict[Cache[Any], Any] = {}

    def __getitem__(self, cache: Cache[T]) -> T:
        if cache not in self._contents:
            self._contents[cache] = cache.make()
        return self._contents[cache]

    def start_sweep(self) -> None:
        contents = self._contents.items()
        self._contents = {key: held for key, held in contents if not isinstance(key, SweepCache)}
