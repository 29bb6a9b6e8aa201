"""The files that hold weights, and which of them a model may refer to."""

import gc
import os
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from xrewrite.atomic import statuses
from xrewrite.errors import ModelError, located


class _Version(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int

    @staticmethod
    def of(status: os.stat_result) -> "_Version":
        return _Version(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


class DataFile:
    """A file as it was when the model was read. Until it is `kept`, it is open only for reads."""

    def __init__(self, path: Path, version: _Version) -> None:
        self.path, self.version, self.size = path, version, version.size
        self.kept: int | None = None
        """A descriptor, once the file is to lose its name."""

    @staticmethod
    def at(path: Path, status: os.stat_result | None = None) -> "DataFile":
        key = path.absolute(), _Version.of(status or path.stat())
        return _IN_USE.setdefault(key, DataFile(*key))

    def read(self, offset: int, lengths: Iterable[int]) -> Iterator[bytes]:
        """Consecutive pieces of the given lengths."""
        kept = self.kept
        with located(self.path), open(self.path if kept is None else os.dup(kept), "rb") as stream:
            if _Version.of(os.fstat(stream.fileno())) != self.version:
                raise ModelError("the file has changed since the model was read")
            if kept is None:
                stream.seek(offset)
                yield from map(stream.read, lengths)
                return
            for length in lengths:  # all readers of a kept file share one position
                starts = range(0, length, _MAX_READ)
                yield b"".join(
                    os.pread(kept, min(_MAX_READ, length - start), offset + start)
                    for start in starts
                )
                offset += length


_MAX_READ = 1 << 30
_IN_USE = weakref.WeakValueDictionary[tuple[Path, _Version], DataFile]()


def keep_readable(doomed: Iterable[Path]) -> None:
    """Let modules that are still in use read these files after they are replaced or removed."""
    if os.name != "posix":  # elsewhere, a file that is open can't be replaced
        return
    paths = {_Version.of(status): path for path in doomed for status in statuses([path])}
    is_kept = {file.version: file.kept is not None for file in _IN_USE.values()}
    if any(is_kept.values()) and not paths.keys().isdisjoint(is_kept):
        gc.collect()  # IR is cyclic, so the files of dead modules would pile up
    for file in _IN_USE.values():
        if file.kept is None and file.version in paths:
            file.kept = os.open(paths[file.version], os.O_RDONLY)
            weakref.finalize(file, os.close, file.kept)


def data_file(model: Path, location: str) -> DataFile:
    """The file that `model` calls `location`. A model can't make us read outside its folder."""
    spelled = PureWindowsPath(location)  # knows both separators, and drives
    escapes = ModelError(f"the data location {location!r} is not inside the model's folder")
    if not spelled.parts or spelled.anchor or ".." in spelled.parts or "\0" in location:
        raise escapes
    path = model.parent / location
    if not path.is_file():
        raise ModelError(f"its data file {str(path)!r} is missing")
    folders = [model.parent.resolve(), *_linked_folders(model, path)]
    if not any(map(path.resolve().is_relative_to, folders)):
        raise escapes
    return DataFile.at(path)


def _linked_folders(model: Path, data: Path) -> list[Path]:
    """Where both files really are, if they are links: perhaps in a Hugging Face cache."""
    if not (model.is_symlink() and data.is_symlink()):
        return []
    blobs, other = ((link.parent / link.readlink()).parent.resolve() for link in (model, data))
    if blobs == other and blobs.name == "blobs":
        return [blobs, blobs.parent.parent / "blobs"]
    return [model.resolve().parent]
