"""Where onnxruntime fails on a node that the standard allows."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.uses import readers
from xrewrite.dialects.onnx import families, graphs, ops
from xrewrite.dialects.onnx.base import OnnxOp, opset_of, producer
from xrewrite.dialects.onnx.elements import DOUBLE, FLOAT, FLOAT16, Element
from xrewrite.dialects.onnx.history import Obstacle, since
from xrewrite.dialects.onnx.structure import ConstantOp, CustomOp, Terminator
from xrewrite.dialects.onnx.table import OpTable

T = TypeVar("T")

STABLE_VARIANCE = (1, 25)
"""Before this release, LayerNormalization takes the variance from the squares of its input."""

TAKES_EMPTY_HEADS = (1, 29)
"""Before this release, MultiHeadAttention on an empty tensor crashes the process."""

_RULES = OpTable[Callable[[Any, int, Facts], Iterator[Obstacle]]]()


def obstacles(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    """For an op of the opset `own`. Some may be about earlier opsets."""
    for opsets in _opsets_without_kernel(op, own, facts):
        yield Obstacle(opsets, "onnxruntime has no kernel for it", is_refused=False)
    if rule := _RULES.get(op):
        yield from rule(op, own, facts)


# Kernels

_DEFINED_AS_FUNCTIONS = {
    op_type: opsets
    for opsets, op_types in {
        range(16, 19): "LeakyRelu PRelu",
        range(18, 19): """Elu HardSigmoid HardSwish Mish ReduceLogSumExp Relu Selu Softplus
            Softsign ThresholdedRelu""",
    }.items()
    for op_type in op_types.split()
}
"""For a type that has no kernel, the runtime can expand the op's definition in these opsets."""


def _opsets_without_kernel(op: OnnxOp, own: int, facts: Facts) -> list[range]:
    name = op.standard_name
    if name in _DEFINED_AS_FUNCTIONS and own in (defined := _DEFINED_AS_FUNCTIONS[name]):
        has_kernel = facts.element(op.operands[0]) in (FLOAT, FLOAT16)
        return [] if has_kernel else [since(defined.stop)]
    return []


@_RULES.register("MeanVarianceNormalization", "ai.onnx.MeanVarianceNormalization")
def _expanded_for_float32(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    """Where the op has a definition, that is preferred to casts around the float32 kernel."""
    if facts.element(op.operands[0]) in (FLOAT16, None):
        for opsets in (range(9, 11), range(13, 14), range(18, 19)):
            yield Obstacle(opsets, "onnxruntime would take its input for float32")


# Shape inference


@_RULES.register(ops.SliceOp)
def _misread_slice(op: ops.SliceOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    """In opset 10 a sliced axis is inferred to keep its symbolic size, and buffers go by that."""
    if own >= 10:
        return
    shape = facts.shape(op.x) or ()
    axes = op.axes_attribute or range(len(op.starts_attribute or ()))
    if not all(-len(shape) <= axis < len(shape) and type(shape[axis]) is int for axis in axes):
        yield Obstacle(range(10, 11), "onnxruntime would infer a wrong size for its result")


# The fusion of a LayerNorm

_BEGINS_A_NORM = (ops.ReduceMeanOp, ops.SubOp, ops.CastOp, ops.IdentityOp)


@_RULES.register(ops.AddOp)
def _norm_of_mixed_types(op: ops.AddOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    """The runtime fuses a spelled-out norm with its Casts, but from opset 17 the op has one type.

    Its pattern differs from our idiom, and ends in the Add of the bias.
    """
    if own >= 17:
        return
    reason = "onnxruntime would fuse the norm that it ends with mixed element types"
    for centering, division, gain in _norms_ending_in(op):
        is_cast = any(_operands_from(division, ops.CastOp)) or any(_operands_from(gain, ops.CastOp))
        result = facts.element(op.output)
        elements = _input_elements(centering, facts)
        if elements != {result} and (is_cast or facts.element(centering.x) is not None):
            yield Obstacle(since(17), reason)
        elif isinstance(block := centering.x.owner, Block) and _is_local_function(block):
            yield Obstacle(since(17), reason, is_refused=False)  # a caller may have the Cast


def _norms_ending_in(bias: ops.AddOp) -> Iterator[tuple[ops.SubOp, ops.DivOp, ops.MulOp]]:
    """Match `(x - ReduceMean(x)) / Sqrt(...) * gain + bias`."""
    for gain in _operands_from(bias, ops.MulOp):
        for division in _operands_from(gain, ops.DivOp):
            for centering in _operands_from(division, ops.SubOp):
                has_root = any(_operands_from(division, ops.SqrtOp))
                if has_root and any(_operands_from(centering, ops.ReduceMeanOp)):
                    yield centering, division, gain


def _operands_from(op: OnnxOp, kind: type[T]) -> Iterator[T]:
    """The ops of that kind that compute an operand of `op`, perhaps behind Casts and Identities."""
    for value in op.operands:
        while not producer(value, kind) and (link := _link(value)):
            value = link.x
        if found := producer(value, kind):
            yield found


def _link(value: SSAValue) -> ops.CastOp | ops.IdentityOp | None:
    return producer(value, ops.CastOp) or producer(value, ops.IdentityOp)


def _input_elements(centering: ops.SubOp, facts: Facts) -> set[Element | None]:
    """The types that the fused op's input may have. It absorbs a Cast that only the norm reads."""
    x, element = centering.x, facts.element(centering.x)
    while link := _link(x):
        if not all(isinstance(use.operation, _BEGINS_A_NORM) for use in readers(x)):
            break
        if (source := facts.element(link.x)) is not element:
            # A use beside the mean and the Sub keeps the Cast, unless it is folded or merged.
            may_stay = len(list(x.uses)) > 2
            return {source, element} if may_stay else {source}
        x = link.x
    return {element}


def _is_local_function(block: Block) -> bool:
    holder = block.parent_op()
    return holder is not None and graphs.FUNCTION in holder.attributes


# The fusion of a product

FUSES_FLOAT64_SAFELY = (1, 26)


def why_not_transpose(value: SSAValue, reader: Operation, facts: Facts) -> str | None:
    """Earlier releases put a Transpose into a product of their own, which lacks float64."""
    if type(reader) is not ops.MatMulOp or not producer(value, ops.TransposeOp):
        return None
    is_double = facts.element(value) is DOUBLE
    return "onnxruntime would fuse a Transpose in float64, and fail to load" if is_double else None


# The propagation of quantization

_MOVES_OR_VANISHES = (families.Movement, ops.MaxPoolOp, ops.CastOp, ops.CastLikeOp, ops.DropoutOp)


@_RULES.register(ops.DequantizeLinearOp)
def _propagated(op: ops.DequantizeLinearOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    """The runtime requantizes the result of an op that only moves dequantized values.

    From opset 21 it states the type in the QuantizeLinear that it adds. That fails for int32,
    and for int8, which it goes on to turn into uint8.
    """
    if own >= 21 or not _is_propagated(op, facts):
        return
    if producer(op.x, ConstantOp):
        # The stated type lets it fold a Transpose of weights, and run their MatMul in 8 bits.
        is_transposed = any(isinstance(use.operation, ops.TransposeOp) for use in op.output.uses)
        if is_transposed and op.zero_point is None:
            yield Obstacle(since(21), "onnxruntime would fuse its weights into a coarser product")
        return
    # Without such a reader the model loads, but a later rewrite may give it one.
    is_exposed = any(_may_be_requantized(use.operation, facts) for use in readers(op.output))
    reason = "onnxruntime would requantize what is made of its signed values, and fail to load"
    yield Obstacle(since(21), reason, is_refused=is_exposed)


def _is_propagated(op: ops.DequantizeLinearOp, facts: Facts) -> bool:
    """Signed values, with one scale for all."""
    element, scale = facts.element(op.x), facts.shape(op.scale)
    is_by_axis = scale is not None and dims.low(dims.product(scale)) > 1
    return (element is None or element.kind == "int") and not is_by_axis


def why_not_requantize(value: SSAValue, reader: Operation, facts: Facts) -> str | None:
    """A model of opset 21 or later may fail to load, if `reader` reads dequantized values."""
    op = producer(value, ops.DequantizeLinearOp)
    if op is None or opset_of(op) < 21 or producer(op.x, ConstantOp):
        return None
    is_harmful = _is_propagated(op, facts) and _may_be_requantized(reader, facts)
    return "onnxruntime would requantize signed values, and fail to load" if is_harmful else None


def _may_be_requantized(reader: Operation, facts: Facts) -> bool:
    """Whether the runtime may find an op here that moves data and has no QuantizeLinear."""
    if isinstance(reader, Terminator):  # a branch or a function may be inlined
        holder = reader.parent_op()
        return not isinstance(holder, FuncOp) or graphs.FUNCTION in holder.attributes
    if isinstance(reader, CustomOp):
        return reader.domain_name != "com.microsoft"
    users = [use.operation for result in reader.results[:1] for use in result.uses]
    if all(isinstance(user, ops.QuantizeLinearOp) for user in users):
        return False
    if isinstance(reader, ops.MatMulOp):  # with an Add, it becomes a Gemm between Reshapes
        return any(isinstance(user, ops.AddOp) for user in users)
    if isinstance(reader, families.Binary):  # it is removed if it changes nothing
        return any(facts.uniform(value) in (0, 1) for value in reader.operands)
    return isinstance(reader, _MOVES_OR_VANISHES)
