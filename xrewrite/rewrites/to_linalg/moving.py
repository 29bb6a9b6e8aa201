"""Lowering ops that move data."""

from collections.abc import Sequence
from itertools import accumulate

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import TensorType, i64
from xdsl.ir import Block, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape
from xrewrite.analysis.shapes.moving import cuts_of
from xrewrite.analysis.shapes.rules import axis_in
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.structure import ConstantOfShapeOp, ConstantOp, yielded
from xrewrite.dialects.undecided import expect
from xrewrite.dialects.xrw import FusedConcatOp
from xrewrite.rewrites.to_linalg.computing import elementwise, lowering
from xrewrite.rewrites.to_linalg.emitter import (
    INDEX,
    Emitter,
    Operand,
    UnsupportedError,
    element_type,
    tensor_type,
)
from xrewrite.rewrites.to_linalg.scalars import Scalars


def _copy(op: OnnxOp, source: Operand, emitter: Emitter) -> SSAValue:
    shape = emitter.known.shape(op.output)
    return emitter.tabulate(shape, element_type(source.value), [source], lambda item: item)


@lowering(families.Reshaping, "Identity")
def _reshape(op: families.Reshaping, emitter: Emitter) -> SSAValue:
    x, (own, shape) = emitter.value(op.x), map(emitter.known.shape, (op.x, op.output))
    if own == shape:
        return x
    emitter.require_size(dims.product(own), [dims.product(shape)], "a Reshape changes the size")
    if not own or not shape:
        return _copy(op, Operand(x, [None] * len(own)), emitter)
    sizes = emitter.emit(
        tensor.FromElementsOp(
            *map(emitter.size, shape), result_type=TensorType(INDEX, [len(shape)])
        )
    )
    return emitter.emit(tensor.ReshapeOp(x, sizes, tensor_type(element_type(x), shape)))


@lowering(ops.TransposeOp)
def _transpose(op: ops.TransposeOp, emitter: Emitter) -> SSAValue:
    perm = op.permutation(len(emitter.known.shape(op.x)))
    return _copy(op, Operand(emitter.value(op.x), list(map(perm.index, range(len(perm))))), emitter)


@lowering(ops.ExpandOp)
def _expand(op: ops.ExpandOp, emitter: Emitter) -> SSAValue:
    return _copy(op, emitter.operand(op.x, emitter.known.shape(op.output)), emitter)


@lowering(ConstantOfShapeOp)
def _fill(op: ConstantOfShapeOp, emitter: Emitter) -> SSAValue:
    shape, element = emitter.known.shape(op.output), emitter.element(op.output)
    return emitter.filled(shape, element, op.value.array().item())


@lowering(ops.TileOp)
def _tile(op: ops.TileOp, emitter: Emitter) -> SSAValue:
    x, own = emitter.value(op.x), emitter.known.shape(op.x)

    def item() -> SSAValue:
        places = (arith.RemSIOp(emitter.position(a), emitter.size(n)) for a, n in enumerate(own))
        return emitter.extract(x, list(map(emitter.emit, places)))

    return emitter.tabulate(emitter.known.shape(op.output), element_type(x), [], item)


@lowering(ops.SliceOp)
def _slice(op: ops.SliceOp, emitter: Emitter) -> SSAValue:
    own, shape = map(emitter.known.shape, (op.x, op.output))
    starts, steps = list[Dim]([0] * len(own)), [1] * len(own)
    for axis, cut in cuts_of(op, emitter.known).items():
        if (first := cut.first(own[axis])) is None or not isinstance(cut.step, int) or cut.step < 1:
            raise UnsupportedError("its bounds are not known, or it steps backwards")
        starts[axis], steps[axis] = first, cut.step
    return emitter.slice(emitter.value(op.x), starts, shape, steps).result


def _places(whole: Shape, axis: int, pieces: Sequence[Shape]) -> list[list[Dim]]:
    """Where each piece starts."""
    starts = accumulate((piece[axis] for piece in pieces[:-1]), initial=0)
    return [[start if a == axis % len(whole) else 0 for a in range(len(whole))] for start in starts]


@lowering(ops.SplitOp)
def _split(op: ops.SplitOp, emitter: Emitter) -> list[SSAValue]:
    x, shapes = emitter.value(op.x), list(map(emitter.known.shape, op.results))
    whole = emitter.known.shape(op.x)
    total = dims.total(shape[op.axis] for shape in shapes)
    emitter.require_size(total, [whole[op.axis]], "the pieces of a Split don't add up")
    places = _places(whole, op.axis, shapes)
    return [emitter.slice(x, starts, shape).result for starts, shape in zip(places, shapes)]


def _inlined(block: Block, items: Sequence[SSAValue], emitter: Emitter) -> SSAValue:
    """One element of a region of `xrw.fused_concat`."""
    values: dict[SSAValue, SSAValue] = dict(zip(block.args, items))
    for op in list(block.ops)[:-1]:
        if isinstance(op, ConstantOp):
            if (number := emitter.facts.uniform(op.output)) is None:
                raise UnsupportedError("a constant in its regions must be one number")
            values[op.output] = emitter.number(number, emitter.element(op.output))
        elif isinstance(op, families.Pointwise):
            values[op.output] = elementwise(op, [values[v] for v in op.inputs if v], emitter)
    return values[yielded(block)[0]]


def _part(
    old: SSAValue, axis: int, start: Dim, piece: Shape, whole: Shape, emitter: Emitter
) -> Operand:
    """What one piece of a concat meets of a tensor that broadcasts against the whole."""
    value, loops = emitter.operand(old, whole)
    if axis not in loops:
        return Operand(value, loops)
    starts = [start if loop == axis else 0 for loop in loops]
    shape = tuple(1 if loop is None else piece[loop] for loop in loops)
    return Operand(emitter.slice(value, starts, shape).result, loops)


@lowering(ops.ConcatOp, FusedConcatOp)
def _concat(op: ops.ConcatOp | FusedConcatOp, emitter: Emitter) -> SSAValue:
    """Each piece is computed straight into its part of the result."""
    known, whole = emitter.known, emitter.known.shape(op.output)
    axis = axis_in(op.axis, len(whole))
    if isinstance(op, FusedConcatOp):
        *stages, (last, extras) = op.stages()
    else:
        stages, last, extras = [(None, [value]) for value in op.operands], None, ()
    shapes = [dims.broadcast_shapes(*map(known.shape, operands)) for _, operands in stages]
    result = emitter.empty(whole, emitter.element(op.output))
    for (block, operands), own, starts in zip(stages, shapes, _places(whole, axis, shapes)):
        piece = tuple(own[a] if a == axis else dim for a, dim in enumerate(whole))
        for dim, wanted in zip(own, piece, strict=True):
            emitter.require_size(dim, [wanted], "the pieces of a Concat don't fit")
        inputs = [emitter.operand(value, piece) for value in operands]
        inputs += (_part(value, axis, starts[axis], piece, whole, emitter) for value in extras)

        def item(
            *items: SSAValue, block: Block | None = block, count: int = len(operands)
        ) -> SSAValue:
            if block is None or last is None:
                return items[0]
            return _inlined(last, [_inlined(block, items, emitter), *items[count:-1]], emitter)

        def fill(part: SSAValue, inputs: list[Operand] = inputs) -> SSAValue:
            return emitter.generic(inputs, Operand(part, range(len(whole))), item)

        result = emitter.write(result, starts, piece, fill)
    return result


def _check_indices(indices: SSAValue, shape: Shape, sizes: Sequence[Dim], emitter: Emitter) -> None:
    """A read out of range would give garbage, and only an assertion outside all loops fails.

    With several `sizes`, the last axis says which one an index is for.
    """
    scalars = Scalars(emitter)

    def step(index: SSAValue, so_far: SSAValue) -> SSAValue:
        size = emitter.size(sizes[0])
        for place, other in enumerate(sizes[1:], 1):
            is_here = emitter.equal(emitter.position(len(shape) - 1), emitter.size(place))
            size = emitter.select(is_here, emitter.size(other), size)
        index, size = scalars.cast(index, i64), emitter.integer(size, i64)
        is_outside = scalars(
            "Or",
            scalars("GreaterOrEqual", index, size),
            scalars("Less", index, scalars("Sub", 0, size)),
        )
        return scalars("Max", so_far, scalars.cast(is_outside, i64))

    output = Operand(emitter.filled((), i64, 0), [])
    found = emitter.generic([Operand(indices, range(len(shape)))], output, step, len(shape))
    emitter.require(scalars("Equal", emitter.extract(found, []), 0), "an index is out of range")


def _position(index: SSAValue, size: Dim, emitter: Emitter) -> SSAValue:
    """An index that may count from the end. It is clamped, as the check may run beside the read."""
    place, length = emitter.integer(index, INDEX), emitter.size(size)
    is_negative = emitter.emit(arith.CmpiOp(place, zero := emitter.size(0), "slt"))
    place = emitter.select(is_negative, emitter.emit(arith.AddiOp(place, length)), place)
    return emitter.emit(
        arith.MaxSIOp(emitter.emit(arith.MinSIOp(place, emitter.size(size - 1))), zero)
    )


@lowering(ops.GatherOp, "GatherElements")
def _gather(op: OnnxOp, emitter: Emitter) -> SSAValue:
    table, indices = map(emitter.value, op.operands)
    own, picks, shape = map(emitter.known.shape, (*op.operands, op.output))
    axis = axis_in(op.int_attr("axis", 0), len(own))
    _check_indices(indices, picks, [own[axis]], emitter)
    if isinstance(op, ops.GatherOp):
        loops = range(axis, axis + len(picks))
        others = [loop for loop in range(len(shape)) if loop not in loops]
    else:
        expect(len(picks) == len(own))
        loops, others = range(len(shape)), [loop for loop in range(len(shape)) if loop != axis]
        for loop in others:
            least = dims.minimum(picks[loop], own[loop])
            emitter.require_size(picks[loop], [least], "GatherElements has too many indices")

    def item(index: SSAValue) -> SSAValue:
        places = list(map(emitter.position, others))
        places.insert(axis, _position(index, own[axis], emitter))
        return emitter.extract(table, places)

    return emitter.tabulate(shape, element_type(table), [Operand(indices, loops)], item)


@lowering("GatherND")
def _gather_tuples(op: OnnxOp, emitter: Emitter) -> SSAValue:
    table, indices = map(emitter.value, op.operands)
    own, picks, shape = map(emitter.known.shape, (*op.operands, op.output))
    if op.attr("batch_dims") or not isinstance(count := picks[-1], int):
        raise UnsupportedError("it has batch axes")
    _check_indices(indices, picks, own[:count], emitter)

    def item() -> SSAValue:
        places = list(map(emitter.position, range(len(shape))))
        outer, inner = places[: len(picks) - 1], places[len(picks) - 1 :]
        picked = (emitter.extract(indices, [*outer, emitter.size(i)]) for i in range(count))
        return emitter.extract(
            table, [*(_position(i, n, emitter) for i, n in zip(picked, own)), *inner]
        )

    return emitter.tabulate(shape, element_type(table), [], item)
