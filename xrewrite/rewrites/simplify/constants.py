"""What is known before the model runs, and what it never needs."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from xdsl.rewriter import InsertPoint

from xrewrite.analysis import dims, factors
from xrewrite.dialects.onnx import families, labels, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.elements import Array, Element
from xrewrite.dialects.onnx.evaluation import KERNELS, Static, evaluate
from xrewrite.dialects.onnx.structure import ConstantOp, IfOp, yielded
from xrewrite.dialects.onnx.tensors import Computed, Splat, Tensor, tensor_of
from xrewrite.errors import ModelError
from xrewrite.rewrites.engine.editor import Editor, is_unread
from xrewrite.rewrites.engine.guards import ENDS_IN_A_STEP
from xrewrite.rewrites.engine.rules import Declined, Done, Outcome, rule
from xrewrite.rewrites.weights import harm_of_scaling

_MAX_ELEMENTS = 1 << 23
"""Folding reads up to this many elements at once. Moving and scaling wait until writing."""
_MAX_PRODUCTS = 1 << 33
_MAX_DEPTH = 16


@rule(OnnxOp)
def dead_code(op: OnnxOp, editor: Editor) -> Outcome:
    """A node that nothing reads -> nothing"""
    if not op.results or op.results[0].first_use or not (is_unread(op) and editor.may_erase(op)):
        return None
    editor.erase(op)
    return Done()


@rule(families.Tensorial)
def fold_constant(op: families.Tensorial, editor: Editor) -> Outcome:
    """f(constants) -> constant, if that doesn't grow the model"""
    facts = editor.facts
    results = [facts[result] for result in op.results]
    inputs = [facts.tensor(value) for value in op.inputs]
    is_known = all(fact.tensor for fact in results)
    if not is_known and not (
        KERNELS.get(op) and all(t or not v for t, v in zip(inputs, op.inputs))
    ):
        return None
    element = results[0].element
    shapes = [shape for fact in results if (shape := dims.static(fact.shape)) is not None]
    if element is None or len(shapes) < len(results):
        return None
    if not is_known and not isinstance(op, families.Movement) and facts.keeps_bits(op.output):
        return Declined(ENDS_IN_A_STEP)
    growth = sum(element.byte_count(math.prod(shape)) for shape in shapes) - _freed(op, editor)
    if not editor.growth.spend(growth):
        return Declined("the constant would grow the model")
    tensors = (
        [f.tensor for f in results if f.tensor] if is_known else _fold(op, inputs, shapes, element)
    )
    return [editor.constant(tensor) for tensor in tensors] if tensors else None


def _freed(op: OnnxOp, editor: Editor) -> int:
    """The bytes of the constants that only `op` reads."""
    return sum(
        constant.tensor.nbytes
        for value in set(op.operands)
        if (constant := producer(value, ConstantOp))
        and constant.tensor
        and all(use.operation is op for use in value.uses)
        and editor.may_erase(constant)
    )


def _fold(
    op: OnnxOp, inputs: Sequence[Tensor | None], shapes: Sequence[Static], element: Element
) -> list[Tensor] | None:
    """Fold tensors that are too large for the analysis."""
    first = cast(Tensor, inputs[0])
    if (depth := max(tensor.depth for tensor in inputs if tensor)) >= _MAX_DEPTH:
        return None

    def arrays() -> list[Array] | None:
        return evaluate(op, [tensor and tensor.array() for tensor in inputs], shapes, element)

    def array() -> Array:
        if (found := arrays()) is None:
            raise ModelError(f"{op.describe()}: the shapes of its constants don't fit")
        return found[0]

    if isinstance(op, families.Reshaping):
        return [first.reshaped(shapes[0])] if first.size == math.prod(shapes[0]) else None
    if isinstance(op, ops.TransposeOp) and isinstance(first, Splat):
        return [first.reshaped(shapes[0])]
    if isinstance(op, ops.TransposeOp | ops.ConcatOp) and element.kind != "string":
        return [Computed(element, shapes[0], array, depth)]
    if isinstance(op, ops.MulOp) and element.is_float:
        small, large = sorted(cast(Sequence[Tensor], inputs), key=lambda tensor: tensor.size)
        if small.size < _MAX_ELEMENTS // 64 and factors.fits(small.shape, large.shape):
            factor = small.array().astype(np.float64)
            # Runtimes keep a product of halves in float32, where it neither overflows nor vanishes.
            is_harmed = element.bits < 32 and harm_of_scaling(large, factor, ())
            return None if is_harmed else [large.scaled(factor)]
    if sum(tensor.size for tensor in inputs if tensor) + math.prod(shapes[0]) > _MAX_ELEMENTS:
        return None
    if (
        isinstance(op, ops.MatMulOp | ops.GemmOp)
        and first.size * math.prod(shapes[0][-1:]) > _MAX_PRODUCTS
    ):
        return None
    return list(map(tensor_of, arrays() or ()))


@rule(IfOp)
def known_branch(op: IfOp, editor: Editor) -> Outcome:
    """If(true, a, b) -> a"""
    condition = editor.facts.ints(op.condition)
    if condition is None or len(condition) != 1:
        return None
    taken = op.regions[0 if condition[0] else 1]
    values = yielded(taken.block)
    moved = list(taken.block.ops)[:-1]
    for inner in moved:
        editor.changes.move(inner, InsertPoint.before(op))
    editor.replace(op, values)
    for inner in moved:
        if editor.is_movable(inner):
            inner.attributes.pop(labels.RESULTS, None)  # other subgraphs may use the same names
    return Done()


RULES = (dead_code, fold_constant, known_branch)
