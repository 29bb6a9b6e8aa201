"""Products with constant weights that read a concat, or that read the same input."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import accumulate, pairwise
from typing import NamedTuple, cast

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import DOUBLE, FLOAT
from xrewrite.dialects.onnx.tensors import Computed, Tensor
from xrewrite.rewrites.engine.caches import SweepCache
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule
from xrewrite.rewrites.engine.trials import Trial, pays, unless_rejected
from xrewrite.rewrites.weights import is_too_uneven

_MAX_TERMS = 8
_READERS_BY_KIND = SweepCache(dict[SSAValue, dict[Hashable, list[OnnxOp]]])


class Product(NamedTuple):
    op: ops.MatMulOp | ops.GemmOp
    weight: Tensor
    depth_axis: int
    """The axis of the weight that is summed over."""


def _own_weight(op: OnnxOp, editor: Editor) -> Tensor | None:
    return editor.exclusive_tensor(op.input(1)) if editor.may_replace(op) else None


def product_after(concat: ops.ConcatOp, editor: Editor) -> Product | None:
    """The only user of `concat`, if it sums over the joined axis with a weight of its own."""
    op, rank = concat.output.get_user_of_unique_use(), editor.facts.rank(concat.output)
    if (
        not isinstance(op, ops.MatMulOp | ops.GemmOp)
        or op.attr("transA")
        or op.x is not concat.output
    ):
        return None
    weight = _own_weight(op, editor)
    if weight is None or len(weight.shape) != 2 or not rank or concat.axis % rank != rank - 1:
        return None
    axis = int(bool(op.attr("transB")))
    fits = editor.facts.known.shape(concat.output)[-1] == weight.shape[axis]
    return Product(op, weight, axis) if fits else None


@rule(ops.MatMulOp, ops.GemmOp, rounds=True)
def product_of_concat(op: ops.MatMulOp | ops.GemmOp, editor: Editor) -> Outcome:
    """Concat(a, b) @ w -> a @ w[: n] + b @ w[n :]"""
    concat = editor.exclusive(op.x, ops.ConcatOp)
    product = concat and product_after(concat, editor)
    if concat is None or product is None or len(concat.operands) > _MAX_TERMS:
        return None
    weight, axis = product.weight, product.depth_axis
    widths = dims.static(editor.facts.known.shape(value)[-1] for value in concat.operands)
    # In half precision a partial sum would be rounded, and might overflow.
    if not widths or not all(widths) or weight.element not in (FLOAT, DOUBLE):
        return None
    with Trial(editor) as trial:
        total, beta = op.input(2), op.attr("beta")
        for value, (start, end) in zip(concat.operands, pairwise([0, *accumulate(widths)])):
            rows = editor.constant(_rows(weight, axis, start, end))
            if isinstance(op, ops.GemmOp) and (total or editor.opset >= 11):
                total, beta = (
                    editor.build("Gemm", value, rows, total, **op.properties | {"beta": beta}),
                    None,
                )
            else:
                term = editor.build("MatMul", value, rows)
                total = editor.build("Add", total, term) if total else term
        return total and trial.conclude([(op, [total])])


def _rows(weight: Tensor, axis: int, start: int, end: int) -> Tensor:
    shape = (*weight.shape[:axis], end - start, *weight.shape[axis + 1 :])
    return Computed(weight.element, shape, lambda: weight.array().take(range(start, end), axis))


def _output_axis(op: OnnxOp) -> int:
    """The axis of the weight that the output channels lie along."""
    return 0 if isinstance(op, ops.ConvOp) or op.attr("transB") else 1


def _kind(op: object, x: SSAValue, editor: Editor) -> Hashable:
    """Equal for ops that can become one, and None for any other."""
    if not isinstance(op, ops.MatMulOp | ops.GemmOp | ops.ConvOp) or op.x is not x:
        return None
    weight, axis = _own_weight(op, editor), _output_axis(op)
    if weight is None or op.attr("group", 1) != 1 or not weight.size:
        return None
    if not isinstance(op, ops.ConvOp) and len(weight.shape) != 2:
        return None
    bias = editor.facts.array(op.input(2))
    if op.input(2) and (bias is None or bias.shape != (weight.shape[axis],)):
        return None
    others = (*weight.shape[:axis], *weight.shape[axis + 1 :])
    return type(op), frozenset(op.properties.items()), others, bias is None, op.parent


def _joined(tensors: list[Tensor], axis: int) -> Tensor:
    shape = list(tensors[0].shape)
    shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
    return Computed(
        tensors[0].element, tuple(shape), lambda: np.concatenate([t.array() for t in tensors], axis)
    )


@rule(ops.MatMulOp, ops.GemmOp, ops.ConvOp, rounds=True)
def sibling_products(op: families.Tensorial, editor: Editor) -> Outcome:
    """x @ a, x @ b -> Split(x @ Concat(a, b)), and likewise for Conv"""
    x = op.x
    if x.has_one_use() or (kind := _kind(op, x, editor)) is None:
        return None
    if x not in (readers := editor.caches[_READERS_BY_KIND]):
        readers[x] = defaultdict(list)
        for use in reversed(list(x.uses)):
            readers[x][_kind(use.operation, x, editor)].append(cast(OnnxOp, use.operation))
    # The sweep goes in order, so `op` comes before the others.
    siblings = [other for other in readers[x].pop(kind, ()) if other.parent]
    if len(siblings) < 2 or op not in siblings:
        return None
    shapes = tuple(editor.facts.shape(other.operands[1]) for other in siblings)
    alike = (
        type(op),
        frozenset(op.properties.items()),
        editor.facts.shape(x),
        shapes,
        len(op.operands),
    )
    return unless_rejected(alike, editor, lambda: _join(op, siblings, editor))


def _join(op: families.Tensorial, siblings: list[OnnxOp], editor: Editor) -> Outcome:
    x, axis = op.x, _output_axis(op)
    weights = [cast(Tensor, editor.facts.tensor(other.input(1))) for other in siblings]
    biases = [bias for other in siblings if (bias := editor.facts.tensor(other.input(2)))]
    with Trial(editor) as trial:
        constants = [_joined(weights, axis), *([_joined(biases, 0)] if biases else [])]
        whole = editor.build_op(
            type(op), [x, *map(editor.constant, constants)], op.properties
        ).output
        sizes = [weight.shape[axis] for weight in weights]
        along = 1 if isinstance(op, ops.ConvOp) else len(editor.facts.known.shape(whole)) - 1
        split = editor.with_ints_op("Split", whole, "split", sizes, {"axis": along}, len(sizes))
        changes = [(other, [part]) for other, part in zip(siblings, split.results)]
        if editor.state.spares_quantizers and pays(trial.compare(changes), editor):
            ranges = (editor.ranges[other.operands[1]] for other in siblings)
            if is_too_uneven(np.array([max(-each.low, each.high) for each in ranges])):
                return Declined("the weights differ in magnitude, and would quantize badly as one")
        return trial.conclude(changes)


RULES = (product_of_concat, sibling_products)
