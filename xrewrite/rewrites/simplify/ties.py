"""Making axes of one name equal, by a check in the graph, where that is worth a few nodes."""

from collections.abc import Collection

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.meetings import combined_namesakes
from xrewrite.analysis.namesakes import CHECK_NAME, Axis, representatives
from xrewrite.analysis.uses import is_output, readers
from xrewrite.analysis.value_types import type_of
from xrewrite.dialects.onnx import graphs, labels, ops
from xrewrite.dialects.onnx.labels import Label, ValueInfo
from xrewrite.dialects.onnx.structure import ConstantOp, ReturnOp
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.rules import Declined, Done, Outcome, RuleSet, rule

_WORTHWHILE = 3
"""So many Reshapes, as the query, key and value of one attention have."""


@rule(ReturnOp)
def tie_axes(op: ReturnOp, editor: Editor) -> Outcome:
    """Input axes of one name that the graph combines -> a check that they are equal, if sizes
    such as the number of heads are not known without it"""
    block, facts = op.parent, editor.facts
    if block is None or not isinstance(block.parent_op(), FuncOp):
        return None
    if not _has_namesakes(block, facts) or _lost_sizes(block, facts) < _WORTHWHILE:
        return None
    pairs = set[tuple[Axis, Axis]]()
    while more := combined_namesakes(block, facts) - pairs:  # one tie may uncover the next
        facts = Facts(tied={block: (pairs := pairs | more)})
    if _lost_sizes(block, editor.facts) - _lost_sizes(block, facts) < _WORTHWHILE:
        return Declined("sizes depend on axes of one name, but the graph doesn't combine those")
    ties = {axis: first for axis, first in representatives(pairs).items() if axis != first}
    inputs = [block.args[i] for i in sorted({i for pair in ties.items() for i, _ in pair})]
    if (carrier := _carrier(inputs, facts)) is None:
        return None
    _insert_check(dict(sorted(ties.items())), inputs, carrier, block, editor)
    editor.facts.reset()
    names = {dims.by_name(facts.known.shape(block.args[i])[axis]) for i, axis in ties}
    return Done(f"a run now fails unless each of {', '.join(sorted(map(str, names)))} is one size")


def _has_namesakes(block: Block, facts: Facts) -> bool:
    return any(dims.by_name(dim) != dim for x in block.args for dim in facts.shape(x) or ())


def _lost_sizes(block: Block, facts: Facts) -> int:
    """How many Reshapes have a size that would be a number if names could be trusted."""
    shapes = (facts.shape(op.output) or () for op in block.ops if type(op) is ops.ReshapeOp)
    return sum(
        any(not isinstance(dim, int) and isinstance(dims.by_name(dim), int) for dim in shape)
        for shape in shapes
    )


def _carrier(inputs: Collection[SSAValue], facts: Facts) -> SSAValue | None:
    """The input that is to pass through the check, which copies it: a mask rather than a cache."""
    candidates = (
        x
        for x in inputs
        if (element := facts.element(x)) and element.name in _TILED
        if any(readers(x)) and not is_output(x)
    )
    return min(reversed(list(candidates)), key=lambda x: facts.rank(x) or 0, default=None)


_TILED = ("bool", "float32", "float64", "int32", "int64", "uint8")
"""The types for which runtimes have a Tile."""


def _insert_check(
    ties: dict[Axis, Axis], inputs: list[SSAValue], carrier: SSAValue, block: Block, editor: Editor
) -> None:
    known, build = editor.facts.known, editor.build
    axes = [
        (block.args.index(x), axis) for x in inputs for axis in range(len(known.shape(x)))
    ]
    position = {axis: index for index, axis in enumerate(axes)}
    uses, rank = list(readers(carrier)), len(known.shape(carrier))
    editor.after(carrier, block)
    sizes = build("Concat", *(build("Shape", x) for x in inputs), axis=0)
    sides = (
        build("Gather", sizes, editor.ints([position[axis] for axis in side]))
        for side in (ties.keys(), ties.values())
    )
    gap = build("ReduceSum", build("Abs", build("Sub", *sides)))
    repeats = build("Reshape", editor.ints([1] * rank), build("Add", gap, editor.ints([rank])))
    checked = build("Tile", carrier, repeats)
    for op in editor.built:
        if type(op) is not ConstantOp:
            op.attributes[labels.NODE_NAME] = Label(f"{CHECK_NAME}{op.op_type}")
    # A runtime infers no shape for the Tile, and would then know none for what follows.
    declared = graphs.signature_of(block).inputs[block.args.index(carrier)]
    info = ValueInfo(f"{declared.name}_checked", type_of(known.fact(carrier)), declared.dim_names)
    editor.built[-1].attributes[labels.RESULTS] = Label((info,))
    for use in uses:
        operands = list(use.operation.operands)
        operands[use.index] = checked
        editor.changes.set_operands(use.operation, operands)


TIES = RuleSet([tie_axes])
"""To run before other rules, which then know more."""
