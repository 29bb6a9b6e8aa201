"""Ops that hand on their input unchanged."""

from xdsl.ir import Operation, SSAValue, Use

from xrewrite.analysis.idioms import orders
from xrewrite.analysis.shapes.moving import cuts_of
from xrewrite.analysis.uses import is_output
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.structure import Terminator
from xrewrite.rewrites.engine.caches import SweepCache
from xrewrite.rewrites.engine.declarations import Outputs
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule

_OUTPUTS = SweepCache(dict[Operation, Outputs])


def keeps_shape(op: OnnxOp, value: SSAValue, editor: Editor) -> bool:
    shape = editor.facts.shape(value)
    return shape is not None and shape == editor.facts.shape(op.output)


@rule(ops.IdentityOp)
def identity(op: ops.IdentityOp, editor: Editor) -> Outcome:
    """Identity(x) -> x, unless an output needs it for its name"""
    owner = op.x.owner
    has_free_name = isinstance(owner, Operation) and owner.parent is op.parent
    if is_output(op.output) and (
        not has_free_name or is_output(op.x) or not editor.is_movable(owner)
    ):
        return None
    if any(_would_mislead(use, op.x, editor) for use in op.output.uses):
        return Declined("other nodes would see the shape that the output declares")
    return op.x


def _would_mislead(use: Use, value: SSAValue, editor: Editor) -> bool:
    if not isinstance(end := use.operation, Terminator) or end.parent is None:
        return False
    if end not in (by_end := editor.caches[_OUTPUTS]):
        by_end[end] = Outputs(end.parent, editor.facts)
    outputs = by_end[end]
    return use.index < len(outputs.infos) and outputs.mislead(use.index, value)


@rule(ops.DropoutOp)
def inference_dropout(op: ops.DropoutOp, editor: Editor) -> Outcome:
    """Dropout(x) -> x, outside training"""
    if op.training_mode is not None and editor.facts.ints(op.training_mode) != (0,):
        return None
    masks = op.results[1:]
    return None if any(mask.first_use for mask in masks) else [op.x, *[None] * len(masks)]


@rule(ops.CastOp, ops.CastLikeOp)
def same_type_cast(op: ops.CastOp | ops.CastLikeOp, editor: Editor) -> Outcome:
    """Cast(x, the type of x) -> x"""
    element = editor.facts.element(op.x)
    # A saturating cast turns the infinities of an 8-bit float into numbers.
    is_plain = element is not None and not (element.is_float and element.bits <= 8)
    return op.x if is_plain and element is editor.facts.element(op.output) else None


@rule(ops.ReshapeOp, ops.FlattenOp, ops.SqueezeOp, ops.ExpandOp, ops.TileOp, ops.SplitOp)
def same_shape(op: families.Movement, editor: Editor) -> Outcome:
    """Reshape, Flatten, Squeeze, Expand, Tile or Split to the shape that x has -> x"""
    return op.x if len(op.results) == 1 and keeps_shape(op, op.x, editor) else None


@rule(families.Reduction)
def single_element_reduction(op: families.Reduction, editor: Editor) -> Outcome:
    """A sum, mean, product, minimum or maximum over axes of size 1, which it keeps -> x"""
    return op.x if op.keeps_a_single_element and keeps_shape(op, op.x, editor) else None


@rule(ops.TransposeOp)
def trivial_transpose(op: ops.TransposeOp, editor: Editor) -> Outcome:
    """A Transpose that leaves every element in place -> x"""
    if op.perm and list(op.perm) == sorted(op.perm):
        return op.x
    return op.x if keeps_shape(op, op.x, editor) and keeps_order(op, editor) else None


def keeps_order(op: ops.TransposeOp, editor: Editor) -> bool:
    """Whether only axes of size 1 move."""
    shape = editor.facts.shape(op.x)
    if shape is None or len(order := op.permutation(len(shape))) != len(shape):
        return False
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


@rule(ops.SliceOp)
def whole_slice(op: ops.SliceOp, editor: Editor) -> Outcome:
    """x[:] -> x"""
    if not keeps_shape(op, op.x, editor):
        return None
    return op.x if all(cut.step == 1 for cut in cuts_of(op, editor.facts.known).values()) else None


@rule(ops.GatherOp)
def whole_gather(op: ops.GatherOp, editor: Editor) -> Outcome:
    """Gather(x, [0, 1, ..., n - 1]) -> x"""
    if editor.facts.rank(op.indices) != 1 or not keeps_shape(op, op.x, editor):
        return None
    indices = editor.facts.known.ints(op.indices)
    return op.x if indices == tuple(range(len(indices))) else None


@rule(ops.PadOp)
def empty_pad(op: ops.PadOp, editor: Editor) -> Outcome:
    """Pad(x, zeros) -> x"""
    return None if any(editor.facts.known.ints(op.pads)) else op.x


@rule(families.Binary)
def neutral_operand(op: families.Binary, editor: Editor) -> Outcome:
    """x + 0, x - 0, x * 1, x / 1, x ^ 1, x and true, x or false -> x"""
    facts = editor.facts
    for x, constant in orders(op) if op.neutral is not None else ():
        is_neutral = facts.tensor(constant) and facts.uniform(constant) == op.neutral
        if is_neutral and (facts.rank(constant) == 0 or keeps_shape(op, x, editor)):
            return x
    return None


@rule(ops.WhereOp)
def decided_where(op: ops.WhereOp, editor: Editor) -> Outcome:
    """Where(true, x, y), Where(false, y, x), Where(c, x, x) -> x"""
    truth = 1 if op.chosen is op.otherwise else editor.facts.uniform(op.x)
    if truth is None:
        return None
    value = op.chosen if truth else op.otherwise
    return value if keeps_shape(op, value, editor) else None


@rule(ops.ConcatOp, families.Variadic)
def single_input(op: families.Tensorial, editor: Editor) -> Outcome:
    """Concat(x), Sum(x), Mean(x), Max(x), Min(x) -> x"""
    return op.x if len(op.operands) == 1 else None


RULES = (
    *(identity, inference_dropout, same_type_cast, same_shape, single_element_reduction),
    *(trivial_transpose, whole_slice, whole_gather, empty_pad, neutral_operand, decided_where),
    single_input,
)
