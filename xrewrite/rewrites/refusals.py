"""The changes that no rule may make, although the standard would allow them."""

from xdsl.ir import Operation, SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.qdq import group_members
from xrewrite.analysis.uses import is_output
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.onnx.families import Tensorial
from xrewrite.dialects.onnx.types import split_tensor_type

ENDS_IN_A_STEP = "it ends in a Floor, a comparison or another step, which would show its rounding"
_QUANTIZED = "it is part of a quantized layer, which a runtime would then run otherwise"


class RefusedError(Exception):
    """The message says why."""


class Refusals:
    def __init__(self, module: Operation, facts: Facts) -> None:
        self.facts, self._quantized = facts, group_members(module, facts)

    def why_not_change(self, value: SSAValue, *, rounds: bool) -> str | None:
        """Why `value` must be computed just as it is, if it must."""
        is_fragile = self._quantized.get(value.owner)
        if is_fragile or (rounds and is_fragile is not None):
            return _QUANTIZED
        return ENDS_IN_A_STEP if rounds and self.facts.keeps_bits(value) else None

    def why_not_replace(self, old: SSAValue, new: SSAValue) -> str | None:
        """For a `new` value that was there before."""
        facts = self.facts
        if not (facts.element(old) or is_tensor(old)) and _needs_copy(old, new):
            return "an output would need an Identity, which may not take its type"
        division = producer(new, ops.DivOp)
        if division and facts.uniform(division.x) == 1 and facts.keeps_bits(old):
            return ENDS_IN_A_STEP  # runtimes turn x * (1 / y) into x / y, once they can see it
        return None

    def why_not_read(self, value: SSAValue, reader: Operation) -> str | None:
        if (source := producer(value, ops.DequantizeLinearOp)) is None:
            return None
        from xrewrite.analysis.opsets.runtime import breaks_loading

        is_harmful = breaks_loading(source, reader, self.facts)
        return (
            "onnxruntime would requantize signed values, and fail to load" if is_harmful else None
        )


def is_tensor(value: SSAValue) -> bool:
    """As far as its type or its op says. It may be a sequence, an optional or a map otherwise."""
    op = producer(value, Tensorial)
    return bool(split_tensor_type(value.type) or (op and not isinstance(op, ops.IdentityOp)))


def _needs_copy(old: SSAValue, new: SSAValue) -> bool:
    """Whether `new` can't take the name of the output that `old` is."""
    is_local = isinstance(new.owner, Operation) and new.owner.parent is old.owner.parent
    return is_output(old) and (not is_local or is_output(new))
