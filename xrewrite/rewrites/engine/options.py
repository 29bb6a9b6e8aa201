"""The options that passes share. They are fields of each pass, and flags of the commands."""

import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from xrewrite.errors import UsageError

MAX_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class Options:
    """From Python, `skip` and `keep` also take one name, and `dims` a dictionary."""

    runtime: str = "portable"
    """The name of a target, perhaps with `==` and a version."""
    hardware: str | None = None
    """A profile's name or file. By default, the one that the target names."""
    threads: int = 1
    """How many cores the model will have."""
    dims: tuple[str, ...] = ()
    """The expected sizes of symbolic dimensions, each as `NAME=SIZE`."""
    skip: tuple[str, ...] = ()
    """Passes and rules to leave out."""
    keep: tuple[str, ...] = ()
    """Nodes that must stay, with the same results. A node is named by itself or by a result."""
    fused_kernels: bool | None = None
    """Whether `xrw` ops stay, for a compiler. By default they do, unless a runtime is named."""

    def __post_init__(self) -> None:
        if not isinstance(self.runtime, str):
            raise UsageError(f"runtime: expected a name, got {self.runtime!r}")
        if not _is_whole(self.threads, range(1, MAX_THREADS + 1)):
            raise UsageError(f"threads: expected 1 to {MAX_THREADS}, got {self.threads!r}")
        vars(self).update(
            hardware=None if self.hardware is None else os.fspath(self.hardware),
            dims=tuple(f"{name}={size}" for name, size in _sizes(self.dims).items()),
            skip=_names("skip", self.skip),
            keep=_names("keep", self.keep),
        )

    @cached_property
    def sizes(self) -> dict[str, int]:
        return _sizes(self.dims)


def _is_whole(number: object, allowed: range) -> bool:
    return (
        isinstance(number, numbers.Integral) and type(number) is not bool and int(number) in allowed
    )


def _names(option: str, given: object) -> tuple[str, ...]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option}: expected a name or a list of names, got {given!r}")
    return tuple(sorted(set(map(str, names))))


def _sizes(given: object) -> dict[str, int]:
    if isinstance(given, tuple) and all(isinstance(text, str) for text in given):
        parts = (text.rpartition("=") for text in given)
        given = {name: int(size) if size.isdecimal() else size for name, _, size in parts}
    if not isinstance(sizes := given or {}, Mapping):
        raise UsageError(f"dims: expected a dictionary from names to sizes, got {given!r}")
    for name, size in sizes.items():
        if not (isinstance(name, str) and _is_whole(size, range(1 << 31))):
            raise UsageError(f"dims: {name!r} needs a whole size from 0 to 2^31 - 1, not {size!r}")
    return {name: int(size) for name, size in sizes.items()}
