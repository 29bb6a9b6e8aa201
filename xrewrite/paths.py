"""What the name of an output stands for: a file, perhaps behind links, or a stream."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from xrewrite.errors import ModelError, UsageError

_MAX_LINKS = 40


def file_path(name: str | os.PathLike[str]) -> Path:
    """`Path` alone would take `new/` for `new`, and an empty name for the current folder."""
    text = os.fspath(name)
    if os.path.basename(text) in ("", ".", "..") or "\0" in text or os.path.isdir(text):
        raise UsageError(f"{text!r} is not the name of a file")
    return Path(text)


def hops(path: Path) -> list[Path]:
    """The folder entries by which `path` leads to a file. Replacing any changes what it opens."""
    entries = [Path(os.path.realpath(path.parent), path.name)]
    while os.path.islink(last := entries[-1]) and len(entries) <= _MAX_LINKS:
        path = last.parent / last.readlink()
        entries.append(Path(os.path.realpath(path.parent), path.name))
    return entries


def all_hops(paths: Iterable[Path]) -> set[Path]:
    return {entry for path in paths for entry in hops(path)}


def entry_to_replace(path: Path) -> Path | None:
    """Where a new file must go for `path` to open it. None for a pipe, device or descriptor."""
    try:
        if not stat.S_ISREG(path.stat().st_mode) or _descriptor(path) is not None:
            return None
    except FileNotFoundError:
        pass
    entries = hops(path)
    entry = entries[0 if any(map(_is_cached, entries)) else -1]
    if _is_cached(entry):
        raise ModelError("it is among the blobs of a Hugging Face cache, which must not change")
    entry.parent.stat()  # a missing folder is reported now
    return entry


def open_stream(path: Path) -> BinaryIO:
    """`/dev/stdout` goes on where the shell left off, which opening it by name would not."""
    descriptor = _descriptor(path)
    return open(path if descriptor is None else os.dup(descriptor), "wb")


def _descriptor(path: Path) -> int | None:
    descriptors = Path(os.path.realpath("/dev/fd"))
    return next((int(entry.name) for entry in hops(path) if entry.parent == descriptors), None)


def _is_cached(entry: Path) -> bool:
    """In `models--*/blobs` of a Hugging Face cache, or in the `blobs/ab` that its models share."""
    owners = (folder.parent for folder in entry.parents[:2] if folder.name == "blobs")
    return any(
        owner.match("*s--*") or (owner / "snapshots").is_dir() or any(owner.glob("models--*"))
        for owner in owners
    )
