"""Emitting `linalg`, `tensor` and `arith`. Each size is computed from the symbolic analysis."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    TensorType,
)
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Atom, Dim, Shape
from xrewrite.analysis.facts import Facts
from xrewrite.dialects.undecided import expect

INDEX = IndexType()

Loops = Sequence[int | None]
"""For each axis of an operand, the loop that indexes it, or None for an axis of size 1."""


class UnsupportedError(Exception):
    """Why an op has no lowering."""


class Operand(NamedTuple):
    value: SSAValue
    loops: Loops


def element_type(value: SSAValue) -> Attribute:
    return cast(TensorType[Attribute], value.type).element_type


def tensor_type(element: Attribute, shape: Shape) -> TensorType[Attribute]:
    return TensorType(element, [dim if isinstance(dim, int) else DYNAMIC_INDEX for dim in shape])


class Emitter:
    """Lowers the ops of one block, in order. New ops go before `anchor`."""

    anchor: Operation

    def __init__(self, facts: Facts, outer: "Emitter | None" = None) -> None:
        self.facts, self.known = facts, facts.known
        self.lowered: dict[SSAValue, SSAValue] = dict(outer.lowered) if outer else {}
        self._sources: dict[Atom, tuple[SSAValue, int]] = dict(outer._sources) if outer else {}
        self._sizes: dict[Dim, SSAValue] = {}
        self._checked: set[object] = set()
        self._body: Block | None = None

    def emit(self, op: Operation) -> SSAValue:
        self.emit_statement(op)
        return op.results[0]

    def emit_statement(self, op: Operation) -> None:
        if self._body is None:
            cast(Block, self.anchor.parent).insert_op_before(op, self.anchor)
        else:
            self._body.add_op(op)

    # Values

    def learn_sizes(self, value: SSAValue) -> None:
        """From a tensor that no ONNX op computes."""
        for axis, dim in enumerate(self.facts.shape(value) or ()):
            if atom := dims.as_atom(dim):
                self._sources.setdefault(atom, (value, axis))

    def require_learned_sizes(self, value: SSAValue) -> None:
        """Axes are known to be equal because of an op or a check, which may not be lowered."""
        for axis, dim in enumerate(self.facts.shape(value) or ()):
            if (atom := dims.as_atom(dim)) and self._sources[atom] != (value, axis):
                own = self.emit(tensor.DimOp(value, self.size(axis)))
                self.require(self.equal(own, self.size(dim)), "axes of one name don't fit")

    def element(self, value: SSAValue | None) -> Attribute:
        element = self.known.element(value)
        if element.kind not in ("float", "int", "bool") or (element.is_float and element.bits < 16):
            raise UnsupportedError(f"{element.name} is not lowered")
        return element.type

    def is_known(self, value: SSAValue) -> bool:
        """Whether it follows from constants and sizes, so that its op needn't run."""
        fact = self.facts[value]
        return fact.tensor is not None or (fact.symbolic is not None and None not in fact.symbolic)

    def value(self, old: SSAValue | None) -> SSAValue:
        assert old is not None
        if old not in self.lowered:
            self.lowered[old] = self._spelled_out(old) if self.is_known(old) else old
        return self.lowered[old]

    def _spelled_out(self, old: SSAValue) -> SSAValue:
        type = tensor_type(element := self.element(old), self.known.shape(old))
        if (constant := self.facts.tensor(old)) is None:
            items = [self.integer(self.size(dim), element) for dim in self.known.dims(old)]
            return self.emit(tensor.FromElementsOp(*items, result_type=type))
        data = BytesAttr(np.ascontiguousarray(constant.array()).tobytes())
        return self.emit(arith.ConstantOp(DenseIntOrFPElementsAttr(cast(Any, type), data)))

    def number(self, value: float, type: Any) -> SSAValue:
        is_float = not isinstance(type, IntegerType | IndexType)
        return self.emit(
            arith.ConstantOp(
                FloatAttr(value, cast(Any, type)) if is_float else IntegerAttr(int(value), type)
            )
        )

    def integer(self, index: SSAValue, type: Attribute) -> SSAValue:
        return self.emit(arith.IndexCastOp(index, type))

    def select(self, condition: SSAValue, chosen: SSAValue, otherwise: SSAValue) -> SSAValue:
        return self.emit(arith.SelectOp(condition, chosen, otherwise))

    def equal(self, a: SSAValue, b: SSAValue) -> SSAValue:
        return self.emit(arith.CmpiOp(a, b, "eq"))

    # Sizes

    def size(self, dim: Dim) -> SSAValue:
        """Computed once, outside any loop."""
        if dim not in self._sizes:
            body, self._body = self._body, None
            self._sizes[dim] = self._compute(dim)
            self._body = body
        return self._sizes[dim]

    def _compute(self, dim: Dim) -> SSAValue:
        if isinstance(dim, int):
            return self.number(dim, INDEX)
        if (atom := dims.as_atom(dim)) is None:
            terms = [
                self._folded(
                    arith.MuliOp,
                    [*([] if count == 1 and atoms else [count]), *map(dims.of_atom, atoms)],
                )
                for atoms, count in dim.terms.items()
            ]
            return functools.reduce(lambda a, b: self.emit(arith.AddiOp(a, b)), terms)
        if not atom.args:
            if atom not in self._sources:
                raise UnsupportedError("a size depends on data, or is not known")
            source, axis = self._sources[atom]
            return self.emit(tensor.DimOp(source, self.size(axis)))
        first, *others = map(self.size, atom.args)
        match atom.kind:
            case "min" | "max":
                return self._folded(
                    arith.MinSIOp if atom.kind == "min" else arith.MaxSIOp, atom.args
                )
            case "ifany":
                return self.select(self.equal(first, self.size(0)), others[1], others[0])
            case "floordiv":
                return self.emit(
                    arith.FloorDivSIOp(first, self.size(dims.maximum(atom.args[1], 1)))
                )
            case _:
                yields = self.size(int(atom.kind == "broadcast"))
                return functools.reduce(
                    lambda a, b: self.select(self.equal(a, yields), b, a), others, first
                )

    def _folded(
        self, kind: Callable[[SSAValue, SSAValue], Operation], parts: Sequence[Dim]
    ) -> SSAValue:
        return functools.reduce(lambda a, b: self.emit(kind(a, b)), map(self.size, parts))

    def sizes(self, shape: Sequence[Dim]) -> list[SSAValue | int]:
        return [dim if isinstance(dim, int) else self.size(dim) for dim in shape]

    def require(self, condition: SSAValue, message: str) -> None:
        self.emit_statement(cf.AssertOp(condition, message))

    def require_size(self, dim: Dim, allowed: Sequence[Dim], message: str) -> None:
        """What ONNX leaves to the runtime to check."""
        if dim not in allowed and (key := (dim, *allowed)) not in self._checked:
            self._checked.add(key)
            tests = [self.equal(self.size(dim), self.size(other)) for other in allowed]
            self.require(
                functools.reduce(lambda a, b: self.emit(arith.OrIOp(a, b)), tests), message
            )

    # Tensors

    def empty(self, shape: Shape, element: Attribute) -> SSAValue:
        dynamic = [self.size(dim) for dim in shape if not isinstance(dim, int)]
        return self.emit(tensor.EmptyOp(dynamic, tensor_type(element, shape)))

    def filled(self, shape: Shape, element: Attribute, number: float) -> SSAValue:
        empty = self.empty(shape, element)
        return self.emit(linalg.FillOp([self.number(number, element)], [empty], [empty.type]))

    def generic(
        self,
        inputs: Sequence[Operand],
        output: Operand,
        body: Callable[..., SSAValue],
        loop_count: int | None = None,
    ) -> SSAValue:
        """`body` gets an element of each input and of the output. Other loops are reductions."""
        count = len(output.loops) if loop_count is None else loop_count
        operands = [*inputs, output]
        block = self._body = Block(arg_types=[element_type(each.value) for each in operands])
        block.add_op(linalg.YieldOp(body(*block.args)))
        self._body = None
        maps = [AffineMapAttr(AffineMap(count, 0, tuple(map(_index, o.loops)))) for o in operands]
        kinds = [
            IteratorTypeAttr.parallel() if loop in output.loops else IteratorTypeAttr.reduction()
            for loop in range(count)
        ]
        values = [each.value for each in inputs]
        return self.emit(
            linalg.GenericOp(
                values, [output.value], Region(block), maps, kinds, [output.value.type]
            )
        )

    def tabulate(
        self,
        shape: Shape,
        element: Attribute,
        inputs: Sequence[Operand],
        body: Callable[..., SSAValue],
    ) -> SSAValue:
        """A new tensor. `body` gets an element of each input."""
        output = Operand(self.empty(shape, element), range(len(shape)))
        return self.generic(inputs, output, lambda *items: body(*items[:-1]))

    def position(self, loop: int) -> SSAValue:
        return self.emit(linalg.IndexOp(loop))

    def extract(self, value: SSAValue, indices: Sequence[SSAValue]) -> SSAValue:
        return self.emit(tensor.ExtractOp(value, indices, element_type(value)))

    def broadcast(self, value: SSAValue, own: Shape, shape: Shape) -> Operand:
        """`value`, of the shape `own`, for loops over `shape`."""
        skipped = len(shape) - len(own)
        wanted = shape[skipped:]
        if any(dim not in (1, other) for dim, other in zip(own, wanted)):
            # Whether such an axis has one element or all is known only at run time.
            for dim, other in zip(own, wanted):
                self.require_size(dim, [other, 1], "shapes don't broadcast")
            source, lasts = value, [dim - 1 for dim in own]
            value = self.tabulate(
                wanted,
                element_type(source),
                [],
                lambda: self.extract(
                    source,
                    [
                        self.emit(arith.MinSIOp(self.position(a), self.size(n)))
                        for a, n in enumerate(lasts)
                    ],
                ),
            )
            own = wanted
        expect(skipped >= 0)
        return Operand(value, [skipped + a if d == wanted[a] else None for a, d in enumerate(own)])

    def operand(self, old: SSAValue | None, shape: Shape) -> Operand:
        return self.broadcast(self.value(old), self.known.shape(old), shape)

    def slice(
        self, value: SSAValue, starts: Sequence[Dim], shape: Shape, steps: Sequence[int] = ()
    ) -> tensor.ExtractSliceOp:
        type = tensor_type(element_type(value), shape)
        steps = steps or [1] * len(shape)
        self.emit(
            op := tensor.ExtractSliceOp(value, self.sizes(starts), self.sizes(shape), steps, type)
        )
        return op

    def write(
        self,
        whole: SSAValue,
        starts: Sequence[Dim],
        shape: Shape,
        fill: Callable[[SSAValue], SSAValue],
    ) -> SSAValue:
        """`whole`, after `fill` has written in place into a part of it."""
        part = self.slice(whole, starts, shape)
        operands = [fill(part.result), whole, part.offsets, part.sizes, part.strides]
        layout = {key: value for key, value in part.properties.items() if key.startswith("static")}
        return self.emit(
            tensor.InsertSliceOp.build(
                operands=operands, properties=layout, result_types=[whole.type]
            )
        )


def _index(loop: int | None) -> AffineExpr:
    return AffineExpr.constant(0) if loop is None else AffineExpr.dimension(loop)
