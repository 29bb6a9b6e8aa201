"""How far the opset of a model can be raised."""

from collections.abc import Iterator

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx.base import KNOWN_OPSETS, OnnxOp, opset_of
from xrewrite.dialects.onnx.catalog import BY_OP_TYPE, has_old_spellings
from xrewrite.dialects.onnx.elements import FLOAT, FLOAT16
from xrewrite.dialects.onnx.structure import CustomOp

_LACKED_FROM_22 = (
    *("Bernoulli", "Dropout", "GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)
_ONLY_FOR_FLOATS = (
    *("Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Selu"),
    *("Softplus", "Softsign", "ThresholdedRelu"),
)
_CHANGED = (
    *("AveragePool", "BatchNormalization", "Dropout", "Hardmax", "LogSoftmax", "RoiAlign"),
    *("Scan", "Scatter", "Slice", "TopK"),
)
"""The ops that some opset changed, beyond those that onnx-mlir has old spellings for."""


def _obstacles(op: OnnxOp, facts: Facts) -> Iterator[tuple[int, str]]:
    """The opsets in which `op` has no spelling with just its meaning, each with the reason."""
    if isinstance(op, CustomOp) and op.domain_name in ("", "ai.onnx"):
        # Such as an op in a function, whose attributes only the caller gives.
        name = op.function_name
        if name not in BY_OP_TYPE or has_old_spellings(name) or name in _CHANGED:
            yield opset_of(op) + 1, "its meaning in other opsets is not known"
    match op.op_type:
        case "Scan":
            yield 9, "it has a batch axis"
        case "BatchNormalization":
            if op.attr("spatial", 1) != 1:
                yield 9, "it is not spatial"
            if len(op.results) > 1:
                yield 14, "it is in training mode"
        case "Dropout" if len(op.results) > 1:
            yield 10, "its mask would change its type"
        case "Resize":
            scales = facts.array(op.input(1)) if op.name == "onnx.ResizeV10" else np.ones(1)
            if op.attr("mode") != "linear" and (scales is None or (scales < 1).any()):
                yield 11, "it may shrink its input, and would then round otherwise"
            if op.attr("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
                yield 13, "its coordinate mode was removed"
        case "AveragePool" if op.attr("ceil_mode"):
            yield 19, "runtimes would count the padding of its last window otherwise"
        case "GroupNormalization":
            yield 21, "its gain is by group"
        case _:
            pass


def why_not_raise(module: ModuleOp, opset: int, facts: Facts) -> str | None:
    for op in (op for op in module.walk() if isinstance(op, OnnxOp)):
        for since, reason in _obstacles(op, facts):
            if opset_of(op) < since <= opset:
                return f"{op.describe()} can't go to opset {since}: {reason}"
    return None


def highest_opset(module: ModuleOp, facts: Facts) -> int:
    """Up to this opset, onnxruntime runs the raised model as it runs this one."""
    current, highest = opset_of(module), 23
    if current not in KNOWN_OPSETS:
        return current
    for op in (op for op in module.walk() if isinstance(op, OnnxOp)):
        limits = [since for since, _ in _obstacles(op, facts) if since > current]
        if op.op_type in _LACKED_FROM_22:
            limits.append(22)
        if op.op_type in _ONLY_FOR_FLOATS and facts.element(op.output) not in (FLOAT, FLOAT16):
            limits.append(current + 1)
        highest = min([highest, *(limit - 1 for limit in limits)])
    return max(current, highest)
