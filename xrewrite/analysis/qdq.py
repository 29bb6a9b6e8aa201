"""Layers that a runtime runs on integers, or would if a rewrite took away an op beside them.

`DequantizeLinear -> Conv -> QuantizeLinear` becomes one kernel, which quantizes a float weight,
and takes it that the scale of the bias is the product of the other two.
"""

from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.uses import readers
from xrewrite.dialects.onnx import families, graphs, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer

_LAYERS = families.Convolution | ops.GemmOp | ops.MatMulOp
_FOLDABLE = (
    families.Movement
    | ops.AddOp
    | ops.SubOp
    | ops.MulOp
    | ops.DivOp
    | ops.BatchNormalizationOp
    | ops.ReluOp
    | ops.ClipOp
)
_MAX_STEPS = 6


def group_members(root: Operation, facts: Facts) -> set[Operation]:
    """Each such layer, with the ops between it and its DequantizeLinear and QuantizeLinear."""
    nodes = graphs.all_ops(root)
    if not any(type(op) is ops.DequantizeLinearOp for op in nodes):
        return set()
    return {member for op in nodes if isinstance(op, _LAYERS) for member in _group(op, facts)}


def _group(layer: families.Tensorial, facts: Facts) -> Iterator[Operation]:
    data, *others = (_from_dequantize(value, facts) for value in layer.inputs)
    if not data:
        return
    after = _to_quantize(layer.output, facts)
    has_bias = any(others[1:]) or any(
        _is_quantized_bias(value, facts)
        for use in readers(layer.output)
        if isinstance(use.operation, ops.AddOp)
        for value in use.operation.operands
    )
    if after is not None or has_bias:
        yield from (layer, *data, *(op for chain in others for op in chain), *(after or ()))


def _is_quantized_bias(value: SSAValue, facts: Facts) -> bool:
    source = producer(value, ops.DequantizeLinearOp)
    return source is not None and facts.tensor(source.x) is not None


def _only_variable(op: object, facts: Facts) -> SSAValue | None:
    """The operand that isn't a constant, of an op that a layer might absorb."""
    if not isinstance(op, _FOLDABLE):
        return None
    if isinstance(op, families.Movement) and not isinstance(op, ops.ConcatOp):
        return op.x
    variables = [value for value in op.inputs if value and not facts.tensor(value)]
    return variables[0] if len(variables) == 1 else None


def _from_dequantize(value: SSAValue | None, facts: Facts) -> list[OnnxOp]:
    chain: list[OnnxOp] = []
    while len(chain) < _MAX_STEPS and (op := producer(value, OnnxOp)):
        chain.append(op)
        if isinstance(op, ops.DequantizeLinearOp):
            return chain
        value = _only_variable(op, facts)
    return []


def _to_quantize(value: SSAValue, facts: Facts) -> list[Operation] | None:
    paths = [(value, list[Operation]())]
    for value, chain in paths:
        for op in (use.operation for use in readers(value)):
            if isinstance(op, ops.QuantizeLinearOp):
                return chain
            if len(chain) < _MAX_STEPS and _only_variable(op, facts) is value:
                paths.append((op.results[0], [*chain, op]))
    return None
