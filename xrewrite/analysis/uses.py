"""Who reads a value."""

from collections.abc import Iterator
from itertools import islice
from typing import TypeVar, cast

from xdsl.ir import Operation, SSAValue, Use

from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.families import ShapeQuery
from xrewrite.dialects.onnx.ops import CastLikeOp
from xrewrite.dialects.onnx.structure import ControlFlow

T = TypeVar("T")


def readers(value: SSAValue) -> Iterator[Use]:
    """The uses that look at the elements, and not just at the shape or the type."""
    for use in value.uses:
        kinds = type(use.operation).__mro__
        if ShapeQuery not in kinds and not (CastLikeOp in kinds and use.index == 1):
            yield use


def needs_exact_type(value: SSAValue) -> bool:
    """Ops of other dialects, `func.return` among them, take no other type than they had."""
    return not all(isinstance(use.operation, OnnxOp) for use in value.uses)


def only_reader(value: SSAValue, kind: type[T] = Operation) -> T | None:
    """The one op that reads `value`, once, if it is of that kind."""
    uses = list(islice(readers(value), 2))
    return (
        cast(T, uses[0].operation)
        if len(uses) == 1 and isinstance(uses[0].operation, kind)
        else None
    )


def captured(op: Operation) -> list[SSAValue]:
    """The values that `op` and its subgraphs read from outside."""
    if not op.regions:
        return list(op.operands)
    inside = list(op.walk())
    blocks = (block for inner in inside for region in inner.regions for block in region.blocks)
    owners = {*inside, *blocks}
    return [value for inner in inside for value in inner.operands if value.owner not in owners]


def is_output(value: SSAValue) -> bool:
    """Whether a graph returns `value`."""
    return any(not use.operation.next_op and not use.operation.results for use in value.uses)


def is_visible(earlier: SSAValue, op: Operation) -> bool:
    """Whether `op` may read a value that comes before it in program order."""
    owner = earlier.owner
    home = owner.parent if isinstance(owner, Operation) else owner
    scope: Operation | None = op
    while home is not None and scope is not None:
        if scope.parent is home:
            return True
        scope = scope.parent_op()
        if not isinstance(scope, ControlFlow):
            return False
    return False
