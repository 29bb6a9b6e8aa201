"""The passes by name, each imported only when it is wanted, and how to run them."""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from xrewrite.errors import ModelError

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
    return iter(found.values())


def lowering() -> list[ModulePass]:
    """What makes any module fit to be written as ONNX."""
    return [PASSES[name]()() for name in ("lower-xrw", "legalize-onnx")]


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


def run_passes(context: "SettingsContext", passes: Iterable[ModulePass], module: ModuleOp) -> None:
    for step in passes:
        try:
            step.apply(context, module)
            if step.name not in PASSES:  # the tests verify after ours
                module.verify()
        except DiagnosticException as error:
            raise ModelError(f"{step.name} failed: {error}") from None
