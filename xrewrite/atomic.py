"""Files that appear whole, or not at all."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from xrewrite import paths

STAGED_NAME = ".xrewrite-{}.tmp"


@dataclass(frozen=True)
class Staged:
    """A file under a temporary name. It is locked for as long as its writer lives."""

    path: Path
    stream: BinaryIO

    def commit(self, entry: Path) -> None:
        """The caller has the folder `locked`."""
        self.stream.close()
        self.path.replace(entry)


@contextmanager
def replacing(path: Path) -> Generator[BinaryIO]:
    """A stream that becomes `path` once the block has succeeded."""
    if (entry := paths.entry_to_replace(path)) is None:
        with paths.open_stream(path) as stream:
            yield stream
        return
    with staged(entry.parent, statuses([entry])) as file:
        yield file.stream
        with locked(entry.parent):
            file.commit(entry)


def statuses(files: Iterable[Path]) -> list[os.stat_result]:
    """Of those that exist."""
    found = []
    for file in files:
        with suppress(OSError):
            found.append(file.stat())
    return found


@contextmanager
def staged(folder: Path, replaced: Sequence[os.stat_result]) -> Generator[Staged]:
    """A new file, which at no time more people can read than any of those that it replaces."""
    path = folder / STAGED_NAME.format(os.urandom(6).hex())
    mode = 0o600 if replaced else 0o666
    try:
        while True:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                _lock(stream.fileno())
                if not path.exists():
                    continue  # before it was locked, another writer took it for abandoned
                if replaced:
                    _inherit_access(path, replaced)
                yield Staged(path, stream)
                return
    finally:
        path.unlink(missing_ok=True)


def _inherit_access(path: Path, replaced: Sequence[os.stat_result]) -> None:
    first, own = replaced[0], path.stat()
    if (own.st_uid, own.st_gid) != (first.st_uid, first.st_gid):
        with suppress(OSError):  # as far as this user may
            os.chown(path, -1, first.st_gid)
            os.chown(path, first.st_uid, -1)
    mode, group = 0o777, path.stat().st_gid
    for status in replaced:
        # Members of another group had only the rights of others.
        for_group = 0o070 if status.st_gid == group else (status.st_mode & 0o007) << 3
        mode &= status.st_mode & (0o707 | for_group)
    path.chmod(mode)


@contextmanager
def locked(folder: Path) -> Generator[None]:
    """Writers in one folder commit in turns, and each clears away what killed ones left."""
    with ExitStack() as stack:
        with suppress(PermissionError):  # a folder that may be written to but not read
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            if _lock(descriptor):
                _remove_abandoned(folder)
        yield


def _remove_abandoned(folder: Path) -> None:
    for path in filter(os.path.isfile, folder.glob(STAGED_NAME.format("[0-9a-f]" * 12))):
        with suppress(OSError), open(path, "rb") as stream:
            if _lock(stream.fileno(), wait=False):
                path.unlink()


def _lock(descriptor: int, *, wait: bool = True) -> bool:
    """Until it is closed. Windows and some network file systems have no such locks."""
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return False
    return True
