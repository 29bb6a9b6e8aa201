"""The data files of an output: what they may be called, and which may be replaced or removed."""

import itertools
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from xrewrite.formats.neighbours import Neighbours, Reads
from xrewrite.paths import hops

# Readers refuse a location with a drive, a backslash or `..`, and text can't hold every character.
_UNFIT = re.compile(
    r"(?<=^.):|\\|\.(?=\.|\Z)|[\0-\x1f\x7f-\x9f\u202a-\u2069\ud800-\udfff]", re.DOTALL
)
_MAX_STEM_BYTES = 240


def _stem(model: Path) -> str:
    return _UNFIT.sub("_", model.name).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")


def usual_name(model: Path) -> str:
    return f"{_stem(model)}.data"


def is_data_name(model: Path, name: str) -> bool:
    """The usual name or a spare one, which is odd enough that such a file is surely ours."""
    return re.fullmatch(rf"{re.escape(_stem(model))}(\.xr\d+)?\.data", name) is not None


class DataFiles:
    """Ask only while the folder is locked, and before the model is replaced."""

    def __init__(self, path: Path, model: Path, spared: Collection[Path]) -> None:
        self._model, self._spared, self._usual = model, spared, usual_name(model)
        self._link_folder = hops(path)[0].parent
        self._others = Neighbours(model, {model.parent, self._link_folder})

    @cached_property
    def _old(self) -> Reads:
        return Reads.of([self._model])

    def is_free(self, name: str) -> bool:
        """Whether no other model would notice if the file were made, replaced or removed."""
        entry, link = self._model.with_name(name), self._link_folder / name
        if any(path in self._spared or self._others.read(path) for path in (entry, link)):
            return False
        if os.path.lexists(link) and entry not in hops(link):
            return False
        if not entry.exists():
            return True
        # A damaged model may read any file, but for the spare ones that were written after it.
        others = self._others.beside
        is_newer = name != self._usual and entry.stat().st_mtime > others.unsure_until
        return entry.is_file() and (others.is_sure or is_newer)

    def unread_name(self) -> str:
        """The first that is free, and that the old model doesn't read either."""
        spare = (f"{_stem(self._model)}.xr{number}.data" for number in itertools.count(1))
        return next(
            name
            for name in filter(self.is_free, itertools.chain([self._usual], spare))
            if (entry := self._model.with_name(name)) not in self._old.entries
            if self._old.is_sure or not entry.exists()
        )

    def stale(self) -> set[str]:
        """Those that can go with the old model. A file that the user has named never does."""
        names = {path.name for path in self._model.parent.glob("*.data")}
        return {
            name
            for name in names
            if is_data_name(self._model, name)
            if name != self._usual or self._model.with_name(name) in self._old.entries
            if self.is_free(name)
        }

    def link(self, name: str) -> None:
        """Runtimes look for data beside the name by which a model is opened."""
        if not os.path.lexists(link := self._link_folder / name):
            link.symlink_to(os.path.relpath(self._model.with_name(name), self._link_folder))

    def remove(self, names: Iterable[str]) -> None:
        for folder, name in itertools.product({self._link_folder, self._model.parent}, names):
            with suppress(OSError):  # a leftover is no reason to fail
                (folder / name).unlink()
