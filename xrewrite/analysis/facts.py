"""Element types, symbolic shapes and known values, worked out on demand and remembered."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from xrewrite.analysis import contents, control_flow, dims
from xrewrite.analysis.control_flow import Partial
from xrewrite.analysis.dims import Atom, Dim, Shape, static
from xrewrite.analysis.element_types import ELEMENT_RULES
from xrewrite.analysis.fact import MAX_EVALUATED, MAX_TRACKED, NOTHING_KNOWN, Entries, Fact
from xrewrite.analysis.namesakes import Axis, checked_pairs, is_end_of_a_check, representatives
from xrewrite.analysis.preconditions import equal_namesakes, never_zero
from xrewrite.analysis.shapes import SHAPE_RULES, Known
from xrewrite.analysis.steps import BeforeSteps, rounds_alike
from xrewrite.analysis.uses import captured
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BY_TYPE, Array, Element
from xrewrite.dialects.onnx.evaluation import evaluate
from xrewrite.dialects.onnx.families import Ints
from xrewrite.dialects.onnx.graphs import all_ops, signature_of
from xrewrite.dialects.onnx.ops import ConcatOp, MatMulOp, ReshapeOp
from xrewrite.dialects.onnx.structure import ConstantOfShapeOp, ConstantOp, ControlFlow
from xrewrite.dialects.onnx.tensors import MAX_RANK, Splat, Tensor, tensor_of
from xrewrite.dialects.onnx.types import UNKNOWN, split_tensor_type
from xrewrite.dialects.undecided import MalformedOpError, UndecidedError, expect

_TELLING = ReshapeOp | ConcatOp | MatMulOp
"""The ops that have preconditions."""

_ANONYMOUS = ("?", "-1", "None", "unk", "unknown")
"""What exporters call a dimension that has no name."""


class Facts:
    """A fact is about a value, so it outlives any rewrite that keeps what values are.

    A rewrite that changes a value in place must `forget` it.
    """

    def __init__(self, *, by_name: bool = False) -> None:
        """Costs may go `by_name`, and take all axes of one name to be equal."""
        self._by_name = by_name
        self._facts: dict[SSAValue, Fact] = {}
        self._unknowns: dict[tuple[SSAValue, int], Dim] = {}
        self._types: dict[int, tuple[Attribute, Partial]] = {}
        self._axes: dict[tuple[Block, Atom | None], Axis] = {}
        self._positive: set[tuple[Block, Axis]] = set()
        self._equal: dict[Block, set[tuple[Axis, Axis]]] = {}
        self._has_learned = False
        self._malformed: set[Operation] = set()
        self._before_steps: BeforeSteps | None = None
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

    def is_malformed(self, op: Operation) -> bool:
        """Whether `op` makes no sense, so that rules can't be expected to cope with it."""
        for result in op.results:
            self[result]
        return op in self._malformed

    def keeps_bits(self, value: SSAValue) -> bool:
        """Whether `value` is computed in floats, and reaches a step that shows each of its bits."""
        if type(value.owner) is ConstantOp or not self._reaches_a_step(value):
            return False
        return (element := self.element(value)) is None or element.is_float

    def _reaches_a_step(self, value: SSAValue) -> bool:
        if self._before_steps is None:
            root = value.owner.get_toplevel_object()
            assert isinstance(root, Operation)
            self._before_steps = BeforeSteps(root)
        return value in self._before_steps

    def refresh(self) -> bool:
        """Start again, if ops have shown more about the sizes on a run that succeeds."""
        has_learned, self._has_learned = self._has_learned, False
        if has_learned:
            self._facts.clear()
        return has_learned

    def supposing(self, block: Block, equal: Collection[tuple[Axis, Axis]]) -> "Facts":
        """The facts that would hold if these axes of the inputs were equal."""
        other = Facts()
        other._positive = set(self._positive)
        other._equal = {each: set(pairs) for each, pairs in self._equal.items()}
        other._equal.setdefault(block, set()).update(equal)
        return other

    def adopt(self, supposed: "Facts") -> None:
        """What was supposed has been made true."""
        self._facts, self._unknowns = supposed._facts, supposed._unknowns
        self._positive, self._equal = supposed._positive, supposed._equal
        self._axes, self._malformed = supposed._axes, supposed._malformed

    def converge(self, module: Operation) -> None:
        """Learn all that there is to learn about the named dimensions."""
        telling = [op for op in all_ops(module) if isinstance(op, _TELLING)]
        # Most is learned in the first layer, which is cheap to go through again.
        count = 16
        while True:
            for op in telling[:count]:
                self[op.output]
            if not self.refresh():
                if count >= len(telling):
                    return
                count *= 4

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
        if self._before_steps is not None:
            self.forget(filter(self._is_computed_float, self._before_steps.replacing(old, new)))
        if (fact := self._facts.get(old)) and not fact.says_the_same_as(self[new]):
            self.forget([old])

    def _is_computed_float(self, value: SSAValue) -> bool:
        tensor = self._facts.get(value, NOTHING_KNOWN).tensor
        return bool(tensor and tensor.element.is_float) and type(value.owner) is not ConstantOp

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
            self._analyse_inputs(block)
        elif isinstance(parent, OnnxOp) and control_flow.is_loop(parent):
            try:
                control_flow.analyse_body(parent, self)
            except UndecidedError:
                self.forget(block.args)
        self._facts.setdefault(argument, self._completed(argument, (None, None)))

    def _analyse_inputs(self, block: Block) -> None:
        first_of = representatives([*checked_pairs(block), *self._equal.get(block, ())])
        positive = {first_of.get(axis, axis) for owner, axis in self._positive if owner is block}
        namesakes, chosen = Counter[str](), dict[Axis, Dim]()
        for value, info in zip(block.args, signature_of(block).inputs):
            _, sizes = self._declared(value.type)
            for axis, name in info.dim_names:
                if sizes and axis < len(sizes) and sizes[axis] is None and name not in _ANONYMOUS:
                    place, count = (value.index, axis), 0 if self._by_name else namesakes[name]
                    namesakes[name] += 1
                    first = self._axes.setdefault(
                        (block, dims.as_atom(dims.symbol(name, 0, count))), place
                    )
                    own = dims.symbol(name, int(first in positive), count)
                    chosen[place] = chosen.get(first_of.get(place, place), own)
            shape = sizes and tuple(chosen.get((value.index, a), s) for a, s in enumerate(sizes))
            self._facts[value] = self._completed(value, (None, shape))

    def _learn_from(self, op: OnnxOp, block: Block, result: Shape) -> None:
        equal, axes = self._equal.setdefault(block, set()), self._axes
        known = len(equal) + len(self._positive)
        self._positive.update((block, axes[block, a]) for a in never_zero(op, result, self.known))
        equal.update((axes[block, a], axes[block, b]) for a, b in equal_namesakes(op, self.known))
        self._has_learned |= len(equal) + len(self._positive) > known

    def _analyse(self, op: Operation) -> Sequence[Fact]:
        if type(op) is ConstantOp and op.tensor is not None:
            return [Fact.of(op.tensor)]
        if not isinstance(op, OnnxOp):
            return [self._completed(result, (None, None)) for result in op.results]
        # An operand has no fact yet only in a cycle.
        inputs = [value and self._facts.setdefault(value, NOTHING_KNOWN) for value in op.inputs]
        partials = [*self._infer(op, inputs), *[(None, None)] * len(op.results)]
        results = [self._completed(r, partial) for r, partial in zip(op.results, partials)]
        if isinstance(op, _TELLING) and op.parent and isinstance(op.parent_op(), FuncOp):
            self._learn_from(op, op.parent, results[0].shape or ())  # it always runs
        if inputs and results and results[0].element is not None:
            try:
                found = _with_values(op, inputs, results, results[0].element)
                if found and not self._may_round_otherwise(op, inputs, found[0]):
                    return found
            except UndecidedError:
                pass
        return results

    def _may_round_otherwise(self, op: OnnxOp, inputs: Sequence[Fact | None], result: Fact) -> bool:
        """Whether a runtime may get other last bits than we did, where a step would show them."""
        if not (result.element and result.element.is_float) or result.array is None:
            return False
        arrays = [fact and fact.array for fact in inputs]
        return not rounds_alike(op, arrays, result.array) and self._reaches_a_step(op.output)

    def _infer(self, op: OnnxOp, inputs: Sequence[Fact | None]) -> list[Partial]:
        elements: Sequence[Element | None] = [None]
        shapes: Entries | list[Entries | None] = []
        self._malformed.discard(op)
        try:
            if isinstance(op, ControlFlow):
                return control_flow.results_of(op, self)
            alike = inputs[op.same_element] if op.same_element else ()
            expect(len({fact.element for fact in alike if fact and fact.element}) <= 1)
            if element_rule := ELEMENT_RULES.get(op):
                elements = element_rule(op, [fact and fact.element for fact in inputs]) or elements
            if is_end_of_a_check(op):
                shapes = self.known.shape(op.operands[0])
            elif shape_rule := SHAPE_RULES.get(op):
                shapes = shape_rule(op, self.known)
        except MalformedOpError:
            self._malformed.add(op)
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
