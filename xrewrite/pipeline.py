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
    for name, entry in PASSES.items():
        yield from ((name, rule) for rule in getattr(entry(), "rules", ()))


def make_context(settings: "Settings", allow_unregistered: bool = False) -> "SettingsContext":
    from xdsl.dialects import get_all_dialects

    from xrewrite.dialects.onnx import ONNX
    from xrewrite.rewrites.settings import SettingsContext

    context = SettingsContext(allow_unregistered, settings=settings)
    for name, factory in get_all_dialects().items():
        context.register_dialect(name, factory)
    context.load_dialect(ONNX)
    return context


def run_passes(context: "SettingsContext", passes: Iterable[ModulePass], module: ModuleOp) -> None:
    for step in passes:
        try:
            step.apply(context, module)
            if step.name not in PASSES:  # the tests verify after ours
                module.verify()
        except DiagnosticException as error:
            raise ModelError(f"{step.name} failed: {error}") from None
