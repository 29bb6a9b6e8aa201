"""The work of ops that move data."""

from xdsl.ir import SSAValue

from xrewrite.analysis.dims import Dim, Shape, broadcast_shapes, product
from xrewrite.analysis.shapes import Known
from xrewrite.analysis.shapes.rules import dim_at
from xrewrite.costmodel.counting.rules import (
    bytes_of,
    element_of,
    microsoft,
    size_of,
    streaming,
    work_rule,
)
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import FLOAT
from xrewrite.dialects.xrw import FusedConcatOp


@work_rule(families.Reshaping, families.ShapeQuery, "Identity", "Dropout")
def view(op: OnnxOp, known: Known) -> Work[Dim]:
    return Work(Kind.VIEW, (known.fact(op.output).element or FLOAT).name, 0, 0)


def _runs(shape: Shape, other: Shape) -> Dim:
    """How many contiguous pieces a tensor has of another, with which it shares its last axes."""
    shared = 0
    while shared < min(len(shape), len(other)) and shape[-1 - shared] == other[-1 - shared]:
        shared += 1
    return product(shape[: max(len(shape) - shared - 1, 0)])


def copying(kind: Kind, value: SSAValue, known: Known, rows: Dim, extra: Dim = 0) -> Work[Dim]:
    """Reading and writing as much as `value` holds, however large the source is."""
    moved = 2 * bytes_of([value], known) + extra
    size = size_of(value, known)
    return Work(kind, element_of(value, known).name, 0, moved, elements=size, rows=rows)


@work_rule(ops.SliceOp, "CenterCropPad")
def _slice(op: families.Tensorial, known: Known) -> Work[Dim]:
    return copying(Kind.COPY, op.output, known, _runs(known.shape(op.output), known.shape(op.x)))


@work_rule(ops.ExpandOp, ops.TileOp, ops.PadOp, "ConstantOfShape", "ReverseSequence")
def _grow(op: families.Tensorial, known: Known) -> Work[Dim]:
    rows = _runs(known.shape(op.output), known.shape(op.x))
    return streaming(op, known, Kind.COPY, 0, rows=rows)._replace(
        dtype=element_of(op.output, known).name
    )


@work_rule(ops.TransposeOp)
def _transpose(op: ops.TransposeOp, known: Known) -> Work[Dim]:
    shape = known.shape(op.x)
    order = [axis for axis in op.permutation(len(shape)) if dim_at(shape, axis) != 1]
    resting = sorted(order)
    while order and order[-1] == resting[-1]:
        del order[-1], resting[-1]
    return copying(Kind.TRANSPOSE, op.output, known, product(shape[axis] for axis in order))


def reordering(image: SSAValue, known: Known) -> Work[Dim]:
    """What a runtime does to an image before and after a direct convolution.

    It moves whole cache lines of channels, so it streams as a pointwise op does.
    """
    return copying(Kind.POINTWISE, image, known, 0)


@work_rule("DepthToSpace", "SpaceToDepth", "Col2Im", "MaxUnpool")
def _shuffle(op: OnnxOp, known: Known) -> Work[Dim]:
    return copying(Kind.TRANSPOSE, op.output, known, size_of(op.output, known))


def joining(whole: SSAValue, axis: int, count: int, known: Known) -> Work[Dim]:
    """Copying `count` pieces into or out of `whole`."""
    rows = count * product(known.shape(whole)[:axis])
    return copying(Kind.CONCAT, whole, known, rows)._replace(tensors=count)


@work_rule(ops.SplitOp)
def _split(op: ops.SplitOp, known: Known) -> Work[Dim]:
    return joining(op.x, op.axis, len(op.results), known)


@work_rule(ops.ConcatOp)
def _concat(op: ops.ConcatOp, known: Known) -> Work[Dim]:
    work = joining(op.output, op.axis, len(op.operands), known)
    joins_slices = all(isinstance(value.owner, ops.SliceOp | ops.SplitOp) for value in op.operands)
    is_strided = joins_slices and work.rows != work.tensors
    return work._replace(kind=Kind.STRIDED_CONCAT) if is_strided else work


@work_rule(FusedConcatOp)
def _fused_concat(op: FusedConcatOp, known: Known) -> Work[Dim]:
    """Each pointwise op counts once for each element of its stage."""
    *inputs, (last, _) = op.stages()
    flops = (len(last.ops) - 1) * size_of(op.output, known)
    for block, operands in inputs:
        flops += (len(block.ops) - 1) * product(broadcast_shapes(*map(known.shape, operands)))
    work = joining(op.output, op.axis, len(inputs), known)
    return work._replace(flops=flops, bytes=bytes_of([*op.operands, op.output], known))


@work_rule("Gather", *microsoft("GatherBlockQuantized"))
def _gather(op: OnnxOp, known: Known) -> Work[Dim]:
    axis = op.int_attr("axis", op.int_attr("gather_axis", 0))
    outer = product(known.shape(op.input(0))[:axis])
    rows = outer * size_of(op.input(1), known)
    kind = Kind.GATHER if outer == 1 else Kind.STRIDED_GATHER
    return copying(kind, op.output, known, rows, bytes_of([op.input(1)], known))


def _picks(op: OnnxOp, known: Known) -> Dim:
    """How many places the indices name."""
    shape = known.shape(op.input(1))
    return product(shape[:-1] if op.op_type.endswith("ND") else shape)


@work_rule("GatherElements", "GatherND")
def _gather_elements(op: OnnxOp, known: Known) -> Work[Dim]:
    indices = bytes_of([op.input(1)], known)
    return copying(Kind.GATHER, op.output, known, _picks(op, known), indices)


@work_rule("Scatter", "ScatterElements", "ScatterND", "TensorScatter")
def _scatter(op: OnnxOp, known: Known) -> Work[Dim]:
    return streaming(op, known, Kind.GATHER, 0, rows=_picks(op, known))
