"""Attention that is spelled out: `softmax(scale * q @ k + mask) @ v`, however it is arranged."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Shape
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.idioms import nan_guard, orders, other_operand, scalar
from xrewrite.analysis.uses import readers
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.elements import FLOAT
from xrewrite.dialects.onnx.structure import Terminator

_MAX_STEPS = 12


class NotAttentionError(Exception):
    """It looks like attention, but isn't or can't be proven to be."""


class Term(NamedTuple):
    """A mask: `scores + value`, or with a `fill`, `Where(value, scores, fill)`."""

    scores: SSAValue
    value: SSAValue
    factor: float
    """By which `value`, or the scores, are scaled from here on. It is in the fill already."""
    fill: float | None = None
    inverted: bool = False
    shape: Shape = ()
    """Of the scores, once it is applied."""

    @property
    def mask(self) -> tuple[object, ...]:
        """Equal for the layers that share it."""
        return self.value, self.factor, self.fill, self.inverted


@dataclass
class Attention:
    scores: ops.MatMulOp
    output: ops.MatMulOp
    softmax: ops.SoftmaxOp
    scale: float = 1.0
    """Of the product. Its operands may have scales of their own."""
    masks: list[Term] = field(default_factory=list[Term])
    """The last one applied comes first."""
    has_nan_guard: bool = False
    widens_softmax: bool = False
    returns_weights: bool = False
    regroups: bool = False
    """Whether the leading axes of the scores are reshaped on the way."""


def attention_at(output: ops.MatMulOp, facts: Facts) -> Attention | None:
    """The attention that ends in this product with the values."""
    weights, guard, passed = output.x, None, list[SSAValue]()
    while not (softmax := producer(weights, ops.SoftmaxOp)):
        passed.append(weights)
        if guard is None and (guard := nan_guard(weights, facts)):
            weights = guard.x
        elif len(passed) < _MAX_STEPS and (source := _unchanged(weights, facts)):
            weights = source
        else:
            return None
    if (path := _path_to_product(softmax.x, facts)) is None:
        return None
    *steps, scores = path
    assert isinstance(scores, ops.MatMulOp)
    known = facts.known
    rank = len(known.shape(softmax.x))
    if min(len(known.shape(value)) for value in (scores.x, scores.y, output.y)) < 2:
        return None
    if softmax.axis % rank != rank - 1:
        raise NotAttentionError("the Softmax is not over the keys alone")

    found = Attention(scores, output, softmax, has_nan_guard=guard is not None)
    element, inner = known.element(output.x), known.element(softmax.x)
    found.widens_softmax = inner is FLOAT and element.bits == 16
    stages = [*passed, softmax.output, *(op.output for op in path)]
    if known.element(scores.output) is not element or any(
        known.element(value) is not element
        and not (found.widens_softmax and known.element(value) is FLOAT)
        for value in stages
    ):
        raise NotAttentionError("it changes its precision on the way")
    members = {guard, output, softmax, *path, *(value.owner for value in passed)}
    for value in stages:
        for use in readers(value):
            if value is output.x and isinstance(use.operation, Terminator):
                found.returns_weights = True
            elif use.operation not in members or (use.operation is output and use.index):
                raise NotAttentionError("its scores or weights have another user")
    reshapes = filter(None, (producer(value, families.Reshaping) for value in stages))
    found.regroups = any(facts.shape(op.x) != facts.shape(op.output) for op in reshapes)
    for step, source in zip(steps, path[1:]):
        _absorb(found, step, source.output, facts)
    return found


def _unchanged(value: SSAValue, facts: Facts) -> SSAValue | None:
    """The input of an op that keeps each row of a matrix as it is."""
    op = producer(value, families.Tensorial)
    if isinstance(op, ops.CastOp) or (isinstance(op, ops.DropoutOp) and not op.is_random):
        return op.x if value is op.output else None
    if isinstance(op, families.Reshaping):
        return op.x if facts.known.shape(op.x)[-2:] == facts.known.shape(value)[-2:] else None
    return None


def _path_to_product(value: SSAValue, facts: Facts) -> list[OnnxOp] | None:
    """The ops between a Softmax and the nearest product of two activations, that one included."""
    paths, seen = [(value, list[OnnxOp]())], {value}
    for value, path in paths:
        op = producer(value, families.Tensorial)
        if isinstance(op, ops.MatMulOp):
            if facts.tensor(op.y) is None or facts.rank(op.y) != 2:
                return [*path, op]
        elif op and len(path) < _MAX_STEPS:
            is_pointwise = isinstance(op, families.Pointwise)
            for source in op.operands if is_pointwise else filter(None, [_unchanged(value, facts)]):
                if source not in seen:
                    seen.add(source)
                    paths.append((source, [*path, op]))
    return None


def _absorb(found: Attention, op: OnnxOp, scores: SSAValue, facts: Facts) -> None:
    """Account for one op on the scores. They are visited from the Softmax upwards."""
    if _unchanged(op.output, facts):
        return
    if op.inputs.count(scores) > 1:
        raise NotAttentionError(f"{op.describe()} reads the scores twice")
    shape = facts.known.shape(op.output)
    if (factor := scale_of(op, facts)) and factor[0] is scores:
        found.scale *= factor[1]
    elif isinstance(op, ops.AddOp):
        found.masks.append(Term(scores, other_operand(op, scores), found.scale, shape=shape))
    elif isinstance(op, ops.SubOp) and op.x is scores:
        found.masks.append(Term(scores, op.y, -found.scale, shape=shape))
    elif isinstance(op, ops.WhereOp) and op.x is not scores:
        other = op.otherwise if op.chosen is scores else op.chosen
        if (fill := scalar(other, facts)) is None or not _broadcasts_into(other, scores, facts):
            raise NotAttentionError("masked scores are not set to one number")
        inverted = op.chosen is other
        found.masks.append(
            Term(scores, op.x, found.scale, float(fill) * found.scale, inverted, shape)
        )
    else:
        raise NotAttentionError(f"{op.describe()} is neither a scalar scale nor a mask")


def _broadcasts_into(value: SSAValue, other: SSAValue, facts: Facts) -> bool:
    shape = facts.known.shape(other)
    return dims.broadcast_shapes(facts.known.shape(value), shape) == shape


def scale_of(op: object, facts: Facts) -> tuple[SSAValue, float] | None:
    """What an op multiplies by a constant number, and the number."""
    for x, constant in orders(op) if isinstance(op, ops.MulOp | ops.DivOp) else ():
        number = scalar(constant, facts)
        if number and math.isfinite(number) and _broadcasts_into(constant, x, facts):
            return x, number if isinstance(op, ops.MulOp) else 1 / number
    return None
