"""An optimizer for ONNX graphs, built on xDSL. docs/embedding.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xrewrite.api import cost, load, optimize, save, to_proto
    from xrewrite.errors import ModelError, UsageError, XrewriteError
    from xrewrite.rewrites.attention.passes import AttentionDecomposePass, AttentionFusePass
    from xrewrite.rewrites.bias_fold import BiasFoldPass
    from xrewrite.rewrites.concat_fuse import ConcatFusePass
    from xrewrite.rewrites.idiom_fuse import IdiomFusePass
    from xrewrite.rewrites.kernel_select import KernelSelectPass
    from xrewrite.rewrites.legalize import LegalizePass
    from xrewrite.rewrites.lower_xrw import LowerXrwPass
    from xrewrite.rewrites.opsets import RaiseOpsetPass
    from xrewrite.rewrites.optimize import OptimizePass
    from xrewrite.rewrites.scale_fold import ScaleFoldPass
    from xrewrite.rewrites.shapes import InferShapesPass
    from xrewrite.rewrites.simplify import SimplifyPass
    from xrewrite.rewrites.slice_hoist import SliceHoistPass
    from xrewrite.rewrites.to_linalg import ConvertToLinalgPass

__all__ = [
    "AttentionDecomposePass",
    "AttentionFusePass",
    "BiasFoldPass",
    "ConcatFusePass",
    "ConvertToLinalgPass",
    "IdiomFusePass",
    "InferShapesPass",
    "KernelSelectPass",
    "LegalizePass",
    "LowerXrwPass",
    "ModelError",
    "OptimizePass",
    "RaiseOpsetPass",
    "ScaleFoldPass",
    "SimplifyPass",
    "SliceHoistPass",
    "UsageError",
    "XrewriteError",
    "cost",
    "load",
    "optimize",
    "save",
    "to_proto",
]


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, since the commands need few of them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name.endswith("Pass"):
        from xrewrite.registry import PASSES

        return next(entry for entry in PASSES.values() if entry.class_name == name)()
    return getattr(import_module(f"xrewrite.{'errors' if name.endswith('Error') else 'api'}"), name)
