"""Where an op combines two axes, which it then needs to be equal, or one of them to be 1."""

from collections.abc import Iterator
from itertools import product
from typing import cast

from xdsl.ir import Block, Operation

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Atom, Dim, Shape
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.namesakes import Axis, representatives
from xrewrite.analysis.shapes.joining import filled
from xrewrite.dialects.onnx import families, ops


def with_combined_namesakes(block: Block, facts: Facts) -> tuple[set[tuple[Axis, Axis]], Facts]:
    """The input axes of one name that each run combines, and the facts if those were equal."""
    pairs, function = set[tuple[Axis, Axis]](), cast(Operation, block.parent_op())
    facts.converge(function)
    while more := _combined_namesakes(block, facts) - pairs:  # one pair may uncover the next
        pairs |= more
        facts = facts.supposing(block, more)
        facts.converge(function)
    return pairs, facts


def merged_symbols(block: Block, facts: Facts) -> dict[Atom, Dim]:
    """For each symbol that an op combines with a namesake, the first of them."""
    if not has_namesakes(block, facts):
        return {}
    merged = {}
    for pair in representatives(_combined_namesakes(block, facts)).items():
        own, first = (facts.known.shape(block.args[index])[axis] for index, axis in pair)
        merged[dims.as_atom(own)] = first
    return merged


def has_namesakes(block: Block, facts: Facts) -> bool:
    return any(dims.by_name(dim) != dim for x in block.args for dim in facts.shape(x) or ())


def _combined_namesakes(block: Block, facts: Facts) -> set[tuple[Axis, Axis]]:
    axes: dict[Atom | None, Axis] = {}
    for argument in block.args:
        for axis, dim in enumerate(facts.shape(argument) or ()):
            axes.setdefault(dims.as_atom(dim), (argument.index, axis))
    meetings = {(a, b) for op in block.ops for a, b in _meetings(op, facts) if a != b}
    pairs = (pair for meeting in meetings for pair in _namesakes_in(*meeting))
    return {(axes[a], axes[b]) for a, b in pairs}


def _meetings(op: Operation, facts: Facts) -> Iterator[tuple[Dim, Dim]]:
    if not isinstance(op, families.Pointwise | ops.ExpandOp | ops.MatMulOp | ops.ConcatOp):
        return
    values = [op.x, op.output] if isinstance(op, ops.ExpandOp) else filter(None, op.inputs)
    shapes: list[Shape] = [shape for value in values if (shape := facts.shape(value))]
    if isinstance(op, ops.MatMulOp) and len(shapes) == 2:
        left, right = shapes
        yield left[-1], right[-2:][0]
        shapes = [left[:-2], right[:-2]]
    elif isinstance(op, ops.ConcatOp):
        shapes = filled(shapes, op.axis) or shapes  # an empty input may have any shape
        shapes = [(*s[: op.axis % len(s)], *s[op.axis % len(s) + 1 :]) for s in shapes]
    for other in shapes[1:]:
        yield from zip(reversed(shapes[0]), reversed(other))


def _namesakes_in(a: Dim, b: Dim) -> Iterator[tuple[Atom, Atom]]:
    """Two axes of one name, if `a` and `b` differ in just those, as `m + k` and `n + k` do."""
    if isinstance(a, int) or isinstance(b, int):
        return
    for p, q in product(dims.broadcast_parts(a), dims.broadcast_parts(b)):
        own, other = dims.leaves(p) - dims.leaves(q), dims.leaves(q) - dims.leaves(p)
        if len(own) == len(other) == 1:
            x, y = own.pop(), other.pop()
            are_namesakes = x.kind == y.kind == "symbol" and x.name == y.name
            if are_namesakes and p - dims.of_atom(x) == q - dims.of_atom(y):
                yield x, y
