"""Writing a model and its data file so that both appear whole, or not at all."""

import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xrewrite import atomic
from xrewrite.dialects.onnx.tensors import Tensor
from xrewrite.errors import ModelError

_ALIGNMENT, _PAGE = 64, 4096

Emit = Callable[[BinaryIO, Iterable[bytes], int], None]
"""Writes chunks, whose total size is given, to a stream. It may show progress."""


def emit_quietly(stream: BinaryIO, chunks: Iterable[bytes], size: int) -> None:
    stream.writelines(chunks)


def same_entry(path: Path, other: Path) -> bool:
    """Whether replacing `path` changes what `other` opens."""
    entry = path.parent.resolve() / path.name
    return entry in (other.parent.resolve() / other.name, other.resolve())


class DataPlan:
    """The layout of a data file. The tensors are read only when it is written."""

    def __init__(self, model: Path, protected: Collection[Path]) -> None:
        names = (f"{model.name}{f'.{n}' if n else ''}.data" for n in itertools.count())
        paths = map(model.with_name, names)
        self.path = next(p for p in paths if not any(same_entry(p, q) for q in protected))
        self.offsets: dict[Tensor, int] = {}
        self.size = 0

    def store(self, tensor: Tensor) -> tuple[str, int]:
        if tensor not in self.offsets:
            # Runtimes can map a large tensor that starts on a page.
            alignment = _PAGE if tensor.nbytes >= 256 * _PAGE else _ALIGNMENT
            self.offsets[tensor] = self.size + -self.size % alignment
            self.size = self.offsets[tensor] + tensor.nbytes
        return self.path.name, self.offsets[tensor]

    def chunks(self) -> Iterator[bytes]:
        end = 0
        for tensor, offset in self.offsets.items():
            yield bytes(offset - end)
            yield from tensor.chunks()
            end = offset + tensor.nbytes


@contextmanager
def replacing(path: Path, data: DataPlan, emit: Emit) -> Generator[BinaryIO]:
    """A stream for the model at `path`. `data` is written after it, if it has anything."""
    with atomic.replacing(path) as stream:
        yield stream
        stream.close()
        if not data.offsets or path.is_char_device():
            return
        if atomic.is_special(path):
            raise ModelError("weights can't be put beside a pipe")
        if atomic.is_special(data.path):
            raise ModelError(f"its data file {str(data.path)!r} is a folder or a device")
        with atomic.replacing(data.path) as data_stream:
            emit(data_stream, data.chunks(), data.size)
            data_stream.close()
            if data.path.exists():
                path.unlink(missing_ok=True)  # the old model must never meet the new data
