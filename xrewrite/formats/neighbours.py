"""Which files the models around an output read, and so must stay as they are."""

import math
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from xrewrite.atomic import STAGED_NAME, statuses
from xrewrite.errors import ModelError
from xrewrite.formats.references import MODEL_SUFFIXES, data_locations
from xrewrite.paths import all_hops, hops

_NEVER_DATA = (*MODEL_SUFFIXES, ".json", ".csv", ".html", ".toml", ".txt")


@dataclass(frozen=True)
class Reads:
    """What some models read."""

    entries: set[Path] = field(default_factory=set)
    unsure_until: float = -math.inf
    """When the newest of those that can't be read was last changed."""

    @staticmethod
    def of(models: Iterable[Path]) -> "Reads":
        unreadable, named = list[Path](), set[Path]()
        for model in filter(os.path.isfile, models):
            if (locations := data_locations(model)) is None:
                unreadable.append(model)
            named.update(model.parent / location for location in locations or ())
        return Reads(
            all_hops(named),
            max((status.st_ctime for status in statuses(unreadable)), default=-math.inf),
        )

    @property
    def is_sure(self) -> bool:
        return self.unsure_until == -math.inf


@dataclass(frozen=True)
class Neighbours:
    """The models in some folders, other than `output` and links to it."""

    output: Path
    folders: Collection[Path]

    def read(self, entry: Path) -> bool:
        """Also if it is missing: a new file of that name would give a model the wrong weights."""
        return entry in self.beside.entries or (
            os.path.lexists(entry) and entry in self._above.entries
        )

    @cached_property
    def beside(self) -> Reads:
        try:
            files = [path for folder in self.folders for path in folder.iterdir()]
        except PermissionError:
            return Reads(unsure_until=math.inf)
        return self._reads(files)

    @cached_property
    def _above(self) -> Reads:
        """A model may keep its data in a subfolder."""
        return self._reads(
            Path(folder, name)
            for folder in self.output.parents[1:]
            if os.access(folder, os.R_OK)
            for name in os.listdir(folder)
            if name.lower().endswith(MODEL_SUFFIXES)
        )

    def _reads(self, files: Iterable[Path]) -> Reads:
        return Reads.of(
            file
            for file in files
            if self.output not in (hops(file) if os.path.islink(file) else [file])
            and not file.match(STAGED_NAME.format("*"))
        )


def refuse_data_file(entry: Path, read_by_input: Collection[Path]) -> None:
    """No output takes the place of a model's weights."""
    if entry in read_by_input:
        raise ModelError("the input keeps its weights in this file")
    may_be_data = entry.exists() and entry.suffix.lower() not in _NEVER_DATA
    if may_be_data and Neighbours(entry, [entry.parent]).read(entry):
        raise ModelError("a model keeps its weights in this file")
