"""The passes and the dialects by name, each imported only when it is wanted."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from xrewrite import entry_points
from xrewrite.errors import UsageError

if TYPE_CHECKING:
    from xdsl.pattern_rewriter import RewritePattern

    from xrewrite.rewrites.engine.journal import JournalContext
    from xrewrite.rewrites.engine.rules import Rule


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
    from xrewrite.targets import all_targets

    found = {}
    for name, entry in PASSES.items():
        for rule in getattr(entry(), "rules", ()):
            found.setdefault(rule.name, (name, rule))
    found |= {rule.name: ("kernel-select", rule) for cls in all_targets() for rule in cls().rules()}
    found |= {rule.name: ("optimize", rule) for rule in entry_points.rules()}
    return iter(found.values())


def parse_passes(pipeline: str) -> Iterator[tuple[ModulePass, Collection[str]]]:
    """Each pass of a text such as `a,b{key=value}`, with the fields that the text gives it."""
    # mlir-opt wraps pipelines in anchors, and allows spaces after commas.
    text = pipeline.strip()
    while anchored := re.fullmatch(r"(?:builtin\.module|func\.func)\((.*)\)", text, re.DOTALL):
        text = anchored[1].strip()
    text = re.sub(r'("[^"]*")|\s*(,)\s*', r"\1\2", text)
    try:
        for spec in parse_pipeline(text):
            given = set(spec.normalize_parameter_names().parameters)
            yield _factory(spec.name)().from_spec(spec), given
    except (ArgSpecParseError, ValueError) as error:
        cause = str(error).strip().splitlines()[-1].strip()
        raise UsageError(f"bad pass or option in {pipeline!r}: {cause}") from None


@cache
def _factory(name: str) -> PassFactory:
    if name in PASSES:
        return PASSES[name]
    from xdsl.universe import Universe

    if (factory := Universe.get_multiverse().all_passes.get(name)) is None:
        raise ValueError(f"there is no pass {name!r}")
    return factory


def onnx_dialect() -> Dialect:
    """With what attaches to it: the rules of `canonicalize`, and what extensions know of ops."""
    from xrewrite.dialects.onnx import ONNX
    from xrewrite.dialects.onnx.base import Simplifiable

    Simplifiable.sources.add(_canonicalization)
    entry_points.installed()
    return ONNX


@cache
def _canonicalization() -> "RewritePattern":
    from xrewrite.rewrites.engine.foreign import RulePattern
    from xrewrite.rewrites.simplify import CANONICALIZATION

    return RulePattern(CANONICALIZATION)


def make_context(allow_unregistered: bool = False) -> "JournalContext":
    from xdsl.dialects import get_all_dialects

    from xrewrite.dialects.xrw import XRW
    from xrewrite.rewrites.engine.journal import JournalContext

    context = JournalContext(allow_unregistered)
    for name, factory in get_all_dialects().items():
        context.register_dialect(name, factory)
    context.load_dialect(onnx_dialect())
    context.load_dialect(XRW)
    return context
