"""Making axes of one name equal, by a check in the graph, where rewrites depend on that."""

from collections.abc import Collection, Sequence
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation

from xrewrite.analysis import dims
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.meetings import has_namesakes, with_combined_namesakes
from xrewrite.analysis.namesakes import CHECK_NAME, Axis, representatives
from xrewrite.analysis.uses import is_output, readers
from xrewrite.analysis.value_types import type_of
from xrewrite.dialects.onnx import graphs, labels, ops
from xrewrite.dialects.onnx.labels import Label, ValueInfo
from xrewrite.dialects.onnx.structure import ConstantOp, ReturnOp
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Done, Outcome, RuleSet, rule
from xrewrite.rewrites.engine.state import PassState

_WORTHWHILE = 3
"""For fewer ops, such as those of one attention's query, key and value, no check is made."""


@rule(ReturnOp)
def tie_axes(op: ReturnOp, editor: Editor) -> Outcome:
    """Input axes of one name that the graph combines -> a check that they are equal, if sizes
    such as the number of heads are in doubt without it"""
    block, facts = op.parent, editor.facts
    if block is None or not isinstance(block.parent_op(), FuncOp):
        return None
    if not has_namesakes(block, facts) or (doubts := _doubts(block, facts)) < _WORTHWHILE:
        return None
    pairs, tied = with_combined_namesakes(block, facts)
    if doubts - _doubts(block, tied) < _WORTHWHILE:
        return Declined("sizes depend on axes of one name, but the graph doesn't combine those")
    if (carrier := _carrier(editor)) is None:
        return Declined("no input has a type that can pass through the check")
    return _check(pairs, tied, carrier, editor)


def tie_where_it_pays(state: PassState) -> None:
    RuleSet([tie_axes]).run(state)


def run_with_ties(rules: RuleSet, state: PassState) -> None:
    """Apply the rules. If they doubted that some axes are equal, try again as if those were."""
    rules.run(state)
    has_doubts, state.has_doubts = state.has_doubts, False
    if not has_doubts or tie_axes.name in state.options.skip:
        return
    if (end := _only_return(state.module)) is None:
        return
    # The rewrites will rest on the check, so nothing may refuse it.
    (editor := Editor(state.mandatory())).at(end)
    pairs, tied = with_combined_namesakes(cast(Block, end.parent), state.facts)
    if pairs and (carrier := _carrier(editor)) and rules.run(state.supposing(tied)):
        editor.at(end)
        state.journal.applied(tie_axes.name, end, _check(pairs, tied, carrier, editor).detail)
        editor.commit()


def _only_return(module: ModuleOp) -> ReturnOp | None:
    """Of the one function with named axes, as a model has."""
    models = graphs.top_level_graphs(module)
    end = models[0].body.blocks[0].last_op if len(models) == 1 else None
    return end if isinstance(end, ReturnOp) else None


def _check(
    pairs: Collection[tuple[Axis, Axis]], tied: Facts, carrier: BlockArgument, editor: Editor
) -> Done:
    block = carrier.block
    inputs = [block.args[index] for index in sorted({index for pair in pairs for index, _ in pair})]
    ties = {axis: first for axis, first in sorted(representatives(pairs).items()) if axis != first}
    names = {str(dims.by_name(editor.facts.known.shape(block.args[i])[axis])) for i, axis in ties}
    editor.facts.adopt(tied)
    _insert_check(ties, inputs, carrier, editor)
    return Done(f"a run now fails unless each of {', '.join(sorted(names))} is one size")


def _doubts(block: Block, facts: Facts) -> int:
    """How many ops have sizes that would be much plainer if names could be trusted."""
    return sum(_has_lost_a_number(op, facts) or _sums_namesakes(op, facts) for op in block.ops)


def _has_lost_a_number(op: Operation, facts: Facts) -> bool:
    shape = facts.shape(op.output) if type(op) is ops.ReshapeOp else None
    return any(type(dim) is not int and type(dims.by_name(dim)) is int for dim in shape or ())


def _sums_namesakes(op: Operation, facts: Facts) -> bool:
    """As the weights and the values of an attention do, where each cache has its own length."""
    if type(op) is not ops.MatMulOp or not (x := facts.shape(op.x)) or not (y := facts.shape(op.y)):
        return False
    is_unrelated = {*dims.broadcast_parts(x[-1])}.isdisjoint(dims.broadcast_parts(y[-2:][0]))
    return is_unrelated and dims.by_name(x[-1]) == dims.by_name(y[-2:][0])


def _carrier(editor: Editor) -> BlockArgument | None:
    """The input that is to pass through the check, which copies it: a mask rather than a cache."""
    facts, inputs = editor.facts, cast(Block, editor.anchor.parent).args
    typed = (x for x in inputs if (e := facts.element(x)) and not editor.why_not_use("Tile", e))
    candidates = [x for x in typed if facts.rank(x) and any(readers(x)) and not is_output(x)]
    return min(reversed(candidates), key=lambda x: facts.rank(x) or 0, default=None)


def _insert_check(
    ties: dict[Axis, Axis], inputs: Sequence[BlockArgument], carrier: BlockArgument, editor: Editor
) -> None:
    known, build, block = editor.facts.known, editor.build, carrier.block
    axes = [(x.index, axis) for x in inputs for axis in range(len(known.shape(x)))]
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
    declared = graphs.signature_of(block).inputs[carrier.index]
    info = ValueInfo(f"{declared.name}_checked", type_of(known.fact(carrier)), declared.dim_names)
    labels.set_info(editor.built[-1].output, info)
    for use in uses:
        operands = list(use.operation.operands)
        operands[use.index] = checked
        editor.changes.set_operands(use.operation, operands)
