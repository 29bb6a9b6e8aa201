"""Constant tensors as handles: cheap to hold, copy and scale, and read a block at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from xrewrite.dialects.onnx.elements import STRING, Array, Element, element_of
from xrewrite.dialects.onnx.files import DataFile
from xrewrite.dialects.onnx.types import tensor_type
from xrewrite.errors import ModelError

BLOCK_ELEMENTS = 1 << 18
"""Small enough to stay in the processor's cache between reading, scaling and writing."""

LARGE_BYTES = 1024
"""From this size on a tensor is a weight, which goes into a data file if there is one."""

_SAMPLE_BYTES = 256

MAX_RANK = 32
MAX_ELEMENTS = 1 << 40

Index = tuple[slice, ...]


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"a tensor has rank {len(shape)}, and the limit is {MAX_RANK}")
    if shape and (min(shape) < 0 or math.prod(filter(None, shape)) > MAX_ELEMENTS):
        raise ModelError(f"a tensor has the shape {list(shape)}: negative, or above 2^40 elements")


def block_indices(shape: tuple[int, ...]) -> Iterator[Index]:
    """Cut a shape into contiguous blocks of bounded size, in storage order."""
    if math.prod(shape) <= BLOCK_ELEMENTS:
        yield tuple(slice(0, size) for size in shape)
        return
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= BLOCK_ELEMENTS)
    step = BLOCK_ELEMENTS // math.prod(shape[axis + 1 :])
    inner = [slice(0, size) for size in shape[axis + 1 :]]
    for position in np.ndindex(shape[:axis]):
        outer = [slice(i, i + 1) for i in position]
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, min(start + step, shape[axis])), *inner)


@dataclass(frozen=True, eq=False)
class Tensor(ABC):
    """An immutable tensor. Comparing or hashing one never reads a file."""

    element: Element
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.element.byte_count(self.size)

    @property
    def type(self) -> Attribute:
        return tensor_type(self.element.type, self.shape)

    @property
    def depth(self) -> int:
        """How many deferred steps a read goes through, each a few frames of Python's stack."""
        return 0

    @abstractmethod
    def array(self) -> Array:
        """All elements at once. The caller must not write to them."""

    def blocks(self) -> Iterator[tuple[Index, Array]]:
        array = self.array()
        for index in block_indices(self.shape):
            yield index, array[(*index, ...)]

    def chunks(self) -> Iterator[Any]:
        """The bytes of ONNX's `raw_data`, as buffers of bounded size."""
        if self.element.bits < 8:
            yield self.element.pack(self.array())
        else:
            yield from (self.element.pack(block) for _, block in self.blocks())

    @cached_property
    def sample(self) -> bytes:
        """The first few bytes, which tell most weights apart."""
        return bytes(next(self.chunks())[:_SAMPLE_BYTES])

    def scaled(self, factor: Array) -> "Tensor":
        """This tensor times a float64 array that broadcasts to it, computed when read."""
        return Scaled(self.element, self.shape, self, factor)

    def reshaped(self, shape: tuple[int, ...]) -> "Tensor":
        return Computed(self.element, shape, lambda: self.array().reshape(shape), self.depth)


@dataclass(frozen=True)
class Dense(Tensor):
    data: bytes

    def array(self) -> Array:
        return self.element.unpack(self.data, self.size).reshape(self.shape)

    def chunks(self) -> Iterator[bytes]:
        yield self.data

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Dense(self.element, shape, self.data)


@dataclass(frozen=True)
class Splat(Tensor):
    """One value, repeated."""

    data: bytes

    def array(self) -> Array:
        return np.broadcast_to(self.element.unpack(self.data, 1).reshape(()), self.shape)

    def scaled(self, factor: Array) -> Tensor:
        if factor.size > 1:
            return super().scaled(factor)
        value = Dense(self.element, (), self.data).scaled(factor.reshape(())).array()
        return Splat(self.element, self.shape, value.tobytes())

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Splat(self.element, shape, self.data)


@dataclass(frozen=True)
class Strings(Tensor):
    items: tuple[bytes, ...]

    def array(self) -> Array:
        return np.array(self.items, dtype=object).reshape(self.shape)

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Strings(self.element, shape, self.items)


@dataclass(frozen=True)
class Stored(Tensor):
    """A range of a file."""

    file: DataFile
    offset: int

    def __post_init__(self) -> None:
        if not 0 <= self.offset <= self.file.size - self.nbytes:
            raise ModelError(
                f"{self.file.path} has {self.file.size} bytes, but a tensor takes {self.nbytes} "
                f"from offset {self.offset}: the file is cut short or belongs to another model"
            )

    def array(self) -> Array:
        (data,) = self.file.read(self.offset, [self.nbytes])
        return self.element.unpack(data, self.size).reshape(self.shape)

    def blocks(self) -> Iterator[tuple[Index, Array]]:
        if self.element.bits < 8:
            yield from super().blocks()
            return
        indices = list(block_indices(self.shape))
        shapes = [[part.stop - part.start for part in index] for index in indices]
        lengths = [self.element.byte_count(math.prod(shape)) for shape in shapes]
        for index, shape, data in zip(indices, shapes, self.file.read(self.offset, lengths)):
            yield index, np.frombuffer(data, self.element.dtype).reshape(shape)

    def chunks(self) -> Iterator[bytes]:
        step = 4 * BLOCK_ELEMENTS
        whole, rest = divmod(self.nbytes, step)
        return self.file.read(self.offset, [step] * whole + [rest])

    @cached_property
    def sample(self) -> bytes:
        return b"".join(self.file.read(self.offset, [min(self.nbytes, _SAMPLE_BYTES)]))

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return Stored(self.element, shape, self.file, self.offset)


@dataclass(frozen=True, eq=False)
class Scaled(Tensor):
    source: Tensor
    factor: Array

    @property
    def depth(self) -> int:
        return self.source.depth + 1

    def array(self) -> Array:
        array = np.empty(self.shape, self.element.dtype)
        for index, block in self.blocks():
            array[index] = block
        return array

    def blocks(self) -> Iterator[tuple[Index, Array]]:
        with np.errstate(all="ignore"):
            narrow = self.factor.astype(np.float32)
        # The product of two float32 numbers rounds in float32 as it does by way of float64.
        is_exact = self.element.dtype == np.float32 and (narrow == self.factor).all()
        factor = np.broadcast_to(narrow if is_exact else self.factor, self.shape)
        for index, block in self.source.blocks():
            with np.errstate(all="ignore"):
                product = np.multiply(
                    block, factor[index], dtype=np.float32 if is_exact else np.float64
                )
                rounded = np.asarray(product).astype(self.element.dtype, copy=False)
            yield index, rounded

    def scaled(self, factor: Array) -> Tensor:
        # One product rounds once; but row factors times column factors are as large as the weight.
        if np.broadcast(self.factor, factor).size > BLOCK_ELEMENTS:
            return super().scaled(factor)
        return self.source.scaled(np.asarray(self.factor * factor))


@dataclass(frozen=True, eq=False)
class Computed(Tensor):
    """The result of a function that is called on each read, so that nothing stays in memory."""

    compute: Callable[[], Array]
    source_depth: int = 0

    @property
    def depth(self) -> int:
        return self.source_depth + 1

    def array(self) -> Array:
        return self.compute()


@dataclass(frozen=True, eq=False)
class Mapped(Tensor):
    """A function of each row of a table."""

    source: Tensor
    function: Callable[[Array], Array]

    def array(self) -> Array:
        return self.function(self.source.array())

    def blocks(self) -> Iterator[tuple[Index, Array]]:
        if math.prod(self.shape[1:]) > BLOCK_ELEMENTS:  # a block would be part of a row
            return super().blocks()
        return ((index, self.function(block)) for index, block in self.source.blocks())


@dataclass(frozen=True, eq=False)
class Joined(Tensor):
    """Tensors one after the other along the first axis. It is written one part at a time."""

    parts: tuple[Tensor, ...]

    @staticmethod
    def of(parts: Sequence[Tensor]) -> "Joined":
        rows = sum(part.shape[0] for part in parts)
        return Joined(parts[0].element, (rows, *parts[0].shape[1:]), tuple(parts))

    def array(self) -> Array:
        return np.concatenate([part.array() for part in self.parts])

    def blocks(self) -> Iterator[tuple[Index, Array]]:
        first = 0
        for part in self.parts:
            for (rows, *rest), block in part.blocks():
                yield (slice(first + rows.start, first + rows.stop), *rest), block
            first += part.shape[0]


def tensor_of(array: Array) -> Tensor:
    element = element_of(array)
    if element is STRING:
        return Strings(element, array.shape, tuple(array.flat))
    data = array.tobytes() if element.bits >= 8 else element.pack(array).tobytes()
    return Dense(element, array.shape, data)
