"""Loading, optimizing, costing and saving from Python. No function changes what it is given."""

import dataclasses
import io
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack, overload

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from xrewrite import collector
from xrewrite.errors import ModelError, UsageError, located
from xrewrite.formats import loading
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.saving import Writer
from xrewrite.paths import file_path
from xrewrite.pipeline import Pipeline
from xrewrite.registry import make_context
from xrewrite.rewrites.engine.guards import missing_nodes
from xrewrite.rewrites.engine.options import Options
from xrewrite.targets import machines_for

if TYPE_CHECKING:
    from onnx import ModelProto

    from xrewrite.costmodel.estimate import Estimate
    from xrewrite.rewrites.engine.rules import Rule

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = "PathLike | ModelProto | ModuleOp"
Passes: TypeAlias = str | Sequence[str | ModulePass]

_ORIGIN = "xrewrite_origin"
"""On a module as a Python object: the files that it reads, which saving must not harm."""


def _borrowed(source: Source) -> Model:
    """The module is the caller's own, if one was given."""
    context = make_context(allow_unregistered=True)
    if isinstance(source, str | os.PathLike):
        return loading.load(context, Path(source))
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


def _lowered(source: Source, pipeline: Pipeline) -> Model:
    pipeline.lower(make_context(), (model := _owned(source)).module)
    return model


class MachineKeywords(TypedDict, total=False):
    """As the flags of the same names."""

    runtime: str
    hardware: PathLike
    threads: int
    dims: Mapping[str, int]


class OptimizeKeywords(MachineKeywords, total=False):
    opset: int
    skip: str | Iterable[str]
    keep: str | Iterable[str]
    rules: "Iterable[Rule]"
    """More rules for `-O`."""
    fused_kernels: bool
    """Whether the result is for a compiler, so that `xrw` ops stay in it. By default it isn't."""


def _pipeline(passes: Passes, keywords: Mapping[str, Any], known: Any) -> Pipeline:
    if unknown := keywords.keys() - known.__optional_keys__:
        raise UsageError(f"there is no option {min(unknown)!r}")
    given = {"fused_kernels": False, **keywords}
    opset, rules = given.pop("opset", None), given.pop("rules", ())
    if opset is not None and type(opset) is not int:
        raise UsageError(f"opset: expected a whole number, got {opset!r}")
    steps = [passes] if isinstance(passes, str) else passes
    return Pipeline(steps, Options(**given), opset=opset, extra_rules=rules)


@collector.paused()
def save(
    source: Source,
    path: PathLike,
    *,
    external_data: bool | None = None,
    **options: Unpack[MachineKeywords],
) -> None:
    """Write in the format of the extension. The options steer how `xrw` ops are lowered."""
    format, pipeline = Format.of(file_path(path)), _pipeline((), options, MachineKeywords)
    model = _owned(source) if format is Format.MLIR else _lowered(source, pipeline)
    Writer(format, external_data).save([model], path)


@collector.paused()
def to_proto(source: Source) -> "ModelProto":
    """The model with all its weights in memory, which limits it to 2 GB."""
    return _as_proto(_lowered(source, Pipeline()))


def _as_proto(model: Model) -> "ModelProto":
    from xrewrite.formats.protobuf.messages import pb

    Writer(Format.ONNX, external_data=False).write([model], stream := io.BytesIO(), None)
    return pb.ModelProto.FromString(stream.getvalue())


def _check_dimensions(module: ModuleOp, sizes: Mapping[str, int]) -> None:
    if sizes:
        from xrewrite.costmodel.bindings import check_names, dimension_names

        check_names(sizes, dimension_names(module, sizes))


@overload
def optimize(
    source: PathLike | ModuleOp, passes: Passes = ..., **options: Unpack[OptimizeKeywords]
) -> ModuleOp: ...
@overload
def optimize(
    source: "ModelProto", passes: Passes = ..., **options: Unpack[OptimizeKeywords]
) -> "ModelProto": ...
@collector.paused()
def optimize(
    source: Source, passes: Passes = "optimize", **options: Unpack[OptimizeKeywords]
) -> "ModuleOp | ModelProto":
    """`-O`, or else `passes`: a pipeline as for `-p`, or a list of pass objects and such texts.

    A `ModelProto` gives a `ModelProto`, and anything else a module.
    """
    pipeline = _pipeline(passes, options, OptimizeKeywords)
    model, context = _owned(source), make_context()
    if missing := missing_nodes(pipeline.keep, model.module):
        raise UsageError(f"--keep: there is no node {min(missing)!r}")
    _check_dimensions(model.module, pipeline.sizes)
    pipeline.run(context, model.module)
    for warning in context.journal.warnings:
        warnings.warn(warning, RuntimeWarning, stacklevel=3)
    if isinstance(source, str | os.PathLike | ModuleOp):
        return model.module
    pipeline.lower(context, model.module)
    return _as_proto(model)


@collector.paused()
def cost(source: Source, **options: Unpack[MachineKeywords]) -> "Estimate":
    """FLOPs, bytes and predicted seconds: `.total`, `.ops` and `.unknown`."""
    from xrewrite.costmodel.graph import GraphCost

    model, given = _borrowed(source), _pipeline((), options, MachineKeywords).options
    with located(name := str(model.path or "the model")):
        _check_dimensions(model.module, given.sizes)
        return GraphCost(model.module, machines_for(given)[0]).estimate(name, given.sizes)
