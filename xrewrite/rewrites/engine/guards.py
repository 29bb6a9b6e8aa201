"""The changes that no rule may make, although the standard would allow them.

The editor asks before each change, so a rule need not. These are the only checks of `--keep` and
of QDQ groups.
"""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from xrewrite.analysis import qdq
from xrewrite.analysis.namesakes import is_part_of_a_check
from xrewrite.analysis.uses import is_output
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.families import Tensorial
from xrewrite.dialects.onnx.types import split_tensor_type
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.rewrites.engine.state import PassState

ENDS_IN_A_STEP = "it ends in a Floor, a comparison or another step, which would show its rounding"
_KEPT = "it is to be kept"
_QUANTIZED = "it is part of a quantized layer, which a runtime would then run otherwise"


class RefusedError(UndecidedError):
    """The message says why."""


class Guards:
    """Each `why_not` gives a reason, or None if the change is allowed."""

    def __init__(self, state: PassState) -> None:
        self._state, self._facts = state, state.facts
        self._is_off = state.is_mandatory
        self._keep = frozenset(state.options.keep)
        self._groups = {} if self._is_off else qdq.group_members(state.module, state.facts)

    def is_pinned(self, op: object) -> bool:
        """Whether `op` must stay, under its names, even if nothing reads it."""
        if self._is_off or not isinstance(op, OnnxOp):
            return False
        return is_part_of_a_check(op) or self._is_kept(op)

    def _is_kept(self, op: object) -> bool:
        if not self._keep or self._is_off or not isinstance(op, OnnxOp):
            return False
        return not self._keep.isdisjoint(names_of(op))

    def why_not_change(self, value: SSAValue, *, rounds: bool) -> str | None:
        """Why `value` must be computed just as it is. `rounds`: its last bits would change."""
        if self._is_off:
            return None
        if self.is_pinned(op := value.owner):
            return _KEPT
        is_fragile = self._groups.get(op)
        if is_fragile or (rounds and (is_fragile is not None or qdq.ends_a_pair(op))):
            return _QUANTIZED
        return ENDS_IN_A_STEP if rounds and self._facts.keeps_bits(value) else None

    def why_not_erase(self, op: Operation, *, rounds: bool) -> str | None:
        if self._is_off:
            return None
        if op.regions and any(map(self.is_pinned, op.walk())):
            return "it holds a node that is to be kept"
        if rounds and qdq.is_at_a_boundary(op):
            return _QUANTIZED
        for result in op.results:
            if reason := self.why_not_change(result, rounds=rounds):
                return reason
        return None

    def why_not_bypass(self, op: OnnxOp) -> str | None:
        """For an op that has lost its last reader."""
        return f"{op.describe()} is to be kept" if self._is_kept(op) else None

    def why_not_intercept(self, value: SSAValue) -> str | None:
        """Why no op may come between `value` and its readers."""
        return _QUANTIZED if producer(value, ops.DequantizeLinearOp) else None

    def why_not_merge(self, old: SSAValue, new: SSAValue) -> str | None:
        """For a `new` value that was there before."""
        if self._is_off:
            return None
        facts = self._facts
        if producer(old, ops.Quantization) and producer(new, ops.Quantization):
            return "runtimes recognize a quantized layer by nodes that are its own"
        if not (facts.element(old) or is_tensor(old)) and _needs_copy(old, new):
            return "an output would need an Identity, which may not take its type"
        division = producer(new, ops.DivOp)
        if division and facts.uniform(division.x) == 1 and facts.keeps_bits(old):
            return ENDS_IN_A_STEP  # runtimes turn x * (1 / y) into x / y, once they can see it
        return None

    def why_not_read(self, value: SSAValue, reader: Operation) -> str | None:
        return None if self._is_off else self._state.target.why_not_read(value, reader, self._facts)


def refuse(reason: str | None) -> None:
    if reason:
        raise RefusedError(reason)


def names_of(op: OnnxOp) -> list[str]:
    hints = (f"%{result.name_hint}" for result in op.results if result.name_hint)
    return [op.node_name, *(info.name for info in op.result_infos), *hints]


def missing_nodes(names: Iterable[str], module: ModuleOp) -> set[str]:
    """Those of `names` that no node of `module` goes by."""
    missing = set(names)
    for op in module.walk() if missing else ():
        if isinstance(op, OnnxOp):
            missing.difference_update(names_of(op))
    return missing


def is_tensor(value: SSAValue) -> bool:
    """As far as its type or its op says. It may be a sequence, an optional or a map otherwise."""
    op = producer(value, Tensorial)
    return bool(split_tensor_type(value.type) or (op and not isinstance(op, ops.IdentityOp)))


def _needs_copy(old: SSAValue, new: SSAValue) -> bool:
    """Whether `new` can't take the name of the output that `old` is."""
    is_local = isinstance(new.owner, Operation) and new.owner.parent is old.owner.parent
    return is_output(old) and (not is_local or is_output(new))
