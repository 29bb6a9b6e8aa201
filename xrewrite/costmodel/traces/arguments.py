"""The arguments of one operator call, as the profiler recorded them."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from xrewrite.costmodel.attention import element_bytes
from xrewrite.errors import ModelError

T = TypeVar("T")

RECORD_SHAPES = (
    "record it with torch.profiler.profile(record_shapes=True), "
    "with ProfilerActivity.CPU among the activities"
)

_DTYPES = {
    "double": "float64",
    "float": "float32",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "c10::Float8_e4m3fn": "float8_e4m3fn",
    "c10::Float8_e4m3fnuz": "float8_e4m3fnuz",
    "c10::Float8_e5m2": "float8_e5m2",
    "c10::Float8_e5m2fnuz": "float8_e5m2fnuz",
    "long int": "int64",
    "long": "int64",
    "int": "int32",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "bool": "bool",
}


class Arguments:
    """Read by position in the operator's schema. What has to be guessed goes in `assumptions`."""

    def __init__(self, shapes: object, types: object, texts: object) -> None:
        if not isinstance(shapes, list):
            raise ModelError(f"it has no shapes: {RECORD_SHAPES}")
        self._shapes: list[Any] = shapes
        self._types: list[Any] = types if isinstance(types, list) else []
        self._texts: list[Any] = texts if isinstance(texts, list) else []
        self.assumptions: list[str] = []

    def __len__(self) -> int:
        return len(self._shapes)

    def is_given(self, position: int) -> bool:
        """False for None, and for a trailing argument that an older PyTorch lacks."""
        return bool(_at(self._types, position) or _at(self._shapes, position))

    def shape(self, position: int) -> tuple[int, ...]:
        shape = _at(self._shapes, position)
        if not isinstance(shape, list) or not all(type(n) is int and n >= 0 for n in shape):
            raise ModelError(f"argument {position} has no plain shape")
        return tuple(shape)

    def dtype(self, position: int) -> str:
        name = str(_at(self._types, position))
        if name not in _DTYPES:
            raise ModelError(f"argument {position} has the unknown type {name!r:.60}")
        return _DTYPES[name]

    def bytes(self, position: int | None) -> int:
        """The stored size of a tensor, or 0 if there is none."""
        if position is None or not self.is_given(position):
            return 0
        return math.prod(self.shape(position)) * element_bytes(self.dtype(position))

    def text(self, position: int) -> str:
        """Empty for tensors, None, strings and long lists, which the profiler leaves out."""
        return str(_at(self._texts, position))

    def value(self, position: int, name: str, parse: Callable[[str], T], assumed: T) -> T:
        text = self.text(position)
        try:
            return parse(text)
        except ValueError:
            problem = f"can't be parsed from {text!r:.60}" if text else "is not recorded"
            self.assumptions.append(f"{name} {problem}; assumed {assumed}")
            return assumed

    def optional(self, position: int, name: str, parse: Callable[[str], T], default: T) -> T:
        given = self.is_given(position) or self.text(position)
        return self.value(position, name, parse, default) if given else default


def _at(items: list[Any], position: int) -> Any:
    return items[position] if position < len(items) else ""


def boolean(text: str) -> bool:
    return bool(("False", "True", "0", "1").index(text) % 2)


def probability(text: str) -> float:
    if not 0 <= (number := float(text)) <= 1:
        raise ValueError(text)
    return number


def integers(text: str) -> list[int]:
    if text[:1] + text[-1:] != "[]":
        raise ValueError(text)
    return [int(item) for item in text[1:-1].split(",") if item.strip()]
