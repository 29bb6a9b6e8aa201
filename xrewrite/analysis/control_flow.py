"""Facts that cross into and out of subgraphs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xdsl.ir import Block, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.fact import NOTHING_KNOWN, Entries, Fact
from xrewrite.analysis.shapes.rules import axis_in, dim_at, replaced
from xrewrite.dialects.onnx.base import OnnxOp, opset_of
from xrewrite.dialects.onnx.elements import BOOL, INT64, Element
from xrewrite.dialects.onnx.graphs import signature_of
from xrewrite.dialects.onnx.structure import IfOp, LoopOp, ScanOp, yielded
from xrewrite.dialects.onnx.types import split_tensor_type
from xrewrite.dialects.undecided import expect, paired

if TYPE_CHECKING:
    from xrewrite.analysis.facts import Facts

Partial = tuple[Element | None, Entries | None]
"""An element type and a shape, with None for whatever is not known."""

_MAX_NESTED_GUESSES = 3
"""A wrong guess analyses a body again, which is exponential in the nesting of loops."""
_MAX_ROUNDS = 8
"""Each round may refute just one guess, which is quadratic in the carried values."""


def _common(a: Partial, b: Fact) -> Partial:
    element, shape = a
    if shape is None or b.shape is None or len(shape) != len(b.shape):
        return element or b.element, None
    return element or b.element, tuple(x if x == y else None for x, y in zip(shape, b.shape))


def _partial(fact: Fact) -> Partial:
    return fact.element, fact.shape


def _carried(op: OnnxOp) -> tuple[Sequence[SSAValue], Sequence[SSAValue], Sequence[SSAValue]]:
    """The initial values, the body's arguments for them, and what the body hands on."""
    body = op.regions[0].block
    results = yielded(body)[isinstance(op, LoopOp) :]  # a Loop's first is its condition
    expect(len(body.args) == len(op.operands) and len(results) == len(op.results))
    if isinstance(op, LoopOp):
        first, count = 2, len(op.operands) - 2
    else:
        first, count = 0, len(op.operands) - op.count_attr("num_scan_inputs")
    expect(0 <= count <= len(results))
    carried = slice(first, first + count)
    return op.operands[carried], body.args[carried], results[:count]


def is_loop(op: object) -> bool:
    return isinstance(op, LoopOp) or (isinstance(op, ScanOp) and opset_of(op) >= 9)


def analyse_body(op: OnnxOp, facts: "Facts") -> list[Partial]:
    """Guess that carried values keep their shapes, and weaken that until the body confirms it."""
    body = op.regions[0].block
    initial, arguments, handed_on = _carried(op)
    others = dict(_iteration_inputs(op, body, facts))
    guesses: list[Partial] = [_partial(facts[value]) for value in initial]
    rounds = _MAX_ROUNDS if _loop_depth(op) < _MAX_NESTED_GUESSES else 0
    while True:
        if (rounds := rounds - 1) < 0:
            guesses = [(element, None) for element, _ in guesses]
        facts.assume(others | dict(zip(arguments, guesses)))
        if not any(shape is not None for _, shape in guesses):
            return guesses
        confirmed = [_common(guess, facts[v]) for guess, v in zip(guesses, handed_on)]
        if confirmed == guesses:
            return guesses
        guesses = confirmed


def _loop_depth(op: OnnxOp) -> int:
    depth, parent = 0, op.parent_op()
    while parent is not None:
        depth, parent = depth + is_loop(parent), parent.parent_op()
    return depth


def _iteration_inputs(op: OnnxOp, body: Block, facts: "Facts") -> list[tuple[SSAValue, Partial]]:
    if isinstance(op, LoopOp):
        # Runtimes give the counter the shape that the body declares, [] or [1].
        declared = signature_of(body).inputs[0].type
        _, sizes = (declared and split_tensor_type(declared)) or (None, None)
        return [(body.args[0], (INT64, () if sizes == () else None)), (body.args[1], (BOOL, None))]
    found = []
    for argument, (fact, axis) in zip(body.args[len(_carried(op)[0]) :], _scanned(op, facts)):
        found.append((argument, (fact.element, fact.shape and replaced(fact.shape, axis))))
    return found


def _scanned(op: OnnxOp, facts: "Facts") -> list[tuple[Fact, int]]:
    count = op.count_attr("num_scan_inputs")
    axes = op.ints_attr("scan_input_axes", ()) or (0,) * count
    return [(facts[value], axis) for value, axis in paired(op.operands[-count:], axes)]


def results_of(op: OnnxOp, facts: "Facts") -> list[Partial]:
    if isinstance(op, IfOp):
        then, otherwise = ([facts[v] for v in yielded(region.block)] for region in op.regions)
        match facts[op.condition].entries:
            case (int(condition),):
                return list(map(_partial, then if condition else otherwise))
            case _:
                return [_common(_partial(a), b) for a, b in zip(then, otherwise)]
    if not is_loop(op):
        return []
    results = analyse_body(op, facts)
    stacked = yielded(op.regions[0].block)[len(results) + isinstance(op, LoopOp) :]
    axes = op.ints_attr("scan_output_axes", ()) or (0,) * len(stacked)
    count = _iteration_count(op, facts)
    for fact, axis in paired([facts[value] for value in stacked], axes):
        shape = None
        # With no iteration, runtimes make up the other dimensions.
        if fact.shape is not None and count is not None and dims.low(count) > 0:
            axis = axis_in(axis, len(fact.shape) + 1)
            inner = [dim if isinstance(dim, int) else None for dim in fact.shape]
            shape = (*inner[:axis], count if isinstance(op, ScanOp) else None, *inner[axis:])
        results.append((fact.element, shape))
    return results


def _iteration_count(op: OnnxOp, facts: "Facts") -> dims.Dim | None:
    """For a Loop, which may stop early, a count that is positive only if the true one is."""
    if isinstance(op, ScanOp):
        fact, axis = _scanned(op, facts)[0]
        return dim_at(fact.shape, axis) if fact.shape else None
    trips, condition = (facts[v] if v else NOTHING_KNOWN for v in (op.input(0), op.input(1)))
    starts = op.input(1) is None or condition.entries == (1,)
    return trips.entries[0] if starts and trips.entries else None
