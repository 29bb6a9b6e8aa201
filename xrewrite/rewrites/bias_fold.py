"""`--bias-fold`: biases and gains that cancel, or that the next product can take."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.attention import (
    Attention,
    NotAttentionError,
    Term,
    attention_at,
    scale_of,
)
from xrewrite.analysis.axes import operand_axes
from xrewrite.analysis.idioms import Norm, gain_of, idiom_at, orders, other_operand
from xrewrite.analysis.masks import may_hide_a_row
from xrewrite.analysis.scores import fill_hides, guard_is_for_masks, guard_never_fires
from xrewrite.analysis.uses import only_reader, readers
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.elements import DOUBLE, FLOAT, Array
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.dialects.onnx.tensors import Tensor
from xrewrite.rewrites.attention import heads
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.passes import RulePass
from xrewrite.rewrites.engine.rules import Declined, Done, Outcome, rule
from xrewrite.rewrites.weights import harm_of_scaling

_MAX_STEPS = 8


class Bias(NamedTuple):
    """`op` is `x + array`."""

    op: ops.AddOp
    x: SSAValue
    array: Array


def _bias_of(value: SSAValue, editor: Editor) -> Bias | None:
    facts, op = editor.facts, producer(value, ops.AddOp)
    if op is None or facts.element(value) not in (FLOAT, DOUBLE):
        return None
    for x, constant in orders(op):
        array = facts.array(constant)
        if array is not None and facts.shape(x) == facts.known.shape(value):
            return Bias(op, x, array.astype(np.float64)) if np.isfinite(array).all() else None
    return None


def _remove(op: OnnxOp, x: SSAValue, ends: Collection[Operation], editor: Editor) -> None:
    """Let `x` stand for `op`. That changes each value from there to the `ends`."""
    changed, pending = dict[SSAValue, None](), [op.output]
    while pending:
        for use in readers(pending.pop()):
            if use.operation not in ends:
                results = [value for value in use.operation.results if value not in changed]
                changed.update(dict.fromkeys(results))
                pending += results
    editor.at(op)
    editor.replace(op, [x])
    editor.changed(changed, "unbiased")


def _attention(op: ops.MatMulOp, editor: Editor) -> Attention | None:
    try:
        return attention_at(op, editor.facts)
    except NotAttentionError:
        return None


@rule(ops.MatMulOp, rounds=True)
def key_bias(op: ops.MatMulOp, editor: Editor) -> Outcome:
    """Softmax(q @ (k + b)) -> Softmax(q @ k), for a b that all keys share"""
    if (found := _attention(op, editor)) is None:
        return None
    facts, key = editor.facts, found.scores.y
    axis = len(facts.known.shape(key)) - 1
    for _ in range(_MAX_STEPS):
        step = producer(key, families.Tensorial)
        if step is None or not only_reader(key) or len(step.results) > 1:
            return None
        axes = operand_axes(step, axis, facts)
        if bias := _bias_of(key, editor):
            if axes is None or any(step.operands[index] is not bias.x for index in axes):
                return Declined("the bias differs from key to key")
            if not all(t.fill is None or fill_hides(t, editor.ranges) for t in found.masks):
                return Declined("masked scores are set to a number that would not shift with it")
            _remove(bias.op, bias.x, [found.softmax], editor)
            return Done(f"removed {bias.op.describe()}")
        is_layout = isinstance(step, families.Reshaping | ops.TransposeOp | ops.ExpandOp)
        if not (is_layout or scale_of(step, facts)) or not axes or len(axes) > 1:
            return None
        ((index, axis),) = axes.items()
        key = step.operands[index]
    return None


class Layer(NamedTuple):
    """`x @ weight + bias`, where the bias is operand `place` of `holder`."""

    weight: Tensor
    holder: OnnxOp
    place: int
    bias: Array

    def shifted(self, shift: Array) -> Array | None:
        """The bias for an x that lacks `shift`."""
        total = np.zeros(self.weight.shape[1])
        for (rows, columns), block in self.weight.blocks():
            total[columns] += shift[rows] @ block.astype(np.float64)
        with np.errstate(all="ignore"):
            bias = (self.bias + total).astype(self.weight.element.dtype)
        return bias if np.isfinite(bias).all() else None


def _layer(op: object, x: SSAValue, editor: Editor) -> Layer | None:
    facts = editor.facts
    if not isinstance(op, ops.MatMulOp | ops.GemmOp) or op.x is not x:
        return None
    if (weight := facts.tensor(op.y)) is None or len(weight.shape) != 2:
        return None
    if isinstance(op, ops.GemmOp):
        is_plain = (op.alpha, op.beta, op.transpose_x, op.transpose_y) == (1, 1, 0, 0)
        array = facts.array(op.bias) if is_plain else None
        return None if array is None or array.ndim != 1 else Layer(weight, op, 2, array)
    total = only_reader(op.output, ops.AddOp)
    bias = total and _bias_of(total.output, editor)
    if not bias or bias.x is not op.output or bias.array.ndim != 1:
        return None
    return Layer(weight, bias.op, int(bias.op.x is op.output), bias.array)


def _move_into(layers: list[Layer], bias: Bias, editor: Editor) -> Outcome:
    width = editor.facts.known.shape(bias.x)[-1]
    if bias.array.shape != (width,):
        return None
    arrays = [array for layer in layers if (array := layer.shifted(bias.array)) is not None]
    if len(arrays) < len(layers):
        return Declined("a bias would not be finite")
    for layer, array in zip(layers, arrays):
        editor.at(layer.holder)
        editor.set_inputs(layer.holder, {layer.place: editor.constant(array)})
    _remove(bias.op, bias.x, [layer.holder for layer in layers], editor)
    return Done(f"moved {bias.op.describe()} into {layers[0].holder.describe()}")


def _rows_sum_to_one(found: Attention, editor: Editor) -> bool:
    facts = editor.facts
    queries, keys = (facts.known.shape(x)[-2] for x in found.output.operands)
    if not dims.zero_implies_zero(keys, queries):
        return False
    if not found.has_nan_guard or guard_never_fires(found, editor.ranges):
        return True
    match found.masks:
        case [Term(fill=None) as term] if 0 < term.factor <= 1:
            may_hide = may_hide_a_row(term.value, facts)
            return not may_hide and guard_is_for_masks(found, editor.ranges)
        case _:
            return False


@rule(ops.MatMulOp, rounds=True)
def value_bias(op: ops.MatMulOp, editor: Editor) -> Outcome:
    """(Softmax(s) @ (v + b)) @ w + c -> (Softmax(s) @ v) @ w + (b @ w + c)"""
    swap, back = producer(op.y, ops.TransposeOp), heads.merging_reader(op.output, editor)
    split = swap and back and swap.perm == back.perm and producer(swap.x, families.Reshaping)
    merge = back and editor.exclusive_reader(back.output, families.Reshaping)
    if not swap or not split or not merge or not (bias := _bias_of(split.x, editor)):
        return None
    known = editor.facts.known
    widths = {known.shape(x)[-1] for x in (split.x, merge.output)}
    if widths != {dims.product(known.shape(split.output)[2:])}:
        return None
    if known.shape(op.output)[1] != known.shape(op.y)[1]:
        return None
    layer = _layer(only_reader(merge.output), merge.output, editor)
    if layer is None or (found := _attention(op, editor)) is None:
        return None
    if not all(only_reader(x) for x in (split.x, swap.x, op.y)):
        return Declined("the values have another user, such as a cache")
    if not _rows_sum_to_one(found, editor):
        return Declined("a row of weights may sum to 0")
    return _move_into([layer], bias, editor)


@rule(ops.SqrtOp, rounds=True)
def norm_parameters(op: ops.SqrtOp, editor: Editor) -> Outcome:
    """(norm(x) * g + b) @ w + c -> norm(x) @ (g * w) + (b @ w + c), if it is spelled out"""
    facts, norm = editor.facts, idiom_at(op, editor.facts)
    gain = gain_of(norm, facts) if isinstance(norm, Norm) else None
    if not isinstance(norm, Norm) or gain is None or norm.output not in gain.operands:
        return None
    if editor.state.costs.is_fused_anywhere(norm):
        return Declined("the runtime fuses a norm with its gain and bias")
    if (total := only_reader(gain.output, ops.AddOp)) and (bias := _bias_of(total.output, editor)):
        layers = [_layer(use.operation, total.output, editor) for use in readers(total.output)]
        if not layers or None in layers:
            return Declined("not only products with a bias read it")
        return _move_into(list(filter(None, layers)), bias, editor)
    vector = facts.array(other_operand(gain, norm.output))
    products = [use.operation for use in readers(gain.output)]
    weights = [
        editor.exclusive(product.y, ConstantOp) if isinstance(product, ops.MatMulOp) else None
        for product in products
    ]
    tensors = [w.tensor for w in weights if w and w.tensor and len(w.tensor.shape) == 2]
    if vector is None or vector.shape != facts.known.shape(norm.output)[-1:]:
        return None
    if len(tensors) < len(products) or facts.element(gain.output) not in (FLOAT, DOUBLE):
        return Declined("not only products with weights of their own read it")
    factor = vector.astype(np.float64)[:, None]
    if not np.isfinite(factor).all() or any(harm_of_scaling(t, factor, [0]) for t in tensors):
        return Declined("a weight would overflow or vanish")
    for constant, tensor in zip(filter(None, weights), tensors):
        editor.at(constant)
        scaled = editor.constant_like(constant.output, tensor.scaled(factor))
        editor.replace(constant, [scaled])
    _remove(gain, norm.output, products, editor)
    return Done(f"moved {gain.describe()} into the weights")


@dataclass(frozen=True)
class BiasFoldPass(RulePass):
    """Remove the biases of keys and values, and the gains and biases of norms."""

    name = "bias-fold"
    rules = (key_bias, value_bias, norm_parameters)
