"""The passes by name, each imported only when it is wanted, and how to run them."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException

from xrewrite import extensions
from xrewrite.errors import ModelError, UsageError

if TYPE_CHECKING:
    from xrewrite.rewrites.rules import Rule
    from xrewrite.rewrites.settings import Settings, SettingsContext


class PassEntry(NamedTuple):
    module: str
    class_name: str
    summary: str

    def __call__(self) -> type[ModulePass]:
        return getattr(import_module(f"xrewrite.rewrites.{self.module}"), self.class_name)


PASSES = {
    "simplify": PassEntry(
        "simplify", "SimplifyPass", "fold constants, and remove shape arithmetic and no-ops"
    ),
    "scale-fold": PassEntry("scale_fold", "ScaleFoldPass", "fold constant scales into weights"),
    "concat-fuse": PassEntry(
        "concat_fuse", "ConcatFusePass", "replace the many small kernels around a concat by a few"
    ),
    "slice-hoist": PassEntry(
        "slice_hoist", "SliceHoistPass", "slice first, so that unused rows are never computed"
    ),
    "attention-fuse": PassEntry(
        "attention.passes", "AttentionFusePass", "recognize attention as xrw.attention"
    ),
    "attention-decompose": PassEntry(
        "attention.passes", "AttentionDecomposePass", "expand xrw.attention into plain ops"
    ),
    "idiom-fuse": PassEntry(
        "idiom_fuse", "IdiomFusePass", "turn norms, activations and rotations into single ops"
    ),
    "bias-fold": PassEntry(
        "bias_fold", "BiasFoldPass", "remove biases that cancel, or that a later one can take"
    ),
    "kernel-select": PassEntry(
        "kernel_select", "KernelSelectPass", "respell ops as others that run faster"
    ),
    "optimize": PassEntry("optimize", "OptimizePass", "all that pay, until nothing changes"),
    "raise-opset": PassEntry("opsets", "RaiseOpsetPass", "raise the opset: --raise-opset=to=N"),
    "lower-xrw": PassEntry(
        "lower_xrw", "LowerXrwPass", "turn xrw ops into ONNX ones (implied by ONNX output)"
    ),
    "convert-onnx-to-linalg": PassEntry(
        "to_linalg", "ConvertToLinalgPass", "lower to linalg, tensor and arith, for a compiler"
    ),
    "infer-shapes": PassEntry(
        "shapes", "InferShapesPass", "write the shape of each value into the model"
    ),
    "legalize-onnx": PassEntry(
        "legalize",
        "LegalizePass",
        "turn onnx-mlir's own ops into ONNX ones (implied by ONNX output)",
    ),
}

PassFactory = Callable[[], type[ModulePass]]


def all_rules() -> "Iterator[tuple[str, Rule]]":
    """Each rule that --skip can name, with its pass."""
    found = {}
    for name, entry in PASSES.items():
        for rule in getattr(entry(), "rules", ()):
            found.setdefault(rule.name, (name, rule))
    found |= {rule.name: ("optimize", rule) for rule in extensions.rules()}
    return iter(found.values())


def build_passes(pipelines: Iterable[str | ModulePass]) -> list[ModulePass]:
    """A text is a pipeline, as in `a,b{key=value}`."""
    passes = []
    for pipeline in pipelines:
        if isinstance(pipeline, ModulePass):
            passes.append(pipeline)
            continue
        # mlir-opt wraps pipelines in anchors, and allows spaces after commas.
        text = pipeline.strip()
        while anchored := re.fullmatch(r"(?:builtin\.module|func\.func)\((.*)\)", text, re.DOTALL):
            text = anchored[1].strip()
        text = re.sub(r'("[^"]*")|\s*(,)\s*', r"\1\2", text)
        try:
            passes += (_factory(spec.name)().from_spec(spec) for spec in parse_pipeline(text))
        except (ArgSpecParseError, ValueError) as error:
            cause = str(error).strip().splitlines()[-1].strip()
            raise UsageError(f"bad pass or option in {pipeline!r}: {cause}") from None
    return passes


@cache
def _factory(name: str) -> PassFactory:
    if name in PASSES:
        return PASSES[name]
    from xdsl.universe import Universe

    if (factory := Universe.get_multiverse().all_passes.get(name)) is None:
        raise ValueError(f"there is no pass {name!r}")
    return factory


def check_settings(settings: "Settings", module: ModuleOp | None = None) -> None:
    """A name that is mistyped is an error, even if no pass would ask for it."""
    from xrewrite.rewrites.settings import RUNTIMES

    if settings.runtime not in RUNTIMES:
        raise UsageError(f"the runtime must be one of {', '.join(RUNTIMES)}")
    if settings.hardware_name != "cpu":
        _ = settings.hardware
    if settings.skip:
        rules = (*settings.rules, *(rule for _, rule in all_rules()))
        if unknown := settings.skip - {*PASSES, *(rule.name for rule in rules)}:
            raise UsageError(
                f"--skip: there is no pass or rule {min(unknown)!r} (see --list-rules)"
            )
    if module is not None and (missing := settings.missing_from(module)):
        raise UsageError(f"--keep: there is no node {min(missing)!r}")


def make_context(settings: "Settings", allow_unregistered: bool = False) -> "SettingsContext":
    from xdsl.dialects import get_all_dialects

    from xrewrite.dialects.onnx import ONNX
    from xrewrite.dialects.xrw import XRW
    from xrewrite.rewrites.settings import SettingsContext

    context = SettingsContext(allow_unregistered, settings=settings)
    for name, factory in get_all_dialects().items():
        context.register_dialect(name, factory)
    context.load_dialect(ONNX)
    context.load_dialect(XRW)
    return context


def run_pass(context: Context, step: ModulePass, module: ModuleOp) -> None:
    try:
        if step.name in PASSES:
            step.apply(context, module)  # the tests verify after ours
        else:
            _run_foreign(context, step, module)
    except DiagnosticException as error:
        raise ModelError(f"{step.name} failed: {error}") from None
    except Exception as error:
        if not type(step).__module__.startswith("xdsl."):
            raise
        # xDSL's passes refuse a module, or miss a tool, with any kind of exception.
        raise ModelError(f"{step.name} failed: {str(error) or type(error).__name__}") from error


def _run_foreign(context: Context, step: ModulePass, module: ModuleOp) -> None:
    from xrewrite.rewrites.foreign import obeying
    from xrewrite.rewrites.settings import settings_of

    with obeying(settings_of(context), module):
        step.apply(context, module)
    module.verify()


def run_passes(context: "SettingsContext", passes: Iterable[ModulePass], module: ModuleOp) -> None:
    for step in passes:
        if step.name not in context.settings.skip:
            run_pass(context, step, module)


def lower(context: Context, module: ModuleOp, *, is_from_onnx: bool = False) -> None:
    """Make any module fit to be written as ONNX."""
    has_own_ops = any(op.name.startswith("xrw.") for op in module.walk())
    names = ["legalize-onnx"] * (not is_from_onnx) + ["lower-xrw"] * has_own_ops
    for name in names:
        run_pass(context, PASSES[name]()(), module)
