"""Layers that a runtime runs on integers, or would if a rewrite took away an op beside them.

`DequantizeLinear -> Conv -> QuantizeLinear` becomes one kernel, which quantizes a float weight,
and takes it that the scale of the bias is the product of the other two.
"""

import numpy as np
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


def group_members(root: Operation, facts: Facts) -> dict[object, bool]:
    """Each such layer, with the ops between it and its DequantizeLinear and QuantizeLinear.

    True for those that are fragile: the one kernel would not compute what the ops do.
    """
    nodes, members = graphs.all_ops(root), dict[object, bool]()
    if any(type(op) is ops.DequantizeLinearOp for op in nodes):
        for layer in (op for op in nodes if isinstance(op, _LAYERS)):
            group, is_fragile = _group(layer, facts)
            members |= {op: is_fragile or members.get(op, False) for op in group}
    return members


def is_at_a_boundary(op: Operation) -> bool:
    """Whether `op` quantizes, dequantizes, or reads what was dequantized.

    A runtime looks for such ops side by side, also where they form no whole group.
    """
    if isinstance(op, families.ShapeQuery):
        return False
    sources = (type(value.owner) for value in op.operands)
    return isinstance(op, ops.Quantization) or ops.DequantizeLinearOp in sources


def ends_a_pair(op: object) -> bool:
    """A DequantizeLinear must keep the scale of its QuantizeLinear."""
    return type(op) is ops.DequantizeLinearOp and type(op.x.owner) is ops.QuantizeLinearOp


def _group(layer: families.Tensorial, facts: Facts) -> tuple[list[Operation], bool]:
    chains = [_from_dequantize(value, facts) for value in layer.inputs if value]
    if not chains[0]:
        return [], False
    adds = (use.operation for use in readers(layer.output) if type(use.operation) is ops.AddOp)
    biases = [value for add in adds for value in add.operands if _is_quantized_bias(value, facts)]
    chains += (_from_dequantize(value, facts) for value in biases[:1] if len(chains) == 2)
    after = _to_quantize(layer.output, facts)
    if after is None and not any(chains[2:]):
        return [], False
    is_sound = all(chains) and _scales_agree([chain[-1] for chain in chains], facts)
    is_fragile = not is_sound and (len(chains) > 2 or not isinstance(layer, ops.MatMulOp))
    return [layer, *(op for chain in chains for op in chain), *(after or ())], is_fragile


def _scales_agree(sources: list[OnnxOp], facts: Facts) -> bool:
    """Whether the scale of a bias, if there is one, is the product of the other two."""
    if len(sources) < 3:
        return True
    scales = [array for op in sources if (array := facts.array(op.input(1))) is not None]
    if len(scales) < 3 or len({scale.size for scale in scales} - {1}) > 1:
        return False
    x, weight, bias = (scale.ravel().astype(float) for scale in scales[:3])
    return np.allclose(x * weight, bias, rtol=1e-5, atol=0)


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
