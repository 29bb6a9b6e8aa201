"""What each release loads. The limits were found by loading models in 1.17 to 1.32."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp

from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.base import OnnxOp, opset_of, opsets_of
from xrewrite.rewrites.engine.target import Version
from xrewrite.targets.onnxruntime import kernels

_CEILINGS = {
    (1, 17): (9, 20, 4),
    (1, 18): (10, 21, 5),
    (1, 21): (10, 22, 5),
    (1, 23): (11, 23, 5),
    (1, 24): (13, 25, 5),
    (1, 25): (13, 26, 5),
    (1, 32): (14, 28, 5),
}
"""The IR version, the opset, and the opset of `ai.onnx.ml`, wherever one of them rose."""

OLDEST, NEWEST = min(_CEILINGS), max(_CEILINGS)


def max_opset(version: Version) -> int:
    return max(opset for first, (_, opset, _) in _CEILINGS.items() if first <= version)


def oldest_for(module: ModuleOp) -> Version | None:
    """As far as versions and ops tell. A kernel for a rare element type may have come later."""
    opset = max(map(opset_of, [module, *graphs.functions(module)]))
    needs = graphs.ir_version(module), opset, opsets_of(module).get("ai.onnx.ml", 1)
    for version, ceilings in _CEILINGS.items():
        if all(need <= ceiling for need, ceiling in zip(needs, ceilings)):
            return max([version, *_first_releases(module, opset)])
    return None


def _first_releases(module: ModuleOp, opset: int) -> Iterator[Version]:
    for op in graphs.all_ops(module):
        if not isinstance(op, OnnxOp):
            continue
        first_opset, version = kernels.NEEDED_TO_LOAD.get(op.key, (0, OLDEST))
        if opset >= first_opset:
            yield version
        if op.key == kernels.MULTI_HEAD_ATTENTION and op.input(5):  # with a mask
            yield kernels.USABLE_FROM[op.key]
