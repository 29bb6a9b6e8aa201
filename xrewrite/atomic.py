"""Files that appear whole, or not at all."""

import os
import shutil
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def is_special(path: Path) -> bool:
    """Such as a device or a pipe, which must not be renamed over."""
    return path.exists() and not path.is_file()


@contextmanager
def replacing(path: Path) -> Generator[BinaryIO]:
    """A stream that becomes `path` once the block has succeeded."""
    if is_special(path):
        with open(path, "wb") as stream:
            yield stream
        return
    staged = path.with_name(f".xrewrite-{os.urandom(6).hex()}.tmp")
    try:
        with open(staged, "xb") as stream:
            if path.exists():
                shutil.copymode(path, staged)
            yield stream
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
