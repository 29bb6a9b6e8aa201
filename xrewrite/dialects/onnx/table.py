"""Tables that say one thing about each op, such as its shape or its value."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from xdsl.ir import Operation

from xrewrite.dialects.onnx.structure import CustomOp

F = TypeVar("F", bound=Callable[..., Any])
G = TypeVar("G", bound=Callable[..., Any])


class OpTable(Generic[F]):
    """Functions by op. An entry is for a key (`"Conv"`), a class, or a whole family."""

    def __init__(self) -> None:
        self._entries: dict[str | type, Any] = {}
        self._by_class: dict[type, F | None] = {}

    def register(self, *keys: str | type) -> Callable[[G], G]:
        def add(function: G) -> G:
            self._entries.update(dict.fromkeys(keys, function))
            self._by_class.clear()
            return function

        return add

    def get(self, op: Operation) -> F | None:
        """The most specific entry for `op`."""
        cls = type(op)
        if type(op) is CustomOp:
            return self._entries.get(op.key)
        if cls not in self._by_class:
            keys = (getattr(cls, "op_type", ""), *cls.__mro__)
            self._by_class[cls] = next((self._entries[k] for k in keys if k in self._entries), None)
        return self._by_class[cls]
