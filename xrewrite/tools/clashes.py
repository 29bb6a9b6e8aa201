"""Refusing, before any work, an output that can't be made or that would destroy another file."""

import argparse
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from xrewrite.errors import UsageError, located
from xrewrite.formats.data_files import is_data_name
from xrewrite.formats.neighbours import Reads, refuse_data_file
from xrewrite.formats.references import MODEL_SUFFIXES
from xrewrite.paths import all_hops, entry_to_replace, hops

STANDARD_INPUT, STANDARD_OUTPUT = Path("/dev/stdin"), Path("/dev/stdout")
"""Only to compare with: the shell may have led them to files."""


def side_inputs(args: argparse.Namespace) -> list[Path]:
    files = [args.inputs] if args.inputs else []
    if args.hardware:
        from xrewrite.costmodel.hardware import profile_path

        files.append(profile_path(args.hardware))
    return files


def refuse_clashes(
    *,
    models: Sequence[Path] = (),
    others: Sequence[Path] = (),
    model_output: Path | None = None,
    report: Path | None = None,
) -> None:
    """`models` and `others` are the inputs. Only a model may be written over a model."""
    if model_output:
        _refuse(model_output, others, "an input")
    if report:
        _refuse(report, [*models, *others], "an input")
        _refuse(report, filter(None, [model_output]), "the output model")
        if os.path.isfile(report) and _is_model(report):
            raise UsageError(f"{report}: writing it would replace a model")
        if model_output and _is_data_of(model_output, report):
            raise UsageError(f"{report}: writing it would replace the weights of the output model")
    for output in filter(None, [model_output, report]):
        with located(output):
            if output is not STANDARD_OUTPUT and (entry := entry_to_replace(output)):
                may_be_data = entry.exists() and not _is_model(entry)
                sources = set(models) - {STANDARD_INPUT} if may_be_data else ()
                refuse_data_file(entry, Reads.of(sources).entries)


def _is_model(path: Path) -> bool:
    return hops(path)[-1].suffix.lower() in MODEL_SUFFIXES


def _refuse(output: Path, files: Iterable[Path], what: str) -> None:
    if any(_is_same_file(output, file) for file in files):
        raise UsageError(f"{output}: writing it would replace {what}")


def _is_same_file(path: Path, other: Path) -> bool:
    """Pipes and devices can be shared."""
    with suppress(OSError):
        return path.samefile(other) and path.is_file()
    return hops(path)[-1] == hops(other)[-1]


def _is_data_of(model: Path, path: Path) -> bool:
    entries = all_hops([model])
    folders = {entry.parent for entry in entries}
    return any(
        hop.parent in folders and is_data_name(entry, hop.name)
        for hop in hops(path)
        for entry in entries
    )
