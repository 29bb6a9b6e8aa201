"""Replacing a model and its data file, so that the model's name always opens a whole one.

The data goes first, under a name that no model reads. Renaming the model then commits both.
"""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from xrewrite import atomic
from xrewrite.atomic import Staged
from xrewrite.dialects.onnx.files import keep_readable
from xrewrite.dialects.onnx.tensors import Tensor
from xrewrite.formats.data_files import DataFiles, usual_name
from xrewrite.formats.neighbours import Reads

_ALIGNMENT, _PAGE = 64, 4096
_COPY_BYTES = 1 << 20

Emit = Callable[[BinaryIO, Iterable[bytes], int], None]
"""Writes chunks, whose total size is given, to a stream. It may show progress."""


def emit_quietly(stream: BinaryIO, chunks: Iterable[bytes], size: int) -> None:
    stream.writelines(chunks)


class DataPlan:
    """The layout of a data file. The tensors are read only when it is written."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.offsets: dict[Tensor, int] = {}
        self.size = 0

    def store(self, tensor: Tensor) -> tuple[str, int]:
        if tensor not in self.offsets:
            # Runtimes can map a large tensor that starts on a page.
            alignment = _PAGE if tensor.nbytes >= 256 * _PAGE else _ALIGNMENT
            self.offsets[tensor] = self.size + -self.size % alignment
            self.size = self.offsets[tensor] + tensor.nbytes
        return self.name, self.offsets[tensor]

    def chunks(self) -> Iterator[bytes]:
        end = 0
        for tensor, offset in self.offsets.items():
            yield bytes(offset - end)
            yield from tensor.chunks()
            end = offset + tensor.nbytes


Write = Callable[[BinaryIO, DataPlan], None]
"""Writes a model, and enters its weights in the plan. It may be called again."""


class Output:
    """A model file that is about to be replaced, or made."""

    def __init__(self, path: Path, entry: Path, spared: Collection[Path]) -> None:
        """`path` may be a link to `entry`. No data file takes the place of one that is `spared`."""
        self.entry, self.files = entry, DataFiles(path, entry, spared)
        self.plan = DataPlan(usual_name(entry))
        self._staged = ExitStack()

    def replace(self, write: Write, emit: Emit) -> int:
        """Returns the bytes written."""
        with self._staged:
            model, data = self._stage(), None
            write(model.stream, self.plan)
            size = model.stream.tell() + self.plan.size
            if self.plan.offsets:
                data = self._stage(*Reads.of([self.entry]).entries)
                emit(data.stream, self.plan.chunks(), self.plan.size)
            with atomic.locked(self.entry.parent):
                stale = self.files.stale()
                keep_readable([self.entry, *map(self.entry.with_name, {self.plan.name, *stale})])
                if data is None:
                    model.commit(self.entry)
                    self.files.remove(stale)
                else:
                    self._commit_with_data(model, data, write, stale)
        return size

    def _commit_with_data(self, model: Staged, data: Staged, write: Write, stale: set[str]) -> None:
        usual, name = self.plan.name, self.files.unread_name()
        is_detour = name != usual and self.files.is_free(usual)
        first = self._stage() if is_detour else model
        if name != usual:
            self.plan.name = name
            first.stream.seek(0)
            first.stream.truncate()
            write(first.stream, self.plan)
        self._commit(first, data, name, stale)
        if is_detour:
            # Only the old model had the usual name, and people expect it. This takes a copy, as
            # `onnx.load` refuses a file with two links. If it fails, the output is still whole.
            with suppress(OSError):
                with open(spare := self.entry.with_name(name), "rb") as stream:
                    shutil.copyfileobj(stream, (data := self._stage(spare)).stream, _COPY_BYTES)
                self._commit(model, data, usual, {name})

    def _stage(self, *data_files: Path) -> Staged:
        replaced = atomic.statuses([self.entry, *data_files])
        return self._staged.enter_context(atomic.staged(self.entry.parent, replaced))

    def _commit(self, model: Staged, data: Staged, name: str, stale: set[str]) -> None:
        try:
            data.commit(self.entry.with_name(name))
            self.files.link(name)
            model.commit(self.entry)
        finally:
            self.files.remove({name} if model.path.exists() else stale - {name})
