"""The range of each float result of an op. Without a rule it may be anything."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.idioms import nan_guard, norm_ending_in
from xrewrite.analysis.ranges.interval import ANYTHING, ZERO, Range, product, within
from xrewrite.analysis.shapes.computing import reduced_axes
from xrewrite.analysis.shapes.rules import axis_in
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import FLOAT
from xrewrite.dialects.onnx.structure import ConstantOfShapeOp, IfOp, yielded
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.undecided import only, require
from xrewrite.dialects.xrw import AttentionOp

if TYPE_CHECKING:
    from xrewrite.analysis.ranges import Ranges

RANGE_RULES = OpTable[Callable[[Any, "Ranges", int], Range]]()
"""Each takes the op, the ranges of other values, and the index of a result."""

_SLACK = 1.05
"""For the rounding of long sums, and for functions that runtimes approximate."""

FirstResultRule = Callable[[Any, "Ranges"], Range]


def _rule(*keys: str | type) -> Callable[[FirstResultRule], FirstResultRule]:
    def add(rule: FirstResultRule) -> FirstResultRule:
        RANGE_RULES.register(*keys)(lambda op, ranges, i: ANYTHING if i else rule(op, ranges))
        return rule

    return add


def _optional(value: SSAValue | None, ranges: "Ranges") -> Range:
    return ZERO if value is None else ranges[value]


def _width(value: SSAValue, ranges: "Ranges") -> dims.Dim:
    return (1, *ranges.known.shape(value))[-1]


def _row_sum(value: SSAValue, width: dims.Dim, ranges: "Ranges") -> float:
    """Of `value`, once its last axis is broadcast to `width`."""
    found, shape = ranges[value], ranges.facts.shape(value)
    own = found.row_sum if shape and shape[-1] == width else math.inf
    return min(own, product(dims.high(width), found.peak))


# Moving data


@RANGE_RULES.register(families.Movement)
def _copied(op: families.Movement, ranges: "Ranges", _: int) -> Range:
    before, after = ranges.facts.shape(op.x), ranges.facts.shape(op.output)
    keeps_rows = isinstance(op, families.Reshaping) and before and after and before[-1] == after[-1]
    return ranges[op.x] if keeps_rows else ranges[op.x].union()


@_rule(ops.CastOp, ops.CastLikeOp, ops.DropoutOp)
def _unchanged(op: families.Tensorial, ranges: "Ranges") -> Range:
    require(not (isinstance(op, ops.DropoutOp) and op.is_random))
    return ranges[op.x]


@_rule(ops.ConcatOp, "Max", "Min")
def _one_of(op: OnnxOp, ranges: "Ranges") -> Range:
    return Range.union(*(ranges[value] for value in op.operands))


@_rule(ops.PadOp)
def _padded(op: ops.PadOp, ranges: "Ranges") -> Range:
    fill = op.value_attribute
    return ranges[op.x].union(ranges[op.value] if op.value else Range(fill, fill))


@_rule("Trilu")
def _triangle(op: families.Tensorial, ranges: "Ranges") -> Range:
    return ranges[op.x].union(ZERO)


@_rule(ops.WhereOp)
def _where(op: ops.WhereOp, ranges: "Ranges") -> Range:
    if nan_guard(op.output, ranges.facts):
        kept = ranges[op.otherwise]
        return kept.union(ZERO)._replace(may_be_nan=False, row_sum=kept.row_sum)
    return ranges[op.chosen].union(ranges[op.otherwise])


@_rule(ConstantOfShapeOp)
def _filled(op: ConstantOfShapeOp, ranges: "Ranges") -> Range:
    return ranges.of_tensor(op.value)


@RANGE_RULES.register(IfOp)
def _either_branch(op: IfOp, ranges: "Ranges", index: int) -> Range:
    return Range.union(*(ranges[yielded(region.block)[index]] for region in op.regions))


# Arithmetic


@_rule(ops.AddOp, ops.SubOp, "Sum")
def _sum(op: OnnxOp, ranges: "Ranges") -> Range:
    terms = [ranges[value] for value in op.operands]
    if isinstance(op, ops.SubOp):
        terms[1] = terms[1].negated()
    element = ranges.known.element(op.output)
    total = functools.reduce(lambda a, b: a.plus(b).stored_as(element), terms)
    if shape := ranges.facts.shape(op.output):
        return total._replace(row_sum=sum(_row_sum(v, shape[-1], ranges) for v in op.operands))
    return total


@_rule(ops.MulOp, ops.DivOp)
def _scaled(op: ops.Binary, ranges: "Ranges") -> Range:
    if norm := norm_ending_in(op, ranges.facts):
        return _normalized(norm.centered, norm.axes or [], norm.epsilon, ranges)
    x, y = ranges[op.x], ranges[op.y]
    if isinstance(op, ops.DivOp):
        return x.times(y.reciprocal().times(Range(1 - 1e-15, 1 + 1e-15)))
    found = x.magnitude().times(y.magnitude()) if op.x is op.y else x.times(y)
    if shape := ranges.facts.shape(op.output):
        sums = (_row_sum(value, shape[-1], ranges) for value in op.operands)
        return found._replace(row_sum=min(map(product, sums, (y.peak, x.peak))))
    return found


@_rule(ops.PowOp)
def _power(op: ops.PowOp, ranges: "Ranges") -> Range:
    x, exponent = ranges[op.x], ranges.facts.uniform(op.y)
    require(exponent in (2, 3))
    square = x.magnitude().times(x.magnitude())
    return (square if exponent == 2 else square.times(x)).times(Range(1 / _SLACK, _SLACK))


@_rule(ops.ClipOp)
def _clipped(op: ops.ClipOp, ranges: "Ranges") -> Range:
    found = ranges[op.x]
    for index, key, function in (1, "min", max), (2, "max", min):
        if (bound := op.input(index)) is not None:
            found = found.mapped(functools.partial(function, only(ranges.known.numbers(bound))))
        elif key in op.properties:
            found = found.mapped(functools.partial(function, op.float_attr(key)))
    return found


def _bounded(low: float, high: float) -> Callable[[Range], Range]:
    return lambda x: Range(low * _SLACK, high * _SLACK, x.may_be_nan)


def _periodic(x: Range) -> Range:
    return within(_SLACK, not x.is_finite)


def _gated(x: Range) -> Range:
    """x times something between 0 and 1."""
    return within(x.peak * _SLACK, not x.is_finite)


def _root(x: Range) -> Range:
    return x.mapped(lambda number: math.sqrt(max(number, 0))).or_nan(x.low < 0)


_UNARY: dict[str, Callable[[Range], Range]] = {
    "Abs": Range.magnitude,
    "Cos": _periodic,
    "Erf": _bounded(-1, 1),
    "Exp": lambda x: x.mapped(np.exp).times(Range(0, _SLACK)),
    "Gelu": _gated,
    "HardSigmoid": _bounded(0, 1),
    "HardSwish": _gated,
    "Mish": _gated,
    "Neg": Range.negated,
    "Reciprocal": Range.reciprocal,
    "Relu": lambda x: x.mapped(lambda number: max(number, 0)),
    "Sigmoid": _bounded(0, 1),
    "Sin": _periodic,
    "Sqrt": _root,
    "Swish": _gated,
    "Tanh": _bounded(-1, 1),
    **dict.fromkeys((f"com.microsoft.{name}" for name in ("Gelu", "QuickGelu")), _gated),
}


@_rule(*_UNARY)
def _unary(op: OnnxOp, ranges: "Ranges") -> Range:
    require(op.operands)
    return _UNARY[op.key](ranges[op.operands[0]])


@_rule("LeakyRelu")
def _leaky(op: families.Unary, ranges: "Ranges") -> Range:
    slope = op.float_attr("alpha", 0.01)
    return ranges[op.x].union(ranges[op.x].times(within(abs(slope) * _SLACK)))


# Sums of many terms


def _accumulated(total: float, op: OnnxOp, ranges: "Ranges", *operands: Range) -> Range:
    """A sum of terms whose magnitudes add up to `total`. One that overflows may cancel to NaN."""
    if total * _SLACK > float(ranges.known.element(op.output).limits.max):
        return ANYTHING
    return within(total * _SLACK, not all(operand.is_finite for operand in operands))


@_rule(ops.MatMulOp, ops.GemmOp)
def _matrix_product(op: ops.MatMulOp | ops.GemmOp, ranges: "Ranges") -> Range:
    require(not op.attr("transA"))
    x, y, bias = ranges[op.x], ranges[op.y], _optional(op.input(2), ranges)
    total = product(_row_sum(op.x, _width(op.x, ranges), ranges), y.peak)
    total = total * max(abs(op.float_attr("alpha", 1.0)), 1) + product(
        bias.peak, abs(op.float_attr("beta", 1.0))
    )
    return _accumulated(total, op, ranges, x, y, bias)


@_rule(families.Convolution)
def _convolution(op: families.Convolution, ranges: "Ranges") -> Range:
    x, weight, bias = ranges[op.x], ranges[op.weight], _optional(op.bias, ranges)
    summed = ranges.known.shape(op.weight)[isinstance(op, ops.ConvOp) :]
    total = product(dims.high(dims.product(summed)) * x.peak, weight.peak) + bias.peak
    return _accumulated(total, op, ranges, x, weight, bias)


@_rule(ops.ReduceMeanOp, "ReduceSum")
def _reduction(op: families.Reduction, ranges: "Ranges") -> Range:
    x, shape = ranges[op.x], ranges.known.shape(op.x)
    count = dims.product(shape[axis] for axis in reduced_axes(op, ranges.known))
    total = _accumulated(product(dims.high(count), x.peak), op, ranges, x)
    if not isinstance(op, ops.ReduceMeanOp) or total is ANYTHING:
        return total
    return x.times(Range(1 / _SLACK, _SLACK)).union(ZERO).or_nan(dims.low(count) == 0)


@_rule("RotaryEmbedding")
def _rotated(op: OnnxOp, ranges: "Ranges") -> Range:
    require(len(op.operands) >= 3)
    x, cos, sin = (ranges[value] for value in op.operands[:3])
    return _accumulated(product(x.peak, max(cos.peak + sin.peak, 1)), op, ranges, x, cos, sin)


# Norms


def _normalized(x: SSAValue, axes: list[int], epsilon: float, ranges: "Ranges") -> Range:
    """Numbers whose mean square is at most 1."""
    shape, limits = ranges.known.shape(x), ranges.known.element(x).limits
    require(axes and epsilon >= float(np.finfo(np.float32).tiny))
    count = dims.high(dims.product(shape[axis] for axis in axes))
    # A square may be lost below the smallest number, which a large enough epsilon makes up for.
    loss = math.sqrt(1 + float(limits.smallest_subnormal) / epsilon) * _SLACK
    row_sum = count * loss if len(shape) - 1 in axes else math.inf
    return within(math.sqrt(count) * loss, not ranges[x].is_finite)._replace(row_sum=row_sum)


@_rule(families.TrailingNormalization)
def _fused_norm(op: families.TrailingNormalization, ranges: "Ranges") -> Range:
    shape, gain, bias = ranges.known.shape(op.x), ranges[op.gain], _optional(op.bias, ranges)
    axes = list(range(axis_in(op.axis, len(shape)), len(shape)))
    unit = _normalized(op.x, axes, op.float_attr("epsilon", 1e-5), ranges)
    # The mean of the squares, less the square of the mean, is NaN if both overflow.
    overflows = unit.peak * ranges[op.x].peak > math.sqrt(np.finfo(np.float32).max)
    row_sum = product(unit.row_sum, gain.peak) + product(dims.high(shape[-1]), bias.peak)
    return unit.or_nan(overflows).times(gain).plus(bias)._replace(row_sum=row_sum)


@_rule(ops.SoftmaxOp)
def _softmax(op: ops.SoftmaxOp, ranges: "Ranges") -> Range:
    rank = len(ranges.known.shape(op.x))
    row_sum = _SLACK if op.flattens or axis_in(op.axis, rank) == rank - 1 else math.inf
    return Range(0, _SLACK, not ranges[op.x].is_finite, row_sum)


@_rule(AttentionOp, "Attention", "com.microsoft.MultiHeadAttention")
def _attention(op: OnnxOp, ranges: "Ranges") -> Range:
    """A mean of the values. Without a mask, or with one that is added as the fourth operand."""
    is_microsoft = op.key.startswith("com.")
    mask = op.input(5 if is_microsoft else 3)
    operands = [value for value in op.inputs if value and value is not mask]
    require(len(operands) == 3 and not op.attr("dropout_p"))
    query, key, value = (ranges[operand] for operand in operands)
    width = dims.high(_width(operands[0], ranges))
    scores = product(width * query.peak, key.peak) * max(abs(op.float_attr("scale", 1.0)), 1)
    masked = _accumulated(scores, op, ranges, query, key).plus(_optional(mask, ranges))
    can_hide_rows = mask is not None and not ranges.known.element(mask).is_float
    is_sound = masked.stored_as(ranges.known.element(op.output)).is_finite and not can_hide_rows
    return within(value.peak * _SLACK, not (is_sound and value.is_finite))


# Quantization


@_rule(ops.DequantizeLinearOp)
def _dequantized(op: ops.DequantizeLinearOp, ranges: "Ranges") -> Range:
    steps = ranges[op.x].plus(_optional(op.zero_point, ranges).negated())
    return steps.times(ranges[op.scale]).times(Range(1 / _SLACK, _SLACK))


@RANGE_RULES.register("DynamicQuantizeLinear")
def _dynamic_scale(op: OnnxOp, ranges: "Ranges", _: int) -> Range:
    """The span of its input over 255, or 1 if that is 0."""
    x = _optional(op.input(0), ranges)
    span = Range(0, 2 * x.peak).stored_as(FLOAT)
    return Range(0, max(span.high * _SLACK / 255, 1), not x.is_finite)
