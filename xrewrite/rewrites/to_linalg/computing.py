"""Lowering pointwise ops, products, reductions and norms."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

from xdsl.dialects.builtin import f32, i64
from xdsl.ir import Attribute, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape
from xrewrite.analysis.shapes.computing import reduced_axes, swap_last
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.rewrites.to_linalg.emitter import Emitter, Operand, UnsupportedError, element_type
from xrewrite.rewrites.to_linalg.scalars import Scalars, is_float

LOWERINGS = OpTable[Callable[[Any, Emitter], SSAValue | list[SSAValue]]]()
"""Each gives the first result, or a list with the first few."""

lowering = LOWERINGS.register


def elementwise(op: OnnxOp, items: Sequence[SSAValue], emitter: Emitter) -> SSAValue:
    """`items` has an element of each input that is there."""
    given = iter(items)
    padded = [value and next(given) for value in op.inputs]
    return Scalars(emitter).apply(op, padded, emitter.facts.uniform)


@lowering(families.Pointwise)
def _pointwise(op: OnnxOp, emitter: Emitter) -> SSAValue:
    shape = emitter.known.shape(op.output)
    inputs = [emitter.operand(value, shape) for value in op.inputs if value]
    return emitter.tabulate(
        shape, emitter.element(op.output), inputs, lambda *items: elementwise(op, items, emitter)
    )


def _wide(element: Attribute) -> Attribute:
    """The type that sums are kept in."""
    return f32 if is_float(element) and cast(Any, element).bitwidth < 32 else element


def _whole(value: SSAValue, shape: Shape) -> Operand:
    return Operand(value, range(len(shape)))


def _mapped(
    op: OnnxOp, inputs: Sequence[Operand], body: Callable[..., SSAValue], emitter: Emitter
) -> SSAValue:
    """The result of `op`, by a `body` that computes in the wide type."""
    scalars, element = Scalars(emitter), emitter.element(op.output)

    def narrowed(*items: SSAValue) -> SSAValue:
        return scalars.cast(body(*(scalars.cast(item, _wide(element)) for item in items)), element)

    return emitter.tabulate(emitter.known.shape(op.output), element, inputs, narrowed)


def _reduced(
    kind: str,
    inputs: Sequence[Operand],
    shape: Shape,
    axes: Sequence[int],
    emitter: Emitter,
    body: Callable[..., SSAValue] = lambda item: item,
) -> Operand:
    """Add, Mul, Max or Min of `body` over some of the loops over `shape`, in the wide type."""
    scalars, element = Scalars(emitter), _wide(element_type(inputs[0].value))
    largest = math.inf if is_float(element) else (1 << cast(Any, element).bitwidth - 1) - 1
    start = {"Add": 0, "Mul": 1, "Max": -largest - 1, "Min": largest}[kind]
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    output = Operand(emitter.filled(tuple(shape[axis] for axis in kept), element, start), kept)

    def step(*items: SSAValue) -> SSAValue:
        return scalars(kind, items[-1], body(*(scalars.cast(x, element) for x in items[:-1])))

    return Operand(emitter.generic(inputs, output, step, len(shape)), kept)


def _divided(total: SSAValue, count: Dim, emitter: Emitter) -> SSAValue:
    scalars = Scalars(emitter)
    return scalars(
        "Div", total, scalars.cast(emitter.integer(emitter.size(count), i64), total.type)
    )


@lowering(ops.MatMulOp, ops.GemmOp)
def _product(op: ops.MatMulOp | ops.GemmOp, emitter: Emitter) -> SSAValue:
    scalars, shape = Scalars(emitter), emitter.known.shape(op.output)
    shapes = [emitter.known.shape(value) for value in (op.x, op.y)]
    flips = [op.attr("transA"), op.attr("transB")]
    left, right = map(swap_last, shapes, flips)
    depth, inner = left[-1], len(shape)
    emitter.require_size(right[-2:][0], [depth], "the inner sizes of a product differ")
    rows = [inner - 1 - (len(right) > 1)] * (len(left) > 1)
    columns = [inner - 1] * (len(right) > 1)
    batch, inputs = shape[: inner - len(rows) - len(columns)], []
    for old, own, loops, flip in zip(
        (op.x, op.y), shapes, ([*rows, inner], [inner, *columns]), flips
    ):
        value, leading = emitter.broadcast(emitter.value(old), own, (*batch, *own[-2:]))
        inputs.append(Operand(value, [*leading[:-2], *loops[:: -1 if flip else 1]]))
    total = _reduced(
        "Add", inputs, (*shape, depth), [inner], emitter, lambda a, b: scalars("Mul", a, b)
    )
    alpha, beta = op.attr("alpha", 1), op.attr("beta", 1)
    biases = [emitter.operand(op.input(2), shape)] if op.input(2) and beta else []
    if not biases and alpha == 1 and element_type(total.value) == emitter.element(op.output):
        return total.value

    def finish(*items: SSAValue) -> SSAValue:
        pairs = zip(items, (alpha, beta))
        return scalars(
            "Sum", *(x if factor == 1 else scalars("Mul", x, factor) for x, factor in pairs)
        )

    return _mapped(op, [total, *biases], finish, emitter)


@lowering("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def _reduction(op: families.Reduction, emitter: Emitter) -> SSAValue:
    shape, axes = emitter.known.shape(op.x), list(reduced_axes(op, emitter.known))
    if emitter.known.element(op.x).kind == "bool":
        raise UnsupportedError("there is no lowering of it for booleans")
    kind = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul"}.get(op.op_type, "Add")
    total = _reduced(kind, [_whole(emitter.value(op.x), shape)], shape, axes, emitter)
    total = total if op.keepdims else Operand(total.value, range(len(total.loops)))
    count = dims.product(shape[axis] for axis in axes)
    is_mean = op.op_type == "ReduceMean"
    return _mapped(op, [total], lambda x: _divided(x, count, emitter) if is_mean else x, emitter)


@lowering(ops.SoftmaxOp)
def _softmax(op: ops.SoftmaxOp, emitter: Emitter) -> SSAValue:
    scalars, shape = Scalars(emitter), emitter.known.shape(op.x)
    axes = range(len(shape))[op.axis :][: None if op.flattens else 1]

    def power(item: SSAValue, peak: SSAValue) -> SSAValue:
        return scalars("Exp", scalars("Sub", item, peak))

    x = _whole(emitter.value(op.x), shape)
    peaks = _reduced("Max", [x], shape, axes, emitter)
    totals = _reduced("Add", [x, peaks], shape, axes, emitter, power)
    return _mapped(op, [x, peaks, totals], lambda a, b, c: scalars("Div", power(a, b), c), emitter)


@lowering(families.TrailingNormalization)
def _norm(op: families.TrailingNormalization, emitter: Emitter) -> SSAValue:
    scalars, shape = Scalars(emitter), emitter.known.shape(op.x)
    axes, count = range(len(shape))[op.axis :], dims.product(shape[op.axis :])
    inputs = [_whole(emitter.value(op.x), shape)]
    if isinstance(op, ops.LayerNormalizationOp):
        inputs.append(_reduced("Add", inputs, shape, axes, emitter))

    def centered(item: SSAValue, total: SSAValue | None = None) -> SSAValue:
        return item if total is None else scalars("Sub", item, _divided(total, count, emitter))

    def squared(*items: SSAValue) -> SSAValue:
        return scalars("Mul", *[centered(*items)] * 2)

    def normalized(*items: SSAValue) -> SSAValue:
        squares, gain, *bias = items[len(inputs) :]
        variance = scalars("Add", _divided(squares, count, emitter), op.float_attr("epsilon", 1e-5))
        unit = scalars("Div", centered(*items[: len(inputs)]), scalars("Sqrt", variance))
        return scalars("Sum", scalars("Mul", unit, gain), *bias)

    squares = _reduced("Add", inputs, shape, axes, emitter, squared)
    parameters = [emitter.operand(value, shape) for value in op.inputs[1:] if value]
    return _mapped(op, [*inputs, squares, *parameters], normalized, emitter)


@lowering(ops.RangeOp)
def _range(op: ops.RangeOp, emitter: Emitter) -> SSAValue:
    scalars, shape = Scalars(emitter), emitter.known.shape(op.output)

    def item(start: SSAValue, step: SSAValue) -> SSAValue:
        place = scalars.cast(emitter.integer(emitter.position(0), i64), start.type)
        return scalars("Add", start, scalars("Mul", place, step))

    return _mapped(op, [emitter.operand(op.input(i), shape) for i in (0, 2)], item, emitter)
