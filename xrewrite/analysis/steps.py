"""Float arithmetic that ends in a step, such as a Floor, where its last bit decides the result.

`Floor(36 * 25 / 60)` is 15, and `Floor(36 * (25 / 60))` is 14. Such arithmetic keeps every bit.
What comes out of a learned layer has no particular last bit, so the guarantee starts after it.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xrewrite.dialects.onnx import families, graphs, ops
from xrewrite.dialects.onnx.attributes import text_of
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BY_TYPE, Array, Element
from xrewrite.dialects.onnx.structure import ConstantOp, CustomOp, yielded
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.onnx.tensors import LARGE_BYTES, Tensor
from xrewrite.dialects.onnx.types import split_tensor_type

_STEPPED = OpTable[Callable[[Any], Sequence[SSAValue]]]()
"""The operands in which an op's result jumps."""


_COUNTING = ("ArgMax", "ArgMin", "Ceil", "Floor", "Hardmax", "NonZero", "Round", "Sign")
"""The steps that give whole numbers, whatever they read."""


@_STEPPED.register(
    *_COUNTING,
    families.Comparison,
    *("Mod", "OneHot", "QuantizeLinear", "Range", "Shrink", "ThresholdedRelu", "TopK", "Unique"),
)
def _every_operand(op: OnnxOp) -> Sequence[SSAValue]:
    return op.operands


@_STEPPED.register("Resize", "Upsample")
def _scales(op: OnnxOp) -> Sequence[SSAValue]:
    return op.operands[1:]


@_STEPPED.register("GridSample")
def _nearest_grid(op: OnnxOp) -> Sequence[SSAValue]:
    return op.operands[1:] if op.attr("mode") == "nearest" else ()


@_STEPPED.register(ops.CastOp, ops.CastLikeOp)
def _cast_from_floats(op: ops.CastOp | ops.CastLikeOp) -> Sequence[SSAValue]:
    target = op.to if isinstance(op, ops.CastOp) else _declared_element(op.like)
    return () if target and target.is_float else [op.x]


def _declared_element(value: SSAValue) -> Element | None:
    parts = split_tensor_type(value.type)
    return parts and BY_TYPE.get(parts[0])


class _Origin(IntEnum):
    COUNTED = 0
    """Sizes, integers and small constants."""
    MEASURED = 1
    """Float inputs and weights."""
    LEARNED = 2
    """What a product has made of those, when the model runs."""


def _origin_of_constant(tensor: Tensor | None) -> _Origin:
    if tensor is None or tensor.nbytes < LARGE_BYTES or tensor.element.bits > 32:
        return _Origin.COUNTED
    if tensor.element.is_float and tensor.element.native and not tensor.depth:
        first = np.frombuffer(tensor.sample, tensor.element.dtype)
        return _Origin.COUNTED if _is_whole(first) else _Origin.MEASURED
    return _Origin.MEASURED


def _counted_results(op: Operation) -> Sequence[SSAValue]:
    op_type = getattr(op, "op_type", "")
    is_cast = isinstance(op, ops.CastOp | ops.CastLikeOp) and _stepped_operands(op)
    if isinstance(op, families.ShapeQuery | families.Comparison) or op_type in _COUNTING or is_cast:
        return op.results
    return op.results[1:] if op_type in ("MaxPool", "TopK") else ()


def _learned_values(nodes: Iterable[Operation], local: Container[str]) -> set[SSAValue]:
    """`local` has the keys of the ops that call a function of the model."""
    origins: dict[SSAValue, _Origin] = {}
    constants: set[SSAValue] = set()
    for op in nodes:
        if isinstance(op, FuncOp) and not op.is_declaration:
            floats = (x for x in op.args if (element := _declared_element(x)) and element.is_float)
            origins.update(dict.fromkeys(floats, _Origin.MEASURED))
            continue
        read = {x: origins.get(x, _Origin.COUNTED) for x in op.operands}
        origin = max(read.values(), default=_Origin.COUNTED)
        if type(op) is ConstantOp:
            origin = _origin_of_constant(op.tensor)
        if constants.issuperset(read) and not op.regions:
            constants.update(op.results)
        elif isinstance(op, ops.MatMulOp | ops.GemmOp | families.Convolution):
            origin = _Origin.LEARNED if origin else origin
        elif not isinstance(op, families.Tensorial):
            # With weights it is a layer, such as an LSTM. Otherwise it may hand on anything.
            has_weights = any(x in constants and own for x, own in read.items())
            is_open = op.regions or (isinstance(op, CustomOp) and op.key in local)
            origin = (
                _Origin.LEARNED if has_weights and not is_open else min(origin, _Origin.MEASURED)
            )
        origins.update(dict.fromkeys(op.results, origin))
        origins.update(dict.fromkeys(_counted_results(op), _Origin.COUNTED))
    return {value for value, origin in origins.items() if origin is _Origin.LEARNED}


class BeforeSteps:
    """The values of a module that reach a step, other than through a learned layer."""

    def __init__(self, root: Operation) -> None:
        nodes = graphs.all_ops(root)
        stepped = [value for op in nodes for value in _stepped_operands(op)]
        self._values: set[SSAValue] = set()
        self._functions: dict[str, list[FuncOp]] = {}
        self._calls: dict[str, list[Operation]] = {}
        for op in nodes:
            if isinstance(op, FuncOp) and not op.is_declaration:
                self._functions.setdefault(_key_of(op), []).append(op)
            elif isinstance(op, CustomOp):
                self._calls.setdefault(op.key, []).append(op)
        self._learned = _learned_values(nodes, self._functions) if stepped else set[SSAValue]()
        self._add(stepped)

    def __contains__(self, value: SSAValue) -> bool:
        return value in self._values and value not in self._learned

    def replacing(self, old: SSAValue, new: SSAValue) -> list[SSAValue]:
        """Returns the values that reach a step only from now on."""
        if old in self._learned:
            self._learned.add(new)
        return self._add([new]) if old in self._values else []

    def _add(self, values: Iterable[SSAValue]) -> list[SSAValue]:
        pending, added = list(values), []
        while pending:
            if (value := pending.pop()) not in self._values:
                self._values.add(value)
                added.append(value)
                pending += self._sources(value)
        return added

    def _sources(self, value: SSAValue) -> Sequence[SSAValue]:
        """Through subgraphs and calls, each operand is taken to reach each result."""
        if isinstance(owner := value.owner, Block):
            holder = owner.parent_op()
            if isinstance(holder, FuncOp):
                return [v for call in self._calls.get(_key_of(holder), ()) for v in call.operands]
            return [*holder.operands, *yielded(owner)] if holder else ()
        bodies = [block for region in owner.regions for block in region.blocks]
        if isinstance(owner, CustomOp):
            bodies += (function.body.blocks[0] for function in self._functions.get(owner.key, ()))
        copies = bodies or (isinstance(owner, families.Tensorial) and owner.rounding == "never")
        if isinstance(owner, families.ShapeQuery) or (value in self._learned and not copies):
            return ()
        return [*owner.operands, *(result for body in bodies for result in yielded(body))]


def _stepped_operands(op: Operation) -> Sequence[SSAValue]:
    rule = _STEPPED.get(op)
    return rule(op) if rule else ()


def _key_of(function: FuncOp) -> str:
    """As `CustomOp.key` of a call to it."""
    if not isinstance(identity := function.attributes.get(graphs.FUNCTION), DictionaryAttr):
        return ""
    domain, name = (
        text_of(identity.data.get(key, function.sym_name)) for key in ("domain", "name")
    )
    return f"{domain or 'ai.onnx'}.{name}"


def rounds_alike(op: OnnxOp, inputs: Sequence[Array | None], result: Array) -> bool:
    """Whether every runtime gets just the float `result` that `evaluate` has."""
    rounding = op.rounding if isinstance(op, families.Tensorial) else "open"
    if rounding == "never":
        return True
    arrays = [array for array in inputs if array is not None]
    if isinstance(op, ops.PowOp) and (arrays[1] == 0.5).all():
        arrays.pop()  # the root of a square
    # Sums of whole numbers are exact in any order, as long as they are far from too large.
    limit = 2**8 if result.itemsize < 4 else 2**20
    is_exact = all(_is_whole(a) and abs(a).sum(dtype=float) <= limit for a in (*arrays, result))
    if rounding != "correct":
        return is_exact and rounding == "exact if whole"
    # Runtimes compute halves in float32, and may turn x * (1 / y) into x / y.
    is_reciprocal = isinstance(op, ops.DivOp) and (arrays[0] == 1).all()
    if result.itemsize < 4 or is_reciprocal:
        return is_exact or (is_reciprocal and (abs(np.frexp(result.astype(float))[0]) == 0.5).all())
    return True


def _is_whole(array: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return bool((array.astype(float) % 1 == 0).all())
