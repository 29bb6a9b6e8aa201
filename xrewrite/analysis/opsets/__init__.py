"""How far the opset of a model can be raised."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.opsets import meaning, runtime
from xrewrite.analysis.opsets.obstacle import Obstacle
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.base import OnnxOp, opset_of

_HIGHEST = 23
"""No rewrite has use for a later opset in onnxruntime, so its kernels are listed only this far."""


def why_not_raise(module: ModuleOp, opset: int, facts: Facts) -> str | None:
    """Why the model would be wrong or invalid in that opset. A missing kernel is no reason."""
    for op, obstacle in _obstacles(module, facts):
        if opset in obstacle.opsets and obstacle.is_refused:
            return f"{op.describe()} can't go to opset {obstacle.opsets.start}: {obstacle.reason}"
    return None


def highest_opset(module: ModuleOp, facts: Facts) -> int:
    """In each opset from the model's own to this one, onnxruntime runs it as it does now."""
    limits = [obstacle.opsets.start - 1 for _, obstacle in _obstacles(module, facts)]
    return max(opset_of(module), min([_HIGHEST, *limits]))


def _obstacles(module: ModuleOp, facts: Facts) -> Iterator[tuple[OnnxOp, Obstacle]]:
    """Those that lie ahead of each op. A local function has an opset of its own."""
    for function in graphs.functions(module):
        own = opset_of(function)
        for op in graphs.all_ops(function):
            if isinstance(op, OnnxOp):
                found = (*meaning.obstacles(op, own, facts), *runtime.obstacles(op, own, facts))
                yield from ((op, obstacle) for obstacle in found if own < obstacle.opsets.start)
