"""Activations and norms that exporters spell out in several ops, and that runtimes fuse."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from xdsl.ir import Operation, SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.shapes.computing import reduced_axes
from xrewrite.analysis.uses import only_reader
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.elements import Array
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.undecided import UndecidedError

_MAX_DEPTH = 6


@dataclass
class Gate:
    """`x * f(p(x))`, for a polynomial p."""

    name: Literal["GELU", "tanh GELU", "SiLU"]
    x: SSAValue
    output: SSAValue
    ops: list[OnnxOp]
    slope: float = 1.0
    """For SiLU, the a of `x * sigmoid(a * x)`."""


@dataclass
class Norm:
    name: Literal["LayerNorm", "RMSNorm"]
    x: SSAValue
    output: SSAValue
    """The normalized value, before any gain."""
    centered: SSAValue
    """What is divided: x, less its mean for a LayerNorm."""
    axes: list[int] | None
    epsilon: float
    ops: list[OnnxOp] = field(default_factory=list)


Idiom = Gate | Norm

_MATCHERS = OpTable[Callable[[Any, Facts], Idiom | None]]()


def idiom_at(op: Operation, facts: Facts) -> Idiom | None:
    """The idiom whose Erf, Tanh, Sigmoid or Sqrt `op` is."""
    matcher = _MATCHERS.get(op)
    return matcher(op, facts) if matcher else None


def orders(op: ops.Binary) -> Iterator[tuple[SSAValue, SSAValue]]:
    yield op.x, op.y
    if op.commutative:
        yield op.y, op.x


def other_operand(op: ops.Binary, value: SSAValue) -> SSAValue:
    return op.y if op.x is value else op.x


def scalar(value: SSAValue, facts: Facts) -> float | None:
    tensor = facts.tensor(value)
    return facts.uniform(value) if tensor is not None and tensor.size == 1 else None


def _close(found: Array | None, expected: list[float], facts: Facts, x: SSAValue) -> bool:
    """Equal but for how an exporter rounds its constants."""
    element = facts.element(x)
    tolerance = max(2 * float(element.limits.eps), 1e-7) if element and element.is_float else 0
    return (
        found is not None
        and len(found) == len(expected)
        and all(abs(a - b) <= tolerance * abs(b) for a, b in zip(found, expected))
    )


def _polynomial(
    value: SSAValue, x: SSAValue, facts: Facts, seen: list[OnnxOp], depth: int = 0
) -> Array | None:
    """The coefficients of `value` in `x`, lowest first."""
    if value is x:
        return np.array([0.0, 1.0])
    if (number := scalar(value, facts)) is not None:
        return np.array([number], float)
    op = producer(value, ops.Binary)
    if op is None or depth > _MAX_DEPTH:
        return None
    a, b = (_polynomial(operand, x, facts, seen, depth + 1) for operand in (op.x, op.y))
    if a is None or b is None:
        return None
    seen.append(op)
    match op:
        case ops.AddOp():
            return np.polyadd(a[::-1], b[::-1])[::-1]
        case ops.MulOp():
            return np.convolve(a, b)
        case ops.DivOp() if len(b) == 1 and b[0]:
            return a / b[0]
        case ops.PowOp() if b.tolist() in ([2], [3]):
            square = np.convolve(a, a)
            return square if b[0] == 2 else np.convolve(square, a)
        case _:
            return None


def _halved_product(gate: SSAValue, facts: Facts) -> tuple[SSAValue, list[OnnxOp]] | None:
    """Match `0.5 * x * gate` in any association. Returns x and the two ops, the last one last."""

    def halved(op: OnnxOp | None) -> SSAValue | None:
        if isinstance(op, ops.MulOp):
            return next((a for a, b in orders(op) if scalar(b, facts) == 0.5), None)
        return op.x if isinstance(op, ops.DivOp) and scalar(op.y, facts) == 2 else None

    if (first := only_reader(gate, ops.Binary)) is None:
        return None
    second = only_reader(first.output, ops.Binary)
    if halved(first) is gate and isinstance(second, ops.MulOp):
        return other_operand(second, first.output), [first, second]
    if not isinstance(first, ops.MulOp):
        return None
    other = other_operand(first, gate)
    if (x := halved(before := producer(other, ops.Binary))) and before:
        return x, [before, first]
    return (other, [first, second]) if second and halved(second) is first.output else None


@_MATCHERS.register(ops.ErfOp, ops.TanhOp)
def _gelu(op: ops.ErfOp | ops.TanhOp, facts: Facts) -> Idiom | None:
    shift = only_reader(op.output, ops.AddOp)
    if shift is None or scalar(other_operand(shift, op.output), facts) != 1:
        return None
    if (product := _halved_product(shift.output, facts)) is None:
        return None
    (x, outer), inner = product, list[OnnxOp]()
    exact, slope = isinstance(op, ops.ErfOp), math.sqrt(2 / math.pi)
    expected = [0, math.sqrt(0.5)] if exact else [0, slope, 0, slope * 0.044715]
    if not _close(_polynomial(op.x, x, facts, inner), expected, facts, x):
        return None
    return Gate("GELU" if exact else "tanh GELU", x, outer[-1].output, [*inner, op, shift, *outer])


@_MATCHERS.register(ops.SigmoidOp)
def _silu(op: ops.SigmoidOp, facts: Facts) -> Idiom | None:
    if (product := only_reader(op.output, ops.MulOp)) is None:
        return None
    x, inner = other_operand(product, op.output), list[OnnxOp]()
    line = _polynomial(op.x, x, facts, inner)
    if line is None or len(line) != 2 or line[0]:
        return None
    return Gate("SiLU", x, product.output, [*inner, op, product], float(line[1]))


def _mean_axes(op: ops.ReduceMeanOp, facts: Facts) -> list[int] | None:
    try:
        return sorted(reduced_axes(op, facts.known))
    except UndecidedError:
        return None


@_MATCHERS.register(ops.SqrtOp)
def _norm(root: ops.SqrtOp, facts: Facts) -> Idiom | None:
    if (shift := producer(root.x, ops.AddOp)) is None:
        return None
    pairs = ((producer(a, ops.ReduceMeanOp), scalar(b, facts)) for a, b in orders(shift))
    mean, epsilon = next(((m, e) for m, e in pairs if m and e is not None), (None, 0.0))
    square = producer(mean and mean.x, ops.Binary)
    if mean is None or square is None or not mean.keepdims:
        return None
    x = square.x
    if not (
        (isinstance(square, ops.PowOp) and scalar(square.y, facts) == 2)
        or (isinstance(square, ops.MulOp) and square.y is x)
    ):
        return None
    if not (division := _division(x, root.output, facts)):
        return None
    axes = _mean_axes(mean, facts)
    norm = Norm(
        "RMSNorm", x, division[-1].output, x, axes, epsilon, [square, mean, shift, root, *division]
    )
    centered = producer(x, ops.SubOp)
    center = producer(centered and centered.y, ops.ReduceMeanOp)
    if centered is None or center is None or center.x is not centered.x:
        return norm
    if center.keepdims and _mean_axes(center, facts) == axes:
        norm.name, norm.x, norm.ops = "LayerNorm", center.x, [center, centered, *norm.ops]
    return norm


def _division(x: SSAValue, divisor: SSAValue, facts: Facts) -> list[OnnxOp]:
    """The ops of `x / divisor` or `x * (1 / divisor)`."""
    first = only_reader(divisor, OnnxOp)
    if isinstance(first, ops.DivOp) and first.y is divisor:
        if first.x is x:
            return [first]
        if scalar(first.x, facts) != 1:
            return []
    elif not isinstance(first, ops.ReciprocalOp):
        return []
    product = only_reader(first.output, ops.MulOp)
    return [first, product] if product and other_operand(product, first.output) is x else []


def norm_ending_in(op: ops.Binary, facts: Facts) -> Norm | None:
    for value in op.operands:
        inverse = producer(value, ops.ReciprocalOp) or producer(value, ops.DivOp)
        root = producer(inverse.operands[-1] if inverse else value, ops.SqrtOp)
        norm = root and idiom_at(root, facts)
        if isinstance(norm, Norm) and norm.output is op.output:
            return norm
    return None


def gain_of(norm: Norm, facts: Facts) -> ops.MulOp | None:
    """The Mul by a vector that follows a norm, perhaps after a Cast back to half precision."""
    cast = only_reader(norm.output, ops.CastOp)
    normalized = cast.output if cast else norm.output
    gain = only_reader(normalized, ops.MulOp)
    tensor = gain and facts.tensor(other_operand(gain, normalized))
    return gain if tensor and tensor.size > 1 else None


def nan_guard(value: SSAValue, facts: Facts) -> ops.IsNaNOp | None:
    """The IsNaN of `Where(IsNaN(x), 0, x)`."""
    where = producer(value, ops.WhereOp)
    test = where and producer(where.x, ops.IsNaNOp)
    if where and test and test.x is where.otherwise and facts.uniform(where.chosen) == 0:
        return test if facts.shape(value) == facts.shape(test.x) else None
    return None
