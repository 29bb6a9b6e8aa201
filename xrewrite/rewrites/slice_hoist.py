"""`--slice-hoist`: take a slice before the work, so that the other rows are never computed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.axes import operand_axes
from xrewrite.analysis.dims import Dim
from xrewrite.analysis.shapes.computing import reduced_axes
from xrewrite.analysis.shapes.rules import axis_in
from xrewrite.analysis.uses import only_reader, readers
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.naming import named_after
from xrewrite.rewrites.engine.passes import RulePass
from xrewrite.rewrites.engine.rules import Declined, Outcome, RuleSet, rule
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.engine.ties import run_with_ties
from xrewrite.rewrites.engine.trials import Trial
from xrewrite.rewrites.simplify.layout import shaped
from xrewrite.rewrites.simplify.slices import only_cut

_MAX_READERS = 64
_POOLS = families.Pooling | families.GlobalPooling
_SELECTS_FROM_ANY_OPERAND = families.Pointwise | ops.MatMulOp | ops.GemmOp | ops.GatherOp


class Selection(NamedTuple):
    axis: int
    length: Dim
    """How many positions it takes."""
    take: Callable[[SSAValue, int], SSAValue]
    """The same positions of another tensor's axis. The axis stays."""


def _selection(op: ops.SliceOp | ops.GatherOp, editor: Editor) -> Selection | None:
    known = editor.facts.known
    shape, result = known.shape(op.x), known.shape(op.output)
    if isinstance(op, ops.GatherOp):
        if len(picks := known.shape(op.indices)) > 1:
            return None
        vectors: list[SSAValue] = []

        def gather(value: SSAValue, axis: int) -> SSAValue:
            if not vectors:
                index = editor.facts.ints(op.indices)
                vectors.append(
                    editor.ints(index) if index else shaped(op.indices, picks or (1,), editor)
                )
            return editor.build("Gather", value, vectors[0], axis=axis)

        return Selection(axis_in(op.axis, len(shape)), dims.product(picks), gather)
    axis, cut = only_cut(op, editor)
    if (bounds := dims.static(cut)) is None:
        return None
    start, end, step = bounds
    return Selection(
        axis, result[axis], lambda value, a: editor.slice(value, [start], [end], [a], [step])
    )


def _operand_axes(op: OnnxOp, axis: int, editor: Editor) -> dict[int, int] | None:
    """As `operand_axes`, if `op` can compute some of its rows alone."""
    if any(result.first_use for result in op.results[1:]) or not editor.may_replace(op):
        return None
    if isinstance(op, ops.ExpandOp | ops.TileOp):  # they name the size of the axis
        return None
    if isinstance(op, families.Random) and op.is_random:
        return None
    if (found := operand_axes(op, axis, editor.facts)) is None:
        editor.doubt(*zip(dims.broadcast_parts(editor.facts.known.shape(op.output)[axis])))
        return None
    return found if 0 in found or (found and isinstance(op, _SELECTS_FROM_ANY_OPERAND)) else None


def _region(
    root: families.Movement, axis: int, editor: Editor
) -> dict[OnnxOp, tuple[int, dict[int, int]]]:
    """The ops whose every reader wants the same rows, each after its readers."""
    region, pending = {}, [(root.x, axis)]
    wanted, reader_counts = Counter[tuple[SSAValue, int]](), dict[SSAValue, int]()
    while pending:
        value, axis = pending.pop()
        wanted[value, axis] += 1
        if value not in reader_counts:
            reader_counts[value] = sum(1 for _ in islice(readers(value), _MAX_READERS))
        op = producer(value, families.Tensorial) or producer(value, AttentionOp)
        if op is None or wanted[value, axis] != reader_counts[value] or value is not op.output:
            continue
        if reader_counts[value] == _MAX_READERS or op.parent is not root.parent:
            continue
        try:
            axes = _operand_axes(op, axis, editor)
        except UndecidedError:
            continue
        if axes:
            region[op] = axis, axes
            pending += ((op.operands[index], position) for index, position in axes.items())
    return region


def _reduced(op: families.Reduction, x: SSAValue, editor: Editor) -> SSAValue:
    """Some runtimes don't reduce a negative axis of an empty tensor, which `x` may now be."""
    others = {key: value for key, value in op.properties.items() if key != "axes"}
    axes = reduced_axes(op, editor.facts.known)
    return named_after(op, editor.with_ints(op.op_type, x, "axes", axes, **others))


@rule(ops.SliceOp, ops.GatherOp, rounds=True)
def hoist_slice(op: ops.SliceOp | ops.GatherOp, editor: Editor) -> Outcome:
    """f(x)[rows] -> f(x[rows]), for each f that treats that axis row by row"""
    if not only_reader(op.x) or (selection := _selection(op, editor)) is None:
        return None
    if not (region := _region(op, selection.axis, editor)):
        return None
    selects = (
        isinstance(member, ops.SliceOp | ops.GatherOp) and 0 in axes
        for member, (_, axes) in region.items()
    )
    if all(isinstance(member, families.Movement) for member in region) and any(selects):
        return None  # two selections would change places for ever
    pools = (axis for member, (axis, _) in region.items() if isinstance(member, _POOLS))
    if any(pools) and dims.low(selection.length) <= 0:
        return Declined("a pool would get no channels, which runtimes refuse")
    known, taken = editor.facts.known, dict[tuple[SSAValue, int], SSAValue]()

    def rows(value: SSAValue, axis: int) -> SSAValue:
        if (value, axis) not in taken:
            taken[value, axis] = selection.take(value, axis)
        return taken[value, axis]

    with Trial(editor) as trial:
        for member, (axis, axes) in reversed(region.items()):
            inputs = [
                rows(v, axes[i]) if v and i in axes else v for i, v in enumerate(member.inputs)
            ]
            if isinstance(member, families.Reshaping):
                shape = known.shape(member.output)
                wanted = (
                    *shape[:axis],
                    known.shape(rows(member.x, axes[0]))[axes[0]],
                    *shape[axis + 1 :],
                )
                taken[member.output, axis] = shaped(rows(member.x, axes[0]), wanted, editor)
            elif isinstance(member, families.Reduction) and member.axes is not None:
                taken[member.output, axis] = _reduced(member, rows(member.x, axes[0]), editor)
            else:
                taken[member.output, axis] = editor.rebuild(member, *inputs)
        result = shaped(taken[op.x, selection.axis], known.shape(op.output), editor)
        return trial.conclude([(op, [result])])


@dataclass(frozen=True)
class SliceHoistPass(RulePass):
    """Move each Slice and Gather above the ops that compute rows which it drops."""

    name = "slice-hoist"
    rules = (hoist_slice,)

    def run(self, state: PassState) -> None:
        run_with_ties(RuleSet(self.rules), state)
