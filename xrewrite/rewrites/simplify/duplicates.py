"""Computing and storing each thing once. These rules rely on a sweep in program order."""

import hashlib
from collections.abc import Hashable

from xdsl.dialects.builtin import NoneType
from xdsl.ir import SSAValue
from xdsl.traits import is_side_effect_free

from xrewrite.analysis.uses import is_output, is_visible
from xrewrite.dialects.onnx import families
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.dialects.onnx.tensors import LARGE_BYTES, Computed, Dense, Splat, Strings, Tensor
from xrewrite.rewrites.engine.caches import Cache, SweepCache
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Outcome, rule

_SEEN = SweepCache(dict[Hashable, OnnxOp])
_DIGESTS = Cache(dict[Tensor, Hashable])


def _earlier(key: Hashable, op: OnnxOp, editor: Editor) -> OnnxOp | None:
    """An op that was seen under `key` and can stand in for `op`. If none, `op` is remembered."""
    other = editor.caches[_SEEN].get(key)
    if other is not None and other is not op and is_visible(other.output, op):
        return other
    editor.caches[_SEEN][key] = op
    return None


@rule(ConstantOp)
def equal_constants(op: ConstantOp, editor: Editor) -> Outcome:
    """Constants with the same bytes -> one"""
    tensor = op.tensor
    if tensor is None or isinstance(tensor, Computed):
        return None
    if isinstance(tensor, Strings | Splat) or (
        isinstance(tensor, Dense) and tensor.nbytes < LARGE_BYTES
    ):
        other = _earlier(tensor, op, editor)
    else:
        # Whole weights are read only if they start alike.
        other = _earlier((tensor.element, tensor.shape, tensor.sample), op, editor)
        if isinstance(other, ConstantOp) and other.tensor and other.tensor != tensor:
            editor.caches[_SEEN].setdefault(_digest(other.tensor, editor), other)
            other = _earlier(_digest(tensor, editor), op, editor)
    return other.output if other and not is_output(op.output) else None


def _digest(tensor: Tensor, editor: Editor) -> Hashable:
    if tensor not in (digests := editor.caches[_DIGESTS]):
        digest = hashlib.sha256()
        for chunk in tensor.chunks():
            digest.update(chunk)
        digests[tensor] = tensor.element, tensor.shape, digest.digest()
    return digests[tensor]


@rule(families.Tensorial)
def same_shape_value(op: families.Tensorial, editor: Editor) -> Outcome:
    """Two spellings of the same dimensions -> the first"""
    fact = editor.facts[op.output]
    if fact.symbolic is None or None in fact.symbolic or len(op.results) > 1:
        return None
    other = _earlier((fact.element, fact.shape, fact.symbolic), op, editor)
    return other and other.output


@rule(OnnxOp)
def common_subexpression(op: OnnxOp, editor: Editor) -> Outcome:
    """f(x), f(x) -> f(x) once"""
    if type(op) is ConstantOp or op.regions or not op.results:
        return None
    operands: list[SSAValue] = list(op.operands)
    if len(operands) == 2 and isinstance(op, families.Binary) and op.commutative:
        operands.sort(key=id)
    outputs = tuple(type(result.type) is NoneType for result in op.results)
    key = (type(op), *operands, outputs, frozenset(op.properties.items()))
    other = _earlier(key, op, editor)
    return list(other.results) if other and is_side_effect_free(op) else None


RULES = (equal_constants, same_shape_value, common_subexpression)
