"""Shape arithmetic: replaced by constants where that is proven equal, and else kept short."""

from itertools import groupby

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape
from xrewrite.analysis.fact import Entries
from xrewrite.analysis.shapes.moving import cuts_of
from xrewrite.analysis.uses import is_visible
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.elements import INT64
from xrewrite.rewrites.engine.caches import SweepCache
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule

END = (1 << 63) - 1

_SOURCES = SweepCache(dict[Operation | None, dict[Dim | None, SSAValue]])
_SINGLE_DIMENSIONS = SweepCache(dict[Dim | None, SSAValue])


def constant_target(shape: Shape, wanted: Shape, given: Entries = ()) -> list[int] | None:
    """A Reshape target that gives `wanted` at every size. `given` is a target known to work."""
    target = [
        dim if isinstance(dim, int) and dim else 0 if shape[axis : axis + 1] == (dim,) else -1
        for axis, dim in enumerate(wanted)
    ]
    if -1 not in target:
        return target
    axis = target.index(-1)
    # Beside a dimension that is 0, there is no telling what -1 stands for.
    is_decided = all(dims.low(dim) > 0 for other, dim in enumerate(wanted) if other != axis)
    return (
        target
        if target.count(-1) == 1 and (is_decided or given[axis : axis + 1] == (-1,))
        else None
    )


@rule(ops.ReshapeOp)
def constant_reshape(op: ops.ReshapeOp, editor: Editor) -> Outcome:
    """Reshape(x, computed) -> Reshape(x, constant), with 0 for a size that stays and -1 for one"""
    known = editor.facts.known
    if editor.facts.tensor(op.shape) is not None:
        return None
    given = () if op.allowzero else known.entries(op.shape)
    target = constant_target(known.shape(op.x), known.shape(op.output), given)
    if target is None:
        return Declined("no constant target is equal at every size, 0 included")
    return editor.rebuild(op, op.x, editor.ints(target), allowzero=None)


@rule(ops.ExpandOp)
def constant_expand(op: ops.ExpandOp, editor: Editor) -> Outcome:
    """Expand(x, computed) -> Expand(x, constant), with 1 for a size that stays"""
    if editor.facts.tensor(op.shape) is not None:
        return None
    shape, wanted = map(editor.facts.known.shape, (op.x, op.output))
    padded = (1,) * (len(wanted) - len(shape)) + shape
    target = dims.static(1 if old == new else new for old, new in zip(padded, wanted))
    if target is None or 0 in target:  # onnxruntime takes that for no change, and drops the node
        return None
    return editor.rebuild(op, op.x, editor.ints(target))


@rule(ops.SliceOp)
def constant_slice(op: ops.SliceOp, editor: Editor) -> Outcome:
    """x[a : size], x[size - 1 :] -> x[a :], x[-1 :]"""
    if all(map(editor.facts.tensor, filter(None, op.inputs[1:]))):
        return None
    shape, cuts = editor.facts.known.shape(op.x), cuts_of(op, editor.facts.known)
    steps = dims.static(cut.step for cut in cuts.values())
    starts = dims.static(_constant_bound(cut.start, shape[axis]) for axis, cut in cuts.items())
    ends = dims.static(_constant_bound(cut.end, shape[axis]) for axis, cut in cuts.items())
    if not steps or min(steps) < 1 or starts is None or ends is None:
        return None
    return editor.slice(op.x, starts, ends, list(cuts), steps)


def _constant_bound(bound: Dim | None, size: Dim) -> int | None:
    if bound is None or isinstance(bound, int):
        return bound
    if dims.at_least(bound, size):
        return END
    back = bound - size
    # Below 0 a bound counts from the end; only with an empty axis does that make no difference.
    return back if isinstance(back, int) and (back == -1 or dims.low(bound) >= 0) else None


@rule(families.Tensorial)
def read_dimensions(op: families.Tensorial, editor: Editor) -> Outcome:
    """Unsqueeze(Gather(Shape(y), i)) and the like -> read directly, from the first tensor that has
    those dimensions"""
    fact = editor.facts[op.output]
    if fact.symbolic is None or fact.element is not INT64 or len(op.results) > 1:
        return None
    rank, wanted = len(fact.shape or ()), fact.symbolic
    if (source := _source_of(wanted, op, editor)) is None or rank > 1:
        return None
    shape = editor.facts.known.shape(source)
    start = next((a for a in range(len(shape)) if shape[a : a + len(wanted)] == wanted), None)
    if rank and start is not None and (wanted == shape or editor.has("Shape", "start")):
        if isinstance(op, families.ShapeQuery) and op.x is source:
            return None
        end = start + len(wanted)
        return editor.build(
            "Shape", source, start=start or None, end=end if end < len(shape) else None
        )
    query = producer(op.x, ops.ShapeOp)
    if isinstance(op, families.ShapeQuery) or (query and editor.facts.shape(query.x) == shape):
        return None
    axes = [shape.index(dim) for dim in wanted]
    return editor.build(
        "Gather", editor.build("Shape", source), editor.ints(axes if rank else axes[0])
    )


def _source_of(wanted: Entries, op: families.Tensorial, editor: Editor) -> SSAValue | None:
    """The tensor from whose shape `op` could read all of `wanted`."""
    sources = _sources(op, editor)
    source = next((sources[dim] for dim in wanted if dim in sources), None)
    if source is None or not is_visible(source, op):
        return None
    return source if set(wanted) <= set(editor.facts.shape(source) or ()) else None


def _sources(op: families.Tensorial, editor: Editor) -> dict[Dim | None, SSAValue]:
    """For each symbolic dimension, an input that has it, or else the first tensor asked for it."""
    function = op.parent_op()
    while function is not None and not isinstance(function, FuncOp):
        function = function.parent_op()
    candidates = [op.x] if isinstance(op, families.ShapeQuery) else []
    if function not in (by_function := editor.caches[_SOURCES]):
        candidates = [*(function.args if function else ()), *candidates]
    sources = by_function.setdefault(function, {})
    for value in candidates:
        for dim in editor.facts.shape(value) or ():
            if not isinstance(dim, int):
                sources.setdefault(dim, value)
    return sources


@rule(families.Tensorial)
def assemble_dimensions(op: families.Tensorial, editor: Editor) -> Outcome:
    """A vector of dimensions that is shuffled into place -> Concat of its entries"""
    facts = editor.facts
    fact = facts[op.output]
    if fact.symbolic is None or fact.element is not INT64 or len(fact.shape or ()) != 1:
        return None
    singles = editor.caches[_SINGLE_DIMENSIONS]
    if len(fact.symbolic) == 1 and (entry := fact.symbolic[0]) is not None:
        earlier = singles.get(entry)
        singles[entry] = earlier if earlier and is_visible(earlier, op) else op.output
    if not isinstance(op, families.Movement | ops.WhereOp | families.Binary):
        return None
    frees = (v.has_one_use() and len(facts[v].symbolic or ()) > 1 for v in op.operands)
    if isinstance(op, ops.ConcatOp | ops.SplitOp) or not any(frees):
        return None
    if _source_of(fact.symbolic, op, editor):  # read-dimensions would turn it back
        return None
    symbolic = {entry for entry in fact.symbolic if not isinstance(entry, int)}
    pieces: dict[Dim | None, SSAValue | None] = {entry: singles.get(entry) for entry in symbolic}
    if not all(
        piece and piece is not op.output and is_visible(piece, op) for piece in pieces.values()
    ):
        return None
    inputs = []
    for piece, run in groupby(fact.symbolic, pieces.get):
        entries = list(run)
        inputs += [piece] * len(entries) if piece else [editor.ints(dims.static(entries) or ())]
    return editor.build("Concat", *inputs, axis=0)


RULES = (constant_reshape, constant_expand, constant_slice)
ORDERED_RULES = (read_dimensions, assemble_dimensions)
"""These rely on a sweep in program order."""
