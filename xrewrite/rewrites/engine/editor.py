"""Changing a graph while keeping its facts, names and types right."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import would_be_trivially_dead

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Shape
from xrewrite.analysis.namesakes import is_part_of_a_check
from xrewrite.analysis.uses import is_output, needs_exact_type
from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.families import Tensorial
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.dialects.onnx.tensors import Tensor
from xrewrite.rewrites.engine import naming
from xrewrite.rewrites.engine.builder import Builder
from xrewrite.rewrites.engine.caches import Cache
from xrewrite.rewrites.engine.growth import GrowthBudget
from xrewrite.rewrites.engine.guards import Guards, refuse
from xrewrite.rewrites.engine.state import PassState

if TYPE_CHECKING:
    from xrewrite.analysis.ranges import Range, Ranges

T = TypeVar("T")

_RANGES_OF_TENSORS: "Cache[dict[Any, Range]]" = Cache(dict)


class Editor(Builder):
    """What a rule works through. Each change raises `RefusedError` if a guard objects."""

    def __init__(self, state: PassState, rewriter: PatternRewriter | None = None) -> None:
        super().__init__(
            state, rewriter or PatternRewriter(InsertPoint.at_end(state.module.body.block))
        )
        self.caches, self.guards = state.caches, Guards(state)
        self.growth = GrowthBudget(state.module)
        self.rule = ""
        """The name of the rule at work."""
        self.rounds = False
        """Whether that rule may change the last bits of what it replaces."""
        self._ranges: Ranges | None = None
        self._renamed: list[tuple[SSAValue, str]] = []

    # Transactions

    def begin(self, rule: str, *, rounds: bool) -> None:
        self.rule, self.rounds = rule, rounds
        self.changes.begin()

    def check(self) -> None:
        """Raises unless the changes as a whole may be committed."""
        for op in self.changes.readers():
            for value in op.operands:
                refuse(self.guards.why_not_read(value, op))

    def commit(self) -> None:
        needs = (self._opsets_needed.get(op, 0) for op in self.changes.commit(is_part_of_a_check))
        self.state.opsets.needed = max([self.state.opsets.needed, *needs])
        for value, suffix in self._renamed:
            naming.add_suffix(value, suffix)
        self._opsets_needed, self._renamed = {}, []

    def roll_back(self) -> None:
        self.changes.roll_back()
        self._opsets_needed.clear()
        self._renamed.clear()

    # Questions

    @property
    def ranges(self) -> "Ranges":
        if self._ranges is None:
            from xrewrite.analysis.ranges import Ranges

            self._ranges = Ranges(self.facts, self.caches[_RANGES_OF_TENSORS])
        return self._ranges

    def doubt(self, *shapes: Shape) -> None:
        """Note that a rule failed on shapes that may differ. A check might make them one."""
        by_name = {tuple(map(dims.by_name, shape)) for shape in shapes}
        self.state.has_doubts |= len(by_name) < len(set(shapes))

    def may_replace(self, op: object) -> bool:
        """For a rule that takes in as many ops as it can, and would rather stop than be refused."""
        op = cast(Operation, op)
        return not (
            self.facts.is_malformed(op) or self.guards.why_not_erase(op, rounds=self.rounds)
        )

    def exclusive(self, value: SSAValue | None, kind: type[T]) -> T | None:
        """The op of that kind that computes `value` for a single use, and may go with it."""
        op = producer(value, kind)
        return op if op and value and value.has_one_use() and self.is_movable(op) else None

    def exclusive_tensor(self, value: SSAValue | None) -> Tensor | None:
        """The value of a constant that has a single use, and may go with it."""
        constant = self.exclusive(value, ConstantOp)
        return constant.tensor if constant else None

    def exclusive_reader(self, value: SSAValue, kind: type[T]) -> T | None:
        """The op of that kind that is the single use of `value`, if it may be replaced."""
        op = value.get_user_of_unique_use()
        return op if isinstance(op, kind) and self.is_movable(op) else None

    def is_movable(self, op: object) -> bool:
        """Whether rules may match `op` at all."""
        return not self.guards.is_pinned(op) and not self.facts.is_malformed(cast(Operation, op))

    def may_erase(self, op: Operation) -> bool:
        """Whether `op` goes once nothing reads it."""
        return (
            isinstance(op, OnnxOp)
            and (isinstance(op, ConstantOp | Tensorial) or would_be_trivially_dead(op))
            and not any(map(self.guards.is_pinned, op.walk() if op.regions else [op]))
        )

    # Replacing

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
        refuse(self.guards.why_not_change(old, rounds=self.rounds))
        heir = new.owner
        is_fresh = new.first_use is None and any(heir is op for op in reversed(self.built))
        if not is_fresh:
            refuse(self.guards.why_not_merge(old, new))
        if self.guards.is_pinned(heir) and not is_fresh and is_output(old):
            new, is_fresh = self.build("Identity", new), True  # or it would get the output's name
        if old.type is not new.type and needs_exact_type(old) and old.type != new.type:
            if not is_fresh:
                new, is_fresh = self.build("Identity", new), True
            new = _retyped(new, old.type)
        elif is_fresh and type(old.type) is TensorType and type(heir) is not ConstantOp:
            new = _retyped(new, old.type)  # it may say more than can be inferred
        if is_fresh:
            naming.inherit_names(cast(OpResult, new), old, info)
        self.facts.replacing(old, new)
        if self._ranges is not None and is_fresh:
            self._ranges.replacing(old, new)
        self.changes.replace_uses(old, new)

    def constant_like(self, old: SSAValue, tensor: Tensor) -> SSAValue:
        """A weight that is named after one about to go, with a suffix if it has other values."""
        new = self.insert(ConstantOp.of(tensor))
        naming.name_as_initializer(new.output, cast(OpResult, old))
        if tensor is not self.facts.tensor(old):
            self.changed([new.output], "folded")
        return new.output

    def changed(self, values: Collection[SSAValue], how: str) -> None:
        """These now hold other numbers. A name keeps its meaning, so they get new ones."""
        for value in values:
            refuse(self.guards.why_not_change(value, rounds=False))
        self._renamed += ((value, how) for value in values)
        if self._ranges is not None:
            self._ranges.forget(values)

    def set_inputs(self, op: OnnxOp, changes: dict[int, SSAValue]) -> None:
        old = [op.operands[index] for index in changes]
        for result in op.results:
            refuse(self.guards.why_not_change(result, rounds=self.rounds))
        self.changes.set_operands(op, [changes.get(i, v) for i, v in enumerate(op.operands)])
        self.facts.forget(op.results)
        self.erase_unused(old)

    # Erasing

    def erase(self, op: Operation) -> None:
        """Erase `op`, and whatever only it needed."""
        self.erase_unused(self._erase(op))

    def erase_unused(self, values: Sequence[SSAValue]) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            if value.first_use or not isinstance(op := value.owner, OnnxOp) or not is_unread(op):
                continue
            if self.may_erase(op):
                pending += self._erase(op)
            else:
                refuse(self.guards.why_not_bypass(op))

    def _erase(self, op: Operation) -> list[SSAValue]:
        refuse(self.guards.why_not_erase(op, rounds=self.rounds))
        read = [value for inner in (op.walk() if op.regions else [op]) for value in inner.operands]
        self.changes.erase(op)
        return read


def is_unread(op: Operation) -> bool:
    return op.parent is not None and all(result.first_use is None for result in op.results)


def _retyped(value: SSAValue, type: Attribute) -> SSAValue:
    return value if value.type is type else Rewriter.replace_value_with_new_type(value, type)
