"""Axes of the inputs that have one name, and the check in a graph that makes them one size.

A name proves nothing: exports give `seq` to the ids and to a longer mask, and runtimes run them.
So each axis has a symbol of its own, unless a check makes the run fail where they differ:

    sizes = Concat(Shape(ids), Shape(mask))
    gap   = ReduceSum(Abs(Gather(sizes, left) - Gather(sizes, right)))
    mask' = Tile(mask, Reshape([1, 1], [2] + gap))
"""

from collections.abc import Iterable, Iterator, Mapping

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from xrewrite.dialects.onnx import labels, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.dialects.onnx.types import split_tensor_type

Axis = tuple[int, int]
"""The index of an input, and one of its axes."""

CHECK_NAME = "axes_of_one_name_must_have_one_size/"
"""How the names of the check's nodes start. A runtime that fails shows it."""

_CHAIN = ("Reshape", 1), ("Add", 1), ("ReduceSum", 0), ("Abs", 0), ("Sub", 0)
"""From the Tile upwards: each op, and the operand that it is of the one before."""


def is_part_of_a_check(op: Operation) -> bool:
    """What is known because of a check would fold it away, so its nodes are to be left alone."""
    name = op.attributes.get(labels.NODE_NAME)
    return type(name) is labels.Label and name.data.startswith(CHECK_NAME)


def is_end_of_a_check(op: OnnxOp) -> bool:
    """It gives its input, or the run fails."""
    if type(op) is not ops.TileOp or not is_part_of_a_check(op) or op.parent is None:
        return False
    return any(_pairs_of(op, op.parent))


def checked_pairs(block: Block) -> Iterator[tuple[Axis, Axis]]:
    for argument in block.args:
        for use in argument.uses:
            if type(op := use.operation) is ops.TileOp and is_part_of_a_check(op):
                yield from _pairs_of(op, block)


def _pairs_of(op: OnnxOp, block: Block) -> Iterable[tuple[Axis, Axis]]:
    """None of them if another tool has changed the check."""
    for op_type, index in _CHAIN:
        above = producer(op.input(index), OnnxOp)
        if not above or above.op_type != op_type or not is_part_of_a_check(above):
            return ()
        op = above
    sides = [_axes_read_by(value, block) for value in op.operands]
    return zip(*sides) if op.parent is block and len(sides[0]) == len(sides[1]) else ()


def _axes_read_by(value: SSAValue, block: Block) -> list[Axis]:
    gather = producer(value, ops.GatherOp)
    concat = producer(gather and gather.x, ops.ConcatOp)
    picks = producer(gather and gather.indices, ConstantOp)
    if concat is None or picks is None or picks.tensor is None:
        return []
    axes: list[Axis] = []
    for query in (producer(operand, ops.ShapeOp) for operand in concat.operands):
        if query is None or query.properties or query.x.owner is not block:
            return []
        assert isinstance(query.x, BlockArgument)
        _, sizes = split_tensor_type(query.x.type) or (None, None)
        if sizes is None:
            return []
        axes += ((query.x.index, axis) for axis in range(len(sizes)))
    positions = picks.tensor.array().ravel().tolist()
    is_valid = all(type(position) is int and 0 <= position < len(axes) for position in positions)
    return [axes[position] for position in positions] if is_valid else []


def representatives(pairs: Iterable[tuple[Axis, Axis]]) -> Mapping[Axis, Axis]:
    """For each axis in a pair, the first of those that pairs connect it to."""
    groups: dict[Axis, set[Axis]] = {}
    for pair in pairs:
        small, large = sorted((groups.setdefault(axis, {axis}) for axis in pair), key=len)
        if small is not large:
            large |= small
            groups.update(dict.fromkeys(small, large))
    firsts = {id(group): min(group) for group in {id(g): g for g in groups.values()}.values()}
    return {axis: firsts[id(group)] for axis, group in groups.items()}
