"""Pairs of pointwise ops that are one op or none."""

import numpy as np

from xrewrite.analysis import dims
from xrewrite.analysis.idioms import norm_ending_in, orders, scalar
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.elements import BFLOAT16, DOUBLE, FLOAT, Element
from xrewrite.dialects.onnx.structure import ConstantOfShapeOp
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule


def _holds(wide: Element, narrow: Element) -> bool:
    """Whether each value of `narrow` is one of `wide`."""
    if narrow is BFLOAT16:
        return wide in (FLOAT, DOUBLE)
    if not (wide.native and narrow.native):
        return False
    too_fine = narrow.is_integer and not wide.is_integer and narrow.bits >= wide.bits
    return np.can_cast(narrow.dtype, wide.dtype) and not too_fine


@rule(ops.CastOp)
def cast_chain(op: ops.CastOp, editor: Editor) -> Outcome:
    """Cast(Cast(x, a), b) -> Cast(x, b), if a holds every value of x"""
    inner = producer(op.x, ops.CastOp)
    source = inner and editor.facts.element(inner.x)
    if inner is None or source is None or not (op.to.native or op.to is BFLOAT16):
        return None
    if not _holds(inner.to, source):
        return Declined("the first cast may round or wrap")
    # An integer out of range wraps, but by way of a float it doesn't.
    if source.is_integer and inner.to.is_float and op.to.is_integer and not _holds(op.to, source):
        return None
    return editor.rebuild(op, inner.x)


@rule(ops.CastLikeOp)
def cast_like(op: ops.CastLikeOp, editor: Editor) -> Outcome:
    """CastLike(x, y) -> Cast(x, the type of y)"""
    element = editor.facts.element(op.like)
    return element and editor.build("Cast", op.x, to=element, **op.properties)


@rule(ops.NegOp, ops.NotOp)
def double_negation(op: families.Unary, editor: Editor) -> Outcome:
    """-(-x), not not x -> x"""
    inner = producer(op.x, type(op))
    return inner and inner.x


@rule(families.Unary)
def idempotent(op: families.Unary, editor: Editor) -> Outcome:
    """Relu(Relu(x)) -> Relu(x), and likewise Abs, Ceil, Floor, Round and Sign"""
    return op.x if op.idempotent and producer(op.x, type(op)) else None


@rule(ops.WhereOp)
def where_not(op: ops.WhereOp, editor: Editor) -> Outcome:
    """Where(not c, x, y) -> Where(c, y, x)"""
    negation = producer(op.x, ops.NotOp)
    return negation and editor.rebuild(op, negation.x, op.otherwise, op.chosen)


@rule(ops.MulOp, rounds=True)
def times_reciprocal(op: ops.MulOp, editor: Editor) -> Outcome:
    """x * (1 / y) -> x / y, for floats"""
    facts = editor.facts
    for x, factor in orders(op):
        inner = editor.exclusive(factor, families.Pointwise)
        element = inner and facts.element(factor)
        if inner is None or element is None or not element.is_float:
            continue
        norm = norm_ending_in(op, facts) if editor.target.may_lose_variance else None
        if norm and norm.name == "LayerNorm":
            return Declined("runtimes would fuse the norm, and some lose its variance")
        if isinstance(inner, ops.ReciprocalOp):
            return editor.build("Div", x, inner.x)
        if not isinstance(inner, ops.DivOp) or scalar(inner.x, facts) != 1:
            continue
        if facts.rank(inner.x) == 0 or facts.known.shape(inner.y) == facts.shape(factor):
            return editor.build("Div", x, inner.y)
    return None


@rule(ops.AddOp, ops.SubOp)
def add_negated(op: ops.AddOp | ops.SubOp, editor: Editor) -> Outcome:
    """x + (-y) -> x - y, and x - (-y) -> x + y"""
    for x, term in orders(op):
        if negation := editor.exclusive(term, ops.NegOp):
            return editor.build("Sub" if isinstance(op, ops.AddOp) else "Add", x, negation.x)
    return None


@rule(families.Binary, ops.WhereOp)
def implicit_broadcast(op: families.Pointwise, editor: Editor) -> Outcome:
    """f(x, Expand(y)), f(x, ConstantOfShape(c)) -> f(x, y), f(x, c), if f broadcasts as far"""
    known = editor.facts.known
    if isinstance(op, ops.PowOp) and editor.facts.keeps_bits(op.output):
        return None  # with a scalar exponent, runtimes multiply
    for index, value in enumerate(op.operands):
        source = producer(value, ops.ExpandOp) or producer(value, ConstantOfShapeOp)
        if source is None or (isinstance(op, families.Binary) and not op.broadcasts_first):
            continue
        shapes = [known.shape(operand) for operand in op.operands]
        shapes[index] = known.shape(source.x) if isinstance(source, ops.ExpandOp) else ()
        if dims.broadcast_shapes(*shapes) == known.shape(op.output):
            inputs = list(op.operands)
            is_fill = isinstance(source, ConstantOfShapeOp)
            inputs[index] = editor.constant(source.value.reshaped(())) if is_fill else source.x
            return editor.rebuild(op, *inputs)
    return None


RULES = (
    *(cast_chain, cast_like, double_negation, idempotent, where_not, times_reciprocal),
    *(add_negated, implicit_broadcast),
)
