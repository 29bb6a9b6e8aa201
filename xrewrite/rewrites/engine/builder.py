"""Making ops, in the spellings of the model's opset."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from xrewrite.analysis.value_types import type_of
from xrewrite.dialects.onnx import history
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import OnnxOp, opset_of
from xrewrite.dialects.onnx.catalog import op_class
from xrewrite.dialects.onnx.elements import Array, Element
from xrewrite.dialects.onnx.structure import ConstantOp, ControlFlow, CustomOp, NoValueOp
from xrewrite.dialects.onnx.tensors import Tensor, tensor_of
from xrewrite.dialects.onnx.types import UNKNOWN
from xrewrite.dialects.undecided import MalformedOpError, require
from xrewrite.rewrites.engine.guards import RefusedError
from xrewrite.rewrites.engine.naming import named_after
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.engine.transaction import Transaction


class Builder:
    """New ops go before the op that it is `at`."""

    def __init__(self, state: PassState, rewriter: PatternRewriter) -> None:
        self.state, self.facts, self.target = state, state.facts, state.target
        self.changes = Transaction(rewriter)
        self.built: list[OnnxOp] = []
        """The ops made since the last `at`."""
        self._anchor: Operation | None = None
        self._opsets_needed: dict[Operation, int] = {}

    # Where

    def at(self, op: Operation) -> None:
        self._anchor, self.built = op, []

    def after(self, value: SSAValue, block: Block) -> None:
        """Build from now on at the first place in `block` where `value` is defined."""
        owner = value.owner
        first = owner.next_op if isinstance(owner, Operation) and owner.parent is block else None
        self.at(cast(Operation, first or block.first_op))

    @property
    def anchor(self) -> Operation:
        assert self._anchor is not None
        return self._anchor

    @property
    def inputs(self) -> Sequence[SSAValue]:
        """Of the function at hand: the best tensors to read a dimension from."""
        scope = self.anchor.parent_op()
        while isinstance(scope, ControlFlow):
            scope = scope.parent_op()
        return scope.args if isinstance(scope, FuncOp) else ()

    # Which ops there are

    @property
    def opset(self) -> int:
        return opset_of(self.anchor)

    def has(self, op_type: str, attribute: str | None = None) -> bool:
        """Whether the model's own opset has that op, with that attribute."""
        return history.first_opset_of(op_type, [attribute] if attribute else []) <= self.opset

    def may_reach(self, opset: int) -> bool:
        """Whether the model has that opset, or may be raised to it once a rewrite is kept."""
        return opset <= self.opset or (opset <= self.state.opsets.limit and opset <= self._highest)

    @cached_property
    def _highest(self) -> int:
        from xrewrite.analysis.opsets import highest_opset

        state = self.state
        return highest_opset(state.module, state.opsets.limit, self.facts, self.target.obstacles)

    def why_not_use(self, key: str, element: Element | None = None) -> str | None:
        """Why no such node may be made, if so."""
        if not self.may_reach(opset := history.first_opset_of(key)):
            return f"{key} needs opset {opset}"
        if not self.target.has_kernel(key, max(opset, self.opset), element):
            return f"the runtime may have no kernel for {key}"
        return None

    # Making ops

    def insert(self, op: OnnxOp) -> OnnxOp:
        self.changes.insert(op, InsertPoint.before(self.anchor))
        self.built.append(op)
        return op

    def constant(self, value: Tensor | Array) -> SSAValue:
        tensor = value if isinstance(value, Tensor) else tensor_of(np.asarray(value))
        return self.insert(ConstantOp.of(tensor)).output

    def ints(self, numbers: Sequence[int] | int) -> SSAValue:
        try:
            return self.constant(np.array(numbers, np.int64))
        except OverflowError:  # no tensor has such a size
            raise MalformedOpError from None

    def number(self, value: float, like: SSAValue) -> SSAValue:
        """A scalar with the element type of `like`."""
        return self.constant(np.array(value, self.facts.known.element(like).dtype))

    def build(self, op_type: str, *inputs: SSAValue | None, **attributes: Any) -> SSAValue:
        """Raises if the op is newer than any opset that the model may have, or has no kernel."""
        return self._build_new(op_type, inputs, attributes).output

    def build_custom(
        self, key: str, *inputs: SSAValue | None, outputs: int = 1, **attributes: Any
    ) -> SSAValue:
        """An op of another domain, such as `com.acme.Blur`."""
        domain, _, op_type = key.rpartition(".")
        properties = CustomOp.wrap(domain, op_type, {}) | attributes
        return self.build_op(CustomOp, inputs, properties, outputs).output

    def _build_new(
        self,
        op_type: str,
        inputs: Sequence[SSAValue | None],
        attributes: dict[str, Any],
        outputs: int = 1,
    ) -> OnnxOp:
        op = self.build_op(op_class(op_type, own := self.opset), inputs, attributes, outputs)
        if (opset := history.first_opset_of(op_type, op.properties)) > own:
            require(self.may_reach(opset))
            self._opsets_needed[op] = opset
        element = self.facts.element(op.operands[0]) if op.operands else None
        if not (
            self.state.is_mandatory or self.target.has_kernel(op_type, max(opset, own), element)
        ):
            raise RefusedError(f"the runtime may have no kernel for {op_type}")
        return op

    def build_op(
        self,
        cls: type[OnnxOp],
        inputs: Sequence[SSAValue | None],
        attributes: dict[str, Any],
        outputs: int = 1,
    ) -> OnnxOp:
        """For an op like one that the model has. An input or attribute that is None is left out."""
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
        return named_after(op, new.output)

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
        if ints is not None and self.opset >= history.LISTS_AS_INPUTS[op_type]:
            return self._build_new(op_type, [x, self.ints(ints)], attributes, outputs)
        return self._build_new(op_type, [x], attributes | {key: ints and list(ints)}, outputs)

    def slice(
        self,
        x: SSAValue,
        starts: Sequence[int],
        ends: Sequence[int],
        axes: Sequence[int],
        steps: Sequence[int] | None = None,
    ) -> SSAValue:
        if self.opset < history.LISTS_AS_INPUTS["Slice"]:
            return self.build("Slice", x, starts=starts, ends=ends, axes=axes)
        bounds = [starts, ends, axes, *([steps] if steps and set(steps) != {1} else [])]
        return self.build("Slice", x, *map(self.ints, bounds))
