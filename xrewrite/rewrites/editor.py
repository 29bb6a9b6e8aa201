"""Changing a graph while keeping its facts, names and types right."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import would_be_trivially_dead

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Shape
from xrewrite.analysis.namesakes import is_part_of_a_check
from xrewrite.analysis.uses import is_output, needs_exact_type
from xrewrite.analysis.value_types import type_of
from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import OnnxOp, opset_of, producer
from xrewrite.dialects.onnx.catalog import first_opset, op_class
from xrewrite.dialects.onnx.elements import Array
from xrewrite.dialects.onnx.families import Tensorial
from xrewrite.dialects.onnx.structure import ConstantOp, ControlFlow, CustomOp, NoValueOp
from xrewrite.dialects.onnx.tensors import Tensor, tensor_of
from xrewrite.dialects.onnx.types import UNKNOWN
from xrewrite.dialects.undecided import MalformedOpError, require
from xrewrite.rewrites.refusals import Refusals, RefusedError
from xrewrite.rewrites.settings import Settings, Workings
from xrewrite.rewrites.transaction import Transaction

if TYPE_CHECKING:
    from xrewrite.analysis.ranges import Ranges
    from xrewrite.costmodel.comparing import CostModel

T = TypeVar("T")

_FREE_BYTES = 256
"""A constant of this size costs about as much as the nodes that it replaces."""
_GROWTH = 0.002
"""The share by which one pass may grow a model's weights."""


class Editor:
    """A `PatternRewriter` that knows ONNX. New ops go before the op that it is `at`."""

    def __init__(self, rewriter: PatternRewriter, settings: Settings) -> None:
        workings = self.workings = settings.workings or Workings()
        self.rewriter, self.settings, self.facts = rewriter, settings, workings.facts
        self.changes = Transaction(rewriter)
        self.refusals = Refusals(self.module, self.facts)
        self.lasting = workings.memo
        """Unlike `memo`, for what no rewrite outdates."""
        self.rule = ""
        """The name of the rule at work."""
        self.rounds = False
        """Whether that rule may change the last bits of what it replaces."""
        self.built: list[OnnxOp] = []
        """The ops made since the last `at`."""
        self.memo: dict[object, Any] = {}
        """For rules that remember earlier ops. It lasts for one sweep, which goes in order."""
        self._anchor: Operation | None = None
        self._ranges: Ranges | None = None
        self._opsets_needed: dict[Operation, int] = {}
        self._highest_opset: int | None = None
        self._renamed: list[tuple[SSAValue, str]] = []
        self._allowance: float | None = None

    def at(self, op: Operation) -> None:
        self._anchor, self.built = op, []

    def check(self) -> None:
        """Raises unless the changes so far may be committed."""
        for op in self.changes.readers():
            for value in op.operands:
                self._refuse(self.refusals.why_not_read(value, op))

    def commit(self) -> None:
        needs = (self._opsets_needed.get(op, 0) for op in self.changes.commit(is_part_of_a_check))
        self.workings.opset_needed = max([self.workings.opset_needed, *needs])
        for value, how in self._renamed:
            if isinstance(value, OpResult) and (info := labels.info_of(value)).name:
                labels.set_info(value, info._replace(name=f"{info.name}_{how}"))
        self._opsets_needed, self._renamed = {}, []

    def roll_back(self) -> None:
        self.changes.roll_back()
        self._opsets_needed.clear()
        self._renamed.clear()

    @property
    def module(self) -> ModuleOp:
        return cast(ModuleOp, self.rewriter.insertion_point.block.get_toplevel_object())

    @property
    def costs(self) -> "CostModel":
        if "costs" not in self.lasting:
            from xrewrite.costmodel.comparing import CostModel  # most runs have no choice to make

            settings = self.settings
            self.lasting["costs"] = CostModel(
                self.module, self.facts, settings.hardware, settings.dims, settings.never_slower
            )
        return self.lasting["costs"]

    @property
    def ranges(self) -> "Ranges":
        if self._ranges is None:
            from xrewrite.analysis.ranges import Ranges

            self._ranges = Ranges(self.facts, self.lasting.setdefault("ranges", {}))
        return self._ranges

    @property
    def anchor(self) -> Operation:
        assert self._anchor is not None
        return self._anchor

    @property
    def opset(self) -> int:
        return opset_of(self.anchor)

    def may_reach(self, opset: int) -> bool:
        """Whether the model has that opset, or may be raised to it once a rewrite is kept."""
        if opset <= self.opset or not self.workings.may_raise_opset:
            return opset <= self.opset
        if self._highest_opset is None:
            from xrewrite.analysis.opsets import highest_opset

            self._highest_opset = highest_opset(self.module, self.facts)
        return opset <= self._highest_opset

    def doubt(self, *shapes: Shape) -> None:
        """Note that a rule failed on shapes that may differ. A check might make them one."""
        by_name = {tuple(map(dims.by_name, shape)) for shape in shapes}
        self.workings.has_doubts |= len(by_name) < len(set(shapes))

    def may_use(self, op_type: str) -> bool:
        return self.may_reach(first_opset(op_class(op_type, self.opset)()))

    @property
    def inputs(self) -> Sequence[SSAValue]:
        """Of the function at hand: the best tensors to read a dimension from."""
        scope = self.anchor.parent_op()
        while isinstance(scope, ControlFlow):
            scope = scope.parent_op()
        return scope.args if isinstance(scope, FuncOp) else ()

    def may_replace(self, op: object) -> bool:
        return not self.settings.keeps(op) and not self.facts.is_malformed(cast(Operation, op))

    def exclusive(self, value: SSAValue | None, kind: type[T]) -> T | None:
        """The op of that kind that computes `value` for a single use, and may go with it."""
        op = producer(value, kind)
        return op if op and value and value.has_one_use() and self.may_replace(op) else None

    def exclusive_tensor(self, value: SSAValue | None) -> Tensor | None:
        """The value of a constant that has a single use, and may go with it."""
        constant = self.exclusive(value, ConstantOp)
        return constant.tensor if constant else None

    def exclusive_reader(self, value: SSAValue, kind: type[T]) -> T | None:
        """The op of that kind that is the single use of `value`, if it may be replaced."""
        op = value.get_user_of_unique_use()
        return op if isinstance(op, kind) and self.may_replace(op) else None

    def may_grow(self, count: int) -> bool:
        """Whether the model can afford that many more bytes. If so, they count as spent."""
        if count <= _FREE_BYTES:
            return True
        if self._allowance is None:
            tensors = (op.tensor for op in self.module.walk() if type(op) is ConstantOp)
            self._allowance = sum(tensor.nbytes for tensor in tensors if tensor) * _GROWTH
        affordable = count <= self._allowance
        self._allowance -= count * affordable
        return affordable

    def after(self, value: SSAValue, block: Block) -> None:
        """Build from now on at the first place in `block` where `value` is defined."""
        owner = value.owner
        first = owner.next_op if isinstance(owner, Operation) and owner.parent is block else None
        self.at(cast(Operation, first or block.first_op))

    # Making ops

    def insert(self, op: OnnxOp) -> OnnxOp:
        self.changes.insert(op, InsertPoint.before(self.anchor))
        self.built.append(op)
        return op

    def constant(self, value: Tensor | Array) -> SSAValue:
        tensor = value if isinstance(value, Tensor) else tensor_of(np.asarray(value))
        return self.insert(ConstantOp.of(tensor)).output

    def constant_like(self, old: SSAValue, tensor: Tensor) -> SSAValue:
        """A constant that is named after one about to go, but has other values."""
        new = self.insert(ConstantOp.of(tensor))
        new.attributes, new.output.name_hint = (
            dict(cast(OpResult, old).op.attributes),
            old.name_hint,
        )
        self.changed([new.output], "folded")
        return new.output

    def ints(self, numbers: Sequence[int] | int) -> SSAValue:
        try:
            return self.constant(np.array(numbers, np.int64))
        except OverflowError:  # no tensor has such a size
            raise MalformedOpError from None

    def number(self, value: float, like: SSAValue) -> SSAValue:
        """A scalar with the element type of `like`."""
        return self.constant(np.array(value, self.facts.known.element(like).dtype))

    def build_microsoft(
        self, op_type: str, *inputs: SSAValue | None, outputs: int = 1, **attributes: Any
    ) -> SSAValue:
        """One of onnxruntime's own ops."""
        properties = CustomOp.wrap("com.microsoft", op_type, {}) | attributes
        return self.build_op(CustomOp, inputs, properties, outputs).output

    def build(self, op_type: str, *inputs: SSAValue | None, **attributes: Any) -> SSAValue:
        """Raises if the op is newer than any opset that the model may have."""
        op = self.build_op(op_class(op_type, self.opset), inputs, attributes)
        if (opset := first_opset(op)) > self.opset:
            require(self.may_reach(opset))
            self._opsets_needed[op] = opset
        return op.output

    def build_op(
        self,
        cls: type[OnnxOp],
        inputs: Sequence[SSAValue | None],
        attributes: dict[str, Any],
        outputs: int = 1,
    ) -> OnnxOp:
        """An input or attribute that is None is left out."""
        count = max((i + 1 for i, value in enumerate(inputs) if value is not None), default=0)
        op = cls(
            operands=[value or self.insert(NoValueOp.of()).output for value in inputs[:count]],
            result_types=[UNKNOWN] * outputs,
            properties={key: from_python(v) for key, v in attributes.items() if v is not None},
        )
        for result in self.insert(op).results:
            type = type_of(self.facts[result])
            self.facts.retyped(result, Rewriter.replace_value_with_new_type(result, type))
        return op

    def rebuild(self, op: OnnxOp, *inputs: SSAValue | None, **changes: Any) -> SSAValue:
        """The same node, under its name, with other inputs and some attributes changed."""
        new = self.build_op(type(op), inputs, op.properties | changes, len(op.results))
        return self.named_after(op, new.output)

    def named_after(self, op: OnnxOp, value: SSAValue) -> SSAValue:
        """`value`, whose new node takes the name and the other labels of `op`."""
        kept = {key: label for key, label in op.attributes.items() if key != labels.RESULTS}
        cast(OpResult, value).op.attributes = kept
        return value

    def with_ints(
        self, op_type: str, x: SSAValue, key: str, ints: Sequence[int] | None, **attributes: Any
    ) -> SSAValue:
        return self.with_ints_op(op_type, x, key, ints, attributes).output

    def with_ints_op(
        self,
        op_type: str,
        x: SSAValue,
        key: str,
        ints: Sequence[int] | None,
        attributes: dict[str, Any],
        outputs: int = 1,
    ) -> OnnxOp:
        """An op whose axes or sizes are an attribute or an input, depending on the opset."""
        cls = op_class(op_type, self.opset)
        is_input = self.opset >= (
            18 if op_type.startswith("Reduce") and op_type != "ReduceSum" else 13
        )
        if is_input and ints is not None:
            return self.build_op(cls, [x, self.ints(ints)], attributes, outputs)
        return self.build_op(cls, [x], attributes | {key: ints and list(ints)}, outputs)

    def slice(
        self,
        x: SSAValue,
        starts: Sequence[int],
        ends: Sequence[int],
        axes: Sequence[int],
        steps: Sequence[int] | None = None,
    ) -> SSAValue:
        if self.opset < 10:
            return self.build("Slice", x, starts=starts, ends=ends, axes=axes)
        bounds = [starts, ends, axes, *([steps] if steps and set(steps) != {1} else [])]
        return self.build("Slice", x, *map(self.ints, bounds))

    # Replacing and erasing

    def replace(self, op: OnnxOp, values: Sequence[SSAValue | None]) -> None:
        """None stands for a result that nothing uses."""
        for old, new, info in zip(op.results, values, op.result_infos):
            if new is not None:
                self._succeed(old, new, info)
        self.erase(op)

    def replace_used(self, op: OnnxOp, values: Sequence[SSAValue | None]) -> None:
        """As `replace`, but a result that nothing uses hands its name to no value."""
        self.replace(op, [new if old.first_use else None for old, new in zip(op.results, values)])

    def replace_value(self, old: OpResult, new: SSAValue) -> None:
        """Replace one result. Its op goes too, unless another result is in use."""
        self._succeed(old, new, labels.info_of(old))
        self.erase_unused([old])

    def _succeed(self, old: OpResult, new: SSAValue, info: labels.ValueInfo) -> None:
        self._check_change(old)
        heir = new.owner
        is_fresh = new.first_use is None and any(heir is op for op in reversed(self.built))
        if not is_fresh:
            self._refuse(self.refusals.why_not_replace(old, new))
        if self.settings.keeps(heir) and not is_fresh and is_output(old):
            new, is_fresh = self.build("Identity", new), True  # or it would get the output's name
        if old.type is not new.type and needs_exact_type(old) and old.type != new.type:
            if not is_fresh:
                new, is_fresh = self.build("Identity", new), True
            new = self._retype(new, old.type)
        elif is_fresh and type(old.type) is TensorType and type(heir) is not ConstantOp:
            new = self._retype(new, old.type)  # it may say more than can be inferred
        if is_fresh:
            _inherit(cast(OpResult, new), old, info)
        self.facts.replacing(old, new)
        if self._ranges is not None and is_fresh:
            self._ranges.replacing(old, new)
        self.changes.replace_uses(old, new)

    def _check_change(self, *values: SSAValue) -> None:
        for value in values:
            self._refuse(self.refusals.why_not_change(value, rounds=self.rounds))

    def _refuse(self, reason: str | None) -> None:
        if reason and not self.settings.is_mandatory:
            raise RefusedError(reason)

    def changed(self, values: Collection[SSAValue], how: str) -> None:
        """These now hold other numbers. A name keeps its meaning, so they get new ones."""
        self._renamed += ((value, how) for value in values)
        if self._ranges is not None:
            self._ranges.forget(values)

    def _retype(self, value: SSAValue, type: Attribute) -> SSAValue:
        return value if value.type is type else Rewriter.replace_value_with_new_type(value, type)

    def set_inputs(self, op: OnnxOp, changes: dict[int, SSAValue]) -> None:
        old = [op.operands[index] for index in changes]
        self._check_change(*op.results)
        self.changes.set_operands(op, [changes.get(i, v) for i, v in enumerate(op.operands)])
        self.facts.forget(op.results)
        self.erase_unused(old)

    def erase(self, op: Operation) -> None:
        """Erase `op`, and whatever only it needed."""
        self.erase_unused(self._erase(op))

    def erase_unused(self, values: Sequence[SSAValue]) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            if value.first_use is None and isinstance(value, OpResult) and self.is_dead(value.op):
                pending += self._erase(value.op)

    def is_dead(self, op: Operation) -> bool:
        is_unused = all(result.first_use is None for result in op.results)
        return is_unused and op.parent is not None and self.may_erase(op)

    def may_erase(self, op: Operation) -> bool:
        return (
            isinstance(op, OnnxOp)
            and (isinstance(op, ConstantOp | Tensorial) or would_be_trivially_dead(op))
            and not any(map(self.settings.keeps, op.walk() if op.regions else [op]))
        )

    def _erase(self, op: Operation) -> list[SSAValue]:
        read = [value for inner in (op.walk() if op.regions else [op]) for value in inner.operands]
        self._check_change(*op.results)
        self.changes.erase(op)
        return read


def _inherit(new: OpResult, old: OpResult, info: labels.ValueInfo) -> None:
    """A new value takes the name of the one that it replaces, and so does a nameless node."""
    heir = cast(OnnxOp, new.op)
    if info != labels.UNNAMED:
        labels.set_info(new, info)
    is_constant = type(heir) is ConstantOp
    if is_constant == (type(old.op) is ConstantOp):
        for key in (labels.NODE_NAME, *[labels.PROTO] * (type(heir) is type(old.op))):
            if key in old.op.attributes:
                heir.attributes.setdefault(key, old.op.attributes[key])
