"""Element types, symbolic shapes and known values, worked out on demand and remembered."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from xrewrite.analysis import contents, control_flow, dims
from xrewrite.analysis.control_flow import Partial
from xrewrite.analysis.dims import Dim, Shape, static
from xrewrite.analysis.element_types import ELEMENT_RULES
from xrewrite.analysis.fact import MAX_EVALUATED, MAX_TRACKED, NOTHING_KNOWN, Entries, Fact
from xrewrite.analysis.shapes import SHAPE_RULES, Known
from xrewrite.analysis.shapes.reshaping import never_zero
from xrewrite.analysis.uses import captured
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BY_TYPE, Array, Element
from xrewrite.dialects.onnx.evaluation import evaluate
from xrewrite.dialects.onnx.families import Ints
from xrewrite.dialects.onnx.graphs import signature_of
from xrewrite.dialects.onnx.ops import ReshapeOp
from xrewrite.dialects.onnx.structure import ConstantOfShapeOp, ConstantOp, ControlFlow
from xrewrite.dialects.onnx.tensors import MAX_RANK, Splat, Tensor, tensor_of
from xrewrite.dialects.onnx.types import UNKNOWN, split_tensor_type
from xrewrite.dialects.onnx.undecided import UndecidedError

UNDECIDED = (UndecidedError, ValueError, IndexError, TypeError, ArithmeticError)
"""What a rule raises if it lacks a fact, or if the op makes no sense and is going to fail."""

_ANONYMOUS = ("?", "-1", "None", "unk", "unknown")
"""What exporters call a dimension that has no name."""


class Facts:
    """A fact is about a value, so it outlives any rewrite that keeps what values are.

    A rewrite that changes a value in place must `forget` it.
    """

    def __init__(self) -> None:
        self._facts: dict[SSAValue, Fact] = {}
        self._unknowns: dict[tuple[SSAValue, int], Dim] = {}
        self._types: dict[int, tuple[Attribute, Partial]] = {}
        self._positive: set[tuple[Block, str]] = set()
        self._learned: set[tuple[Block, str]] = set()
        self.known = Known(self.__getitem__)

    def __getitem__(self, value: SSAValue) -> Fact:
        return self._facts.get(value) or self._work_out(value)

    def shape(self, value: SSAValue) -> Shape | None:
        return self[value].shape

    def rank(self, value: SSAValue) -> int | None:
        shape = self[value].shape
        return None if shape is None else len(shape)

    def element(self, value: SSAValue) -> Element | None:
        return self[value].element

    def tensor(self, value: SSAValue | None) -> Tensor | None:
        """The value of a constant, or of a small constant expression."""
        return None if value is None else self[value].tensor

    def array(self, value: SSAValue | None) -> Array | None:
        """As `tensor`, but read, and only if it is small."""
        return None if value is None else self[value].array

    def ints(self, source: Ints) -> tuple[int, ...] | None:
        return static(self[source].entries) if isinstance(source, SSAValue) else source

    def uniform(self, value: SSAValue | None) -> float | None:
        """The number that every element of a constant is."""
        tensor = self.tensor(value)
        array = tensor.reshaped(()).array() if isinstance(tensor, Splat) else self.array(value)
        if tensor is None or array is None or tensor.element.kind in ("string", "complex"):
            return None
        first = array.flat[0] if array.size else None
        return first.item() if first is not None and (array == first).all() else None

    def refresh(self) -> bool:
        """Start again, if some dimension has turned out never to be 0 on a run that succeeds."""
        if self._learned <= self._positive:
            return False
        self._positive |= self._learned
        self._facts.clear()
        return True

    def settle(self, module: Operation) -> None:
        """Learn all that there is to learn about the named dimensions."""
        reshapes = [op for op in module.walk() if type(op) is ReshapeOp]
        while True:
            for op in reshapes:
                self[op.output]
            if not self.refresh():
                return

    def forget(self, values: Iterable[SSAValue]) -> None:
        """Drop these facts and those that rest on them. The cost is that of making them."""
        pending, reached = list(values), set[Operation]()
        while pending:
            value = pending.pop()
            if self._facts.pop(value, None) is not None:
                for use in value.uses:
                    if use.operation not in reached:
                        reached.add(use.operation)
                        pending += _dependents(use.operation)

    def replacing(self, old: SSAValue, new: SSAValue) -> None:
        """Call before the users of `old` get `new`, about which more may be known."""
        if (fact := self._facts.get(old)) and not fact.says_the_same_as(self[new]):
            self.forget([old])

    def retyped(self, old: SSAValue, new: SSAValue) -> None:
        """`new` is `old` with another type, and nothing reads it yet."""
        self._facts[new] = self._facts.pop(old)

    def assume(self, partials: Mapping[SSAValue, Partial]) -> None:
        facts = {value: self._completed(value, partial) for value, partial in partials.items()}
        if not all(
            v in self._facts and self._facts[v].says_the_same_as(f) for v, f in facts.items()
        ):
            self.forget(facts)
            self._facts.update(facts)

    def _work_out(self, wanted: SSAValue) -> Fact:
        """Operands first, with a stack of our own: graphs are far deeper than Python's."""
        facts, pending, opened = self._facts, [wanted], set[SSAValue]()
        while pending:
            value = pending[-1]
            if value in facts:
                pending.pop()
            elif not isinstance(value, OpResult):
                self._analyse_arguments(value)
            elif value not in opened:
                opened.add(value)
                if isinstance(value.op, OnnxOp):
                    pending += (v for v in captured(value.op) if v not in facts and v not in opened)
            else:
                facts.update(zip(value.op.results, self._analyse(value.op)))
        return facts[wanted]

    def _analyse_arguments(self, argument: SSAValue) -> None:
        block = argument.owner
        assert isinstance(block, Block)
        parent = block.parent_op()
        if isinstance(parent, FuncOp) and block is parent.body.first_block:
            for value, info in zip(block.args, signature_of(block).inputs):
                _, sizes = self._declared(value.type)
                names = {axis: name for axis, name in info.dim_names if name not in _ANONYMOUS}
                shape = sizes and tuple(
                    dims.symbol(names[axis], int((block, names[axis]) in self._positive))
                    if size is None and axis in names
                    else size
                    for axis, size in enumerate(sizes)
                )
                self._facts[value] = self._completed(value, (None, shape))
        elif isinstance(parent, OnnxOp) and control_flow.is_loop(parent):
            try:
                control_flow.analyse_body(parent, self)
            except UndecidedError:
                self.forget(block.args)
        self._facts.setdefault(argument, self._completed(argument, (None, None)))

    def _analyse(self, op: Operation) -> Sequence[Fact]:
        if type(op) is ConstantOp and op.tensor is not None:
            return [Fact.of(op.tensor)]
        if not isinstance(op, OnnxOp):
            return [self._completed(result, (None, None)) for result in op.results]
        # An operand has no fact yet only in a cycle.
        inputs = [value and self._facts.setdefault(value, NOTHING_KNOWN) for value in op.inputs]
        partials = [*self._infer(op, inputs), *[(None, None)] * len(op.results)]
        results = [self._completed(r, partial) for r, partial in zip(op.results, partials)]
        if (
            type(op) is ReshapeOp and op.parent and isinstance(op.parent_op(), FuncOp)
        ):  # it always runs
            target, shape = self[op.shape].entries or (), results[0].shape or ()
            names = never_zero(op, self.shape(op.x), target, shape)
            self._learned.update((op.parent, name) for name in names)
        if inputs and results and results[0].element is not None:
            try:
                return _with_values(op, inputs, results, results[0].element) or results
            except UndecidedError:
                pass
        return results

    def _infer(self, op: OnnxOp, inputs: Sequence[Fact | None]) -> list[Partial]:
        elements: Sequence[Element | None] = [None]
        shapes: Entries | list[Entries | None] = []
        try:
            if isinstance(op, ControlFlow):
                return control_flow.results_of(op, self)
            if element_rule := ELEMENT_RULES.get(op):
                elements = element_rule(op, [fact and fact.element for fact in inputs])
            if shape_rule := SHAPE_RULES.get(op):
                shapes = shape_rule(op, self.known)
        except UndecidedError:
            pass
        listed = shapes if isinstance(shapes, list) else [shapes]
        return [
            (elements[min(i, len(elements) - 1)], listed[i] if i < len(listed) else None)
            for i in range(len(op.results))
        ]

    def _declared(self, type: Attribute) -> Partial:
        if type is UNKNOWN:
            return None, None
        if id(type) not in self._types:  # hashing a type is slower than anything else here
            element, sizes = split_tensor_type(type) or (UNKNOWN, None)
            self._types[id(type)] = type, (BY_TYPE.get(element), sizes)
        return self._types[id(type)][1]

    def _completed(self, value: SSAValue, partial: Partial) -> Fact:
        """Add what the value's type says, and a symbol of its own for each open dimension."""
        (element, shape), (declared_element, sizes) = partial, self._declared(value.type)
        if shape is None:
            shape = sizes
        elif sizes is not None and len(sizes) == len(shape):
            shape = tuple(
                d if size is None or type(d) is int else size for d, size in zip(shape, sizes)
            )
        if shape is None or len(shape) > MAX_RANK:
            return Fact(element or declared_element)
        return Fact(
            element or declared_element,
            tuple(
                self._unknown(value, axis) if dim is None or dims.high(dim) < 0 else dim
                for axis, dim in enumerate(shape)
            ),
        )

    def _unknown(self, value: SSAValue, axis: int) -> Dim:
        if (value, axis) not in self._unknowns:
            self._unknowns[value, axis] = dims.unknown(len(self._unknowns))
        return self._unknowns[value, axis]


def _dependents(op: Operation) -> Sequence[SSAValue]:
    """The values whose facts rest on the operands of `op`."""
    if not op.results and not op.next_op and isinstance(parent := op.parent_op(), ControlFlow):
        op = parent
    if not op.regions:
        return op.results
    return [*op.results, *(arg for region in op.regions for b in region.blocks for arg in b.args)]


def _with_values(
    op: OnnxOp, inputs: Sequence[Fact | None], results: Sequence[Fact], element: Element
) -> Sequence[Fact] | None:
    tracked = element in contents.TRACKED_ELEMENTS
    constant = all(fact is None or fact.tensor is not None for fact in inputs)
    if not (tracked or constant):
        return None
    shapes = [shape for fact in results if (shape := static(fact.shape)) is not None]
    if len(shapes) < len(results):
        return None
    size = sum(map(math.prod, shapes))
    if constant and size > MAX_EVALUATED and isinstance(op, ConstantOfShapeOp):
        return [Fact.of(Splat(element, shapes[0], b"".join(op.value.chunks())))]
    if constant and size <= MAX_EVALUATED:
        small = all(f is None or (f.tensor and f.tensor.size <= MAX_EVALUATED) for f in inputs)
        if small and (arrays := evaluate(op, [f and f.array for f in inputs], shapes, element)):
            return [Fact.of(tensor_of(array)) for array in arrays]
    if tracked and size <= MAX_TRACKED and (found := contents.infer(op, inputs, shapes, element)):
        return [_from_entries(element, shape, entries) for shape, entries in zip(shapes, found)]
    return None


def _from_entries(element: Element, shape: tuple[int, ...], entries: Entries) -> Fact:
    if (numbers := static(entries)) is not None:
        return Fact.of(tensor_of(np.array(numbers, element.dtype).reshape(shape)))
    return Fact(element, shape, None, entries if entries.count(None) < len(entries) else None)
