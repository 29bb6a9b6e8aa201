"""Work that a convolution or a matrix product can do in passing."""

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis import factors
from xrewrite.analysis.axes import indexing_of
from xrewrite.analysis.dims import Shape
from xrewrite.analysis.factors import ONE, BlockedError
from xrewrite.analysis.idioms import orders
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.elements import DOUBLE, FLOAT, FLOAT16, Array
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.naming import is_constant_node
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule
from xrewrite.rewrites.simplify.layout import zero_padding
from xrewrite.rewrites.weights import harm_of_scaling, summed_axes

Layer = families.Convolution | ops.GemmOp | ops.MatMulOp

_ZERO = np.array(0.0)


def _layer_before(value: SSAValue, editor: Editor) -> Layer | None:
    """The convolution or 2-D product with constant weights that computes `value` for one user."""
    op = editor.exclusive(value, families.Tensorial)
    if not isinstance(op, Layer):
        return None
    facts = editor.facts
    weight = facts.tensor(op.input(1))
    if weight is None or weight.element not in (FLOAT, FLOAT16, DOUBLE):
        return None
    is_matrix = facts.rank(op.x) == len(weight.shape) == 2
    return op if is_matrix or isinstance(op, families.Convolution) else None


def _per_channel(array: Array, shape: Shape) -> Array | None:
    """A constant that broadcasts along axis 1 alone, as a vector."""
    if not factors.fits(array.shape, shape) or not isinstance(channels := shape[1], int):
        return None
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    if array.size != padded[1]:
        return None
    return np.broadcast_to(array.astype(np.float64).ravel(), (channels,))


def _with_affine(layer: Layer, gain: Array, shift: Array, editor: Editor) -> Outcome:
    """`layer * gain + shift` as one op. Each is a number or has one for each channel."""
    facts, weights = editor.facts, layer.operands[1]
    weight, shape = facts.tensor(weights), facts.known.shape(layer.output)
    old_bias = _ZERO if layer.input(2) is None else facts.array(layer.input(2))
    if weight is None or old_bias is None:
        return None
    if np.broadcast(old_bias, gain, shift).size > max(old_bias.size, gain.size, shift.size):
        return Declined("the bias would grow from a column to a matrix")
    with np.errstate(all="ignore"):
        beta = layer.attr("beta", 1.0)
        exact = (old_bias.astype(np.float64) * beta if beta else _ZERO) * gain + shift
        bias = exact.astype(weight.element.dtype)
    if not (np.isfinite(gain).all() and np.isfinite(bias).all()):
        return Declined("a constant would not be finite")
    if gain is not ONE:
        indexing, channels = indexing_of(layer, facts), gain.reshape(-1, *[1] * (len(shape) - 2))
        try:
            lifted = factors.lift(channels, shape, indexing.result(0), indexing.label_count)
            factor = factors.project(lifted, weight.shape, indexing.operand(1))
        except BlockedError:
            return None
        if harm := harm_of_scaling(weight, factor, summed_axes(layer, 1, len(weight.shape))):
            return Declined(f"the weight would {harm}")
        if not editor.exclusive(weights, ConstantOp):
            return Declined("the weight is shared")
        weights = editor.constant_like(weights, weight.scaled(factor))
    needs_bias = layer.input(2) is not None or bool(shift.any())
    if needs_bias and is_constant_node(weights) and editor.exclusive(weights, ConstantOp):
        weights = editor.constant_like(weights, weight)
    biases = editor.constant(bias) if needs_bias else None
    if isinstance(layer, ops.MatMulOp) and needs_bias:
        return editor.build("Gemm", layer.x, weights, biases)
    return editor.rebuild(layer, layer.x, weights, biases, beta=None)


@rule(ops.BatchNormalizationOp, rounds=True)
def fold_batch_norm(op: ops.BatchNormalizationOp, editor: Editor) -> Outcome:
    """BatchNormalization(Conv(x, w, b)) -> Conv(x, w', b'), and likewise for Gemm and MatMul"""
    if (layer := _layer_before(op.x, editor)) is None:
        return None
    if op.training_mode or not op.spatial or len(op.results) > 1:
        return Declined("it uses the statistics of its input")
    channels = editor.facts.known.shape(op.x)[1:2]
    arrays = [editor.facts.array(value) for value in op.operands[1:]]
    vectors = [a.astype(np.float64) for a in arrays if a is not None and a.shape == channels]
    if len(vectors) < 4:
        return None
    gain, bias, mean, variance = vectors
    with np.errstate(all="ignore"):
        gain = gain / np.sqrt(variance + op.epsilon)
        shift = bias - mean * gain
    return _with_affine(layer, gain, shift, editor)


@rule(ops.AddOp, ops.SubOp, ops.MulOp, rounds=True)
def fold_channel_constant(op: families.Binary, editor: Editor) -> Outcome:
    """Conv(x, w, b) + c -> Conv(x, w, b + c), and likewise for -, * and Gemm"""
    for value, constant in orders(op):
        if editor.facts.tensor(constant) is None or not (layer := _layer_before(value, editor)):
            continue
        array = editor.facts.array(constant)
        vector = None if array is None else _per_channel(array, editor.facts.known.shape(value))
        if vector is None:
            return Declined("the constant is not one number for each channel")
        if isinstance(op, ops.MulOp):
            return _with_affine(layer, vector, _ZERO, editor)
        return _with_affine(layer, ONE, vector if isinstance(op, ops.AddOp) else -vector, editor)
    return None


@rule(ops.AddOp, rounds=True)
def matmul_add(op: ops.AddOp, editor: Editor) -> Outcome:
    """MatMul(x, y) + b -> Gemm(x, y, b), for matrices"""
    facts = editor.facts
    for value, bias in orders(op):
        product = editor.exclusive(value, families.Tensorial)
        if not isinstance(product, ops.MatMulOp | ops.GemmOp) or product.input(2) is not None:
            continue
        if facts.element(value) not in (FLOAT, FLOAT16, DOUBLE):
            return None
        if facts.rank(product.x) != 2 or facts.rank(product.y) != 2:
            return None
        if facts.shape(op.output) != facts.shape(value):
            return Declined("the addend may be larger than the product")
        return editor.build(
            "Gemm", product.x, product.y, bias, **product.properties | {"beta": None}
        )
    return None


@rule(ops.GemmOp, rounds=True)
def transpose_into_gemm(op: ops.GemmOp, editor: Editor) -> Outcome:
    """Gemm(Transpose(x), y) -> Gemm<transA>(x, y), and likewise for y"""
    for index, key in enumerate(("transA", "transB")):
        swap = producer(op.operands[index], ops.TransposeOp)
        if swap and editor.facts.rank(swap.x) == 2 and swap.permutation(2) == (1, 0):
            inputs = op.inputs
            inputs[index] = swap.x
            return editor.rebuild(op, *inputs, **{key: int(not op.attr(key))})
    return None


@rule(ops.ConvOp, rounds=True)
def pad_into_conv(op: ops.ConvOp, editor: Editor) -> Outcome:
    """Conv(Pad(x, zeros)) -> Conv<pads>(x)"""
    pad = producer(op.x, ops.PadOp)
    if pad is None or op.auto_pad not in ("NOTSET", "VALID"):
        return None
    if (amounts := zero_padding(pad, editor)) is None:
        return Declined("the Pad crops, or doesn't add zeros")
    rank = len(amounts) // 2
    if any(amounts[:2]) or any(amounts[rank : rank + 2]):
        return Declined("the Pad adds batches or channels")
    spatial = amounts[2:rank] + amounts[rank + 2 :]
    own = op.pads if op.pads and op.auto_pad == "NOTSET" else [0] * len(spatial)
    pads = [a + b for a, b in zip(spatial, own)]
    return editor.rebuild(op, pad.x, *op.inputs[1:], pads=pads, auto_pad=None)


RULES = (fold_batch_norm, fold_channel_constant, matmul_add, transpose_into_gemm, pad_into_conv)
