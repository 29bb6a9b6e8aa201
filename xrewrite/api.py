"""Loading, optimizing, costing and saving from Python. No function changes what it is given."""

import dataclasses
import io
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypedDict, Unpack, overload

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from xrewrite import collector
from xrewrite.errors import ModelError, UsageError, located
from xrewrite.formats import loading
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.saving import Writer
from xrewrite.paths import file_path
from xrewrite.pipeline import (
    build_passes,
    check_settings,
    lower,
    make_context,
    run_passes,
)
from xrewrite.rewrites.settings import Runtime, Settings

if TYPE_CHECKING:
    from onnx import ModelProto

    from xrewrite.costmodel.estimate import Estimate
    from xrewrite.rewrites.rules import Rule

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = "PathLike | ModelProto | ModuleOp"

_ORIGIN = "xrewrite_origin"
"""On a module as a Python object: the files that it reads, which saving must not harm."""


def _borrowed(source: Source) -> Model:
    """The module is the caller's own, if one was given."""
    if isinstance(source, str | os.PathLike):
        return loading.load(make_context(Settings(), allow_unregistered=True), Path(source))
    if isinstance(source, ModuleOp):
        try:
            source.verify()
        except DiagnosticException as error:
            raise ModelError(str(error)) from None
        return Model(source, *vars(source).get(_ORIGIN, ()))
    if type(source).__name__ != "ModelProto":
        raise UsageError(
            f"expected a path, a ModelProto or a ModuleOp, got {type(source).__name__}"
        )
    return loading.adopt(source)


def _owned(source: Source) -> Model:
    model = _borrowed(source)
    if model.module is source:
        model = dataclasses.replace(model, module=model.module.clone())
    vars(model.module)[_ORIGIN] = model.path, model.data_files
    return model


@collector.paused()
def load(source: Source) -> ModuleOp:
    """A model in the `onnx` dialect. The weights of a file stay in it until they are needed."""
    from xrewrite.analysis.value_types import fill_unknown_types

    fill_unknown_types(module := _owned(source).module)
    return module


def _lowered(source: Source, settings: Settings) -> Model:
    lower(make_context(settings), (model := _owned(source)).module)
    return model


@collector.paused()
def save(
    source: Source,
    path: PathLike,
    *,
    external_data: bool | None = None,
    runtime: Runtime = "portable",
    hardware: PathLike = "cpu",
) -> None:
    """Write in the format of the extension. `runtime` and `hardware` steer how `xrw` is lowered."""
    format = Format.of(file_path(path))
    settings = _settings({"runtime": runtime, "hardware": hardware})
    check_settings(settings)
    model = _owned(source) if format is Format.MLIR else _lowered(source, settings)
    Writer(format, external_data).save([model], path)


@collector.paused()
def to_proto(source: Source) -> "ModelProto":
    """The model with all its weights in memory, which limits it to 2 GB."""
    return _as_proto(_lowered(source, Settings()))


def _as_proto(model: Model) -> "ModelProto":
    from xrewrite.formats.protobuf.messages import pb

    Writer(Format.ONNX, external_data=False).write([model], stream := io.BytesIO(), None)
    return pb.ModelProto.FromString(stream.getvalue())


Passes: TypeAlias = str | Sequence[str | ModulePass]


class Options(TypedDict, total=False):
    """As the flags of the same names, but for the last two."""

    runtime: Runtime
    hardware: PathLike
    dims: Mapping[str, int]
    skip: str | Iterable[str]
    keep: str | Iterable[str]
    rules: "Iterable[Rule]"
    """More rules for `-O`."""
    fused_kernels: bool
    """Whether the result is for a compiler, so that `xrw` ops stay in it. By default it isn't."""


def _settings(options: Options) -> Settings:
    if unknown := options.keys() - Options.__optional_keys__:
        raise UsageError(f"there is no option {min(unknown)!r}")
    return Settings(
        skip=_names("skip", options.get("skip", ())),
        keep=_names("keep", options.get("keep", ())),
        dims=_sizes(options.get("dims")),
        hardware_name=os.fspath(options.get("hardware", "cpu")),
        runtime=options.get("runtime", "portable"),
        rules=tuple(options.get("rules", ())),
        fused_kernels=options.get("fused_kernels", False),
    )


def _names(option: str, given: object) -> frozenset[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option}: expected a name or a list of names, got {given!r}")
    return frozenset(map(str, names))


def _sizes(given: object) -> dict[str, int]:
    if not isinstance(sizes := given or {}, Mapping):
        raise UsageError(f"dims: expected a dictionary from names to sizes, got {given!r}")
    for name, size in sizes.items():
        is_whole = isinstance(size, numbers.Integral) and not isinstance(size, bool)
        if not (isinstance(name, str) and is_whole and 0 <= int(size) < 1 << 31):
            raise UsageError(f"dims: {name!r} needs a whole size from 0 to 2^31 - 1, not {size!r}")
    return {name: int(size) for name, size in sizes.items()}


def _check_dimensions(module: ModuleOp, sizes: Mapping[str, int]) -> None:
    if sizes:
        from xrewrite.costmodel.sizes import check_names, dimension_names

        check_names(sizes, dimension_names(module, sizes))


@overload
def optimize(
    source: PathLike | ModuleOp, passes: Passes = ..., **options: Unpack[Options]
) -> ModuleOp: ...
@overload
def optimize(
    source: "ModelProto", passes: Passes = ..., **options: Unpack[Options]
) -> "ModelProto": ...
@collector.paused()
def optimize(
    source: Source, passes: Passes = "optimize", **options: Unpack[Options]
) -> "ModuleOp | ModelProto":
    """`-O`, or else `passes`: a pipeline as for `-p`, or a list of pass objects and such texts.

    A `ModelProto` gives a `ModelProto`, and anything else a module.
    """
    settings = _settings(options)
    steps = build_passes([passes] if isinstance(passes, str) else passes)
    model, context = _owned(source), make_context(settings)
    check_settings(settings, model.module)
    _check_dimensions(model.module, settings.dims)
    run_passes(context, steps, model.module)
    if isinstance(source, str | os.PathLike | ModuleOp):
        return model.module
    lower(context, model.module)
    return _as_proto(model)


@collector.paused()
def cost(source: Source, *, hardware: PathLike = "cpu", dims: Mapping[str, int] = {}) -> "Estimate":
    """FLOPs, bytes and predicted seconds: `.total`, `.ops` and `.unknown`."""
    from xrewrite.costmodel.graph import GraphCost
    from xrewrite.costmodel.hardware import load_hardware

    model, sizes = _borrowed(source), _sizes(dims)
    with located(name := str(model.path or "the model")):
        _check_dimensions(model.module, sizes)
        return GraphCost(model.module, load_hardware(str(hardware))).estimate(name, sizes)
