"""Chains of ops that only rearrange a tensor."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Shape
from xrewrite.analysis.shapes.reshaping import reshaped
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.undecided import NotKnownError
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Outcome, rule
from xrewrite.rewrites.simplify.no_ops import keeps_order
from xrewrite.rewrites.simplify.shape_values import constant_target


def reshape_to(x: SSAValue, wanted: Shape, editor: Editor) -> SSAValue | None:
    """`x` in another shape, by at most one op that needs no computed size."""
    shape = editor.facts.known.shape(x)
    if shape == wanted:
        return x
    if axes := _extra_ones(wanted, shape):
        return editor.with_ints("Unsqueeze", x, "axes", axes)
    if axes := _extra_ones(shape, wanted):
        return editor.with_ints("Squeeze", x, "axes", axes)
    target = constant_target(shape, wanted)
    return None if target is None else editor.build("Reshape", x, editor.ints(target))


def shaped(x: SSAValue, wanted: Shape, editor: Editor) -> SSAValue:
    """As `reshape_to`, but past any reshapes that `x` comes from. Raises if that can't be."""
    if (tensor := editor.facts.tensor(x)) and (shape := dims.static(wanted)) is not None:
        return x if shape == tensor.shape else editor.constant(tensor.reshaped(shape))
    sources = [x]
    while len(sources) < 4 and (inner := producer(sources[0], families.Reshaping)):
        sources.insert(0, inner.x)
    ranked = [value for value in sources if editor.facts.shape(value) is not None]
    for source in sorted(ranked, key=lambda value: editor.facts.shape(value) != wanted):
        if result := reshape_to(source, wanted, editor):
            return result
    raise NotKnownError


def _extra_ones(longer: Shape, shorter: Shape) -> list[int] | None:
    rest, axes = list(shorter), []
    for axis, dim in enumerate(longer):
        if rest and rest[0] == dim:
            rest.pop(0)
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def _only_reshapes(op: OnnxOp | None, editor: Editor) -> bool:
    if isinstance(op, ops.TransposeOp):
        return keeps_order(op, editor)
    return isinstance(op, families.Reshaping) and not isinstance(op, ops.IdentityOp)


@rule(families.Reshaping, ops.TransposeOp)
def reshape_chain(op: families.Movement, editor: Editor) -> Outcome:
    """Two of Reshape, Flatten, Squeeze and Unsqueeze -> at most one"""
    inner = producer(op.x, families.Movement)
    if inner is None or not (_only_reshapes(inner, editor) and _only_reshapes(op, editor)):
        return None
    facts = editor.facts
    wanted, shape = facts.shape(op.output), facts.shape(inner.x)
    if wanted is not None and shape is not None and (value := reshape_to(inner.x, wanted, editor)):
        return value
    if isinstance(op, ops.ReshapeOp):
        # A size that is 0 copies from the input, which is about to be another.
        given = facts[op.shape].entries or (None,)
        copies = [a for a, d in enumerate(given) if d != -1 and not (d and dims.low(d) > 0)]
        if op.allowzero or not copies:
            return editor.rebuild(op, inner.x, op.shape)
        has_source = shape is not None and copies[-1] < len(shape)
        if has_source and None not in given and reshaped(shape, given, False) == wanted:
            return editor.rebuild(op, inner.x, op.shape)
    return None


@rule(ops.TransposeOp)
def transpose_chain(op: ops.TransposeOp, editor: Editor) -> Outcome:
    """Transpose(Transpose(x, p), q) -> Transpose(x, p[q])"""
    if (inner := producer(op.x, ops.TransposeOp)) is None:
        return None
    rank = len(op.perm or inner.perm or editor.facts.known.shape(inner.x))
    first, second = inner.permutation(rank), op.permutation(rank)
    if len(first) != len(second):
        return None
    return editor.rebuild(op, inner.x, perm=[first[axis] for axis in second])


@rule(families.Reshaping)
def transpose_between_reshapes(op: families.Reshaping, editor: Editor) -> Outcome:
    """Reshape(Transpose(Reshape(x))) -> Transpose(x), if the second splits what the first merged"""
    middle = editor.exclusive(op.x, ops.TransposeOp)
    if middle is None or (inner := producer(middle.x, families.Reshaping)) is None:
        return None
    shape, merged, wanted = map(editor.facts.known.shape, (inner.x, inner.output, op.output))
    groups = _merged_axes(shape, merged)
    if groups is None or len(order := middle.permutation(len(merged))) != len(merged):
        return None
    perm = [axis for group in order for axis in groups[group]]
    if tuple(shape[axis] for axis in perm) != wanted:
        return None
    return editor.rebuild(middle, inner.x, perm=perm)


def _merged_axes(shape: Shape, merged: Shape) -> list[Sequence[int]] | None:
    """The axes of `shape` that make up each axis of `merged`."""
    groups, start = [], 0
    for dim in merged:
        ends = (e for e in range(start + 1, len(shape) + 1) if dims.product(shape[start:e]) == dim)
        if (end := next(ends, start if dim == 1 else None)) is None:
            return None
        groups.append(range(start, end))
        start = end
    return groups if start == len(shape) else None


@rule(ops.ExpandOp)
def expand_chain(op: ops.ExpandOp, editor: Editor) -> Outcome:
    """Expand(Expand(x, a), b) -> Expand(x, b), if that has the same shape"""
    if (inner := producer(op.x, ops.ExpandOp)) is None:
        return None
    known = editor.facts.known
    if (wanted := dims.static(known.shape(op.output))) is not None and 0 not in wanted:
        return editor.rebuild(op, inner.x, editor.ints(wanted))
    direct = dims.broadcast_shapes(known.shape(inner.x), known.dims(op.shape))
    return editor.rebuild(op, inner.x, op.shape) if direct == known.shape(op.output) else None


@rule(ops.PadOp)
def pad_chain(op: ops.PadOp, editor: Editor) -> Outcome:
    """Pad(Pad(x, a), b) -> Pad(x, a + b), for zeros"""
    inner = editor.exclusive(op.x, ops.PadOp)
    first, second = inner and zero_padding(inner, editor), zero_padding(op, editor)
    if inner is None or not first or not second or len(first) != len(second):
        return None
    pads = [a + b for a, b in zip(first, second)]
    if op.pads_attribute is not None:
        return editor.rebuild(op, inner.x, pads=pads)
    return editor.rebuild(op, inner.x, editor.ints(pads))


def zero_padding(op: ops.PadOp, editor: Editor) -> list[int] | None:
    """The amounts before and after every axis, if `op` adds zeros and crops nothing."""
    facts = editor.facts
    pads, rank = facts.ints(op.pads), facts.rank(op.x)
    fill = op.value_attribute if op.value is None else facts.uniform(op.value)
    if op.mode != "constant" or fill != 0 or not pads or min(pads) < 0:
        return None
    if op.axes is None:
        return list(pads)
    axes = facts.ints(op.axes)
    if rank is None or axes is None or len(pads) != 2 * len(axes):
        return None
    given = dict(zip([*(a % rank for a in axes), *(a % rank + rank for a in axes)], pads))
    return [given.get(index, 0) for index in range(2 * rank)]


RULES = (reshape_chain, transpose_chain, transpose_between_reshapes, expand_chain, pad_chain)
