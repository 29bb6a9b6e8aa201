"""The files that hold weights, and which of them a model may refer to."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from xrewrite.errors import ModelError, located


@dataclass(frozen=True)
class DataFile:
    """A file as it was when the model was read. It is open only during a read."""

    path: Path
    size: int
    version: tuple[int, int]

    @staticmethod
    def at(path: Path) -> "DataFile":
        status = path.stat()
        return DataFile(path.absolute(), status.st_size, (status.st_ino, status.st_mtime_ns))

    def read(self, offset: int, lengths: Iterable[int]) -> Iterator[bytes]:
        """Consecutive pieces of the given lengths."""
        with located(self.path), open(self.path, "rb") as stream:
            status = os.fstat(stream.fileno())
            if (status.st_size, (status.st_ino, status.st_mtime_ns)) != (self.size, self.version):
                raise ModelError("the file has changed since the model was read")
            stream.seek(offset)
            for length in lengths:
                yield stream.read(length)


def data_file(model: Path, location: str) -> DataFile:
    """The file that `model` calls `location`. A model can't make us read outside its folder."""
    spelled = PureWindowsPath(location)  # knows both separators, and drives
    escapes = ModelError(f"the data location {location!r} is not inside the model's folder")
    if not spelled.parts or spelled.anchor or ".." in spelled.parts or "\0" in location:
        raise escapes
    path = model.parent / location
    if not path.is_file():
        raise ModelError(f"its data file {str(path)!r} is missing")
    folders = [model.parent.resolve(), *_cache_folders(model, path)]
    if not any(map(path.resolve().is_relative_to, folders)):
        raise escapes
    return DataFile.at(path)


def _cache_folders(model: Path, data: Path) -> list[Path]:
    """Where a Hugging Face cache keeps contents, if both files link into the same one."""
    if not (model.is_symlink() and data.is_symlink()):
        return []
    blobs, other = ((link.parent / link.readlink()).parent.resolve() for link in (model, data))
    if blobs != other or blobs.name != "blobs":
        return []
    return [blobs, blobs.parent.parent / "blobs"]
