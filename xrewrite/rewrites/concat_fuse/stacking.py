"""Computing many values of the same form at once, as one tensor with a new axis.

`stack` pushes the new axis up through the ops that compute the values, as far as those go alike.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from xdsl.ir import OpResult, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.shapes.computing import reduced_axes
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.dialects.onnx.tensors import Tensor
from xrewrite.rewrites.concat_fuse.lookups import merged_lookup, table_of
from xrewrite.rewrites.concat_fuse.selections import selection_of, take
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.simplify.layout import shaped

_MAX_DEPTH = 8

Values = Sequence[SSAValue]


class Form(NamedTuple):
    """Values of equal form are computed alike."""

    way: "Callable[[Stacker, Any, int], SSAValue | None] | None"
    """How to stack the ops that compute them. None if they are simply joined."""
    details: Hashable
    operands: "tuple[Form | None, ...]" = ()

    @property
    def is_pointwise(self) -> bool:
        alike = (form.is_pointwise for form in self.operands if form)
        return self.way in (None, Stacker.pointwise) and all(alike)


class Stacker:
    def __init__(self, editor: Editor) -> None:
        self.editor, self.facts, self.shape = editor, editor.facts, editor.facts.known.shape
        self._forms: dict[SSAValue, Form] = {}

    def form(self, value: SSAValue, depth: int = 0) -> Form:
        if value not in self._forms:
            self._forms[value] = self._form(value, depth)
        return self._forms[value]

    def _form(self, value: SSAValue, depth: int) -> Form:
        editor, fact = self.editor, self.facts[value]
        kind = fact.element, self.shape(value)
        if fact.tensor is None and (found := selection_of(value, editor)):
            return Form(Stacker.selections, (kind, found.source, found.axis))
        op = editor.exclusive(value, families.Tensorial)
        if op is None or fact.tensor is not None or depth >= _MAX_DEPTH:
            return Form(None, kind)

        def forms(*values: SSAValue | None) -> tuple[Form | None, ...]:
            return tuple(value and self.form(value, depth + 1) for value in values)

        if isinstance(op, ops.GatherOp) and table_of(op, editor):
            shared = None if editor.exclusive(op.x, ConstantOp) else op.x
            return Form(Stacker.lookups, (kind, shared), forms(op.indices))
        if isinstance(op, families.Reshaping):
            return Form(Stacker.reshapes, kind, forms(op.x))
        if isinstance(op, families.Reduction):
            axes = tuple(sorted(reduced_axes(op, self.facts.known)))
            return Form(Stacker.reductions, (kind, op.op_type, axes), forms(op.x))
        if isinstance(op, families.Pointwise):
            # Clip's bounds must stay scalars, so they have to be the same.
            bounds = (
                tuple(self.facts.tensor(v) or v for v in op.inputs[1:])
                if isinstance(op, ops.ClipOp)
                else ()
            )
            details = kind, op.op_type, frozenset(op.properties.items()), bounds
            return Form(Stacker.pointwise, details, forms(*op.inputs))
        return Form(None, kind)

    def stack(self, values: Values, axis: int) -> SSAValue:
        """The elements of the values with a new `axis` between them, in order but in any shape."""
        forms = {self.form(value) for value in values}
        way = forms.pop().way if len(forms) == 1 else None
        if way and (stacked := way(self, values, axis)):
            return stacked
        arrays = [array for value in values if (array := self.facts.array(value)) is not None]
        if len(arrays) == len(values):
            return self.editor.constant(np.stack(arrays, axis))
        if axis == len(shape := self.shape(values[0])):
            values = [shaped(value, (*shape, 1), self.editor) for value in values]
        return self.editor.build("Concat", *values, axis=axis)

    def stack_exactly(self, values: Values, axis: int) -> SSAValue:
        shape = self.shape(values[0])
        wanted = (*shape[:axis], len(values), *shape[axis:])
        return shaped(self.stack(values, axis), wanted, self.editor)

    def selections(self, values: Values, axis: int) -> SSAValue | None:
        found = [each for value in values if (each := selection_of(value, self.editor))]
        source, along, _ = found[0]
        if dims.product(self.shape(source)[:along]) != dims.product(self.shape(values[0])[:axis]):
            return None
        return take(source, along, [p for each in found for p in each.positions], self.editor)

    def lookups(self, values: Values, axis: int) -> SSAValue | None:
        gathers: list[ops.GatherOp] = _producers(values)
        if axis > len(self.shape(gathers[0].indices)):
            return None
        indices = self.stack_exactly([op.indices for op in gathers], axis)
        if gathers[0].x is gathers[1].x:
            return self.editor.build("Gather", gathers[0].x, indices, axis=0)
        tables = [cast(Tensor, self.facts.tensor(op.x)) for op in gathers]
        return merged_lookup(tables, indices, axis, self.editor)

    def reshapes(self, values: Values, axis: int) -> SSAValue | None:
        sources = [op.x for op in _producers(values)]
        shape, before = self.shape(sources[0]), dims.product(self.shape(values[0])[:axis])
        places = (a for a in range(len(shape) + 1) if dims.product(shape[:a]) == before)
        return None if (place := next(places, None)) is None else self.stack(sources, place)

    def reductions(self, values: Values, axis: int) -> SSAValue | None:
        group: list[families.Reduction] = _producers(values)
        reduced = reduced_axes(group[0], self.facts.known)
        if not reduced or len({op.keepdims for op in group}) > 1:
            return None
        kept = [
            a for a in range(len(self.shape(group[0].x))) if group[0].keepdims or a not in reduced
        ]
        place = kept[axis - 1] + 1 if axis else 0
        stacked = self.stack_exactly([op.x for op in group], place)
        axes = [a + (a >= place) for a in reduced]
        return self.editor.with_ints(group[0].op_type, stacked, "axes", axes, keepdims=0)

    def pointwise(self, values: Values, axis: int) -> SSAValue | None:
        group: list[families.Pointwise] = _producers(values)
        behind = len(self.shape(values[0])) - axis
        columns = list(zip(*(op.inputs for op in group)))
        stacked = 1 if isinstance(group[0], ops.ClipOp) else len(columns)
        inputs = [
            column[0] and self._operand(cast(Values, column), behind)
            for column in columns[:stacked]
        ]
        inputs += group[0].inputs[stacked:]
        if all(value is old for value, old in zip(inputs, group[0].inputs)):
            return None
        result = self.editor.build_op(type(group[0]), inputs, group[0].properties).output
        return result if self.shape(result)[axis] == len(values) else None

    def _operand(self, column: Values, behind: int) -> SSAValue:
        """One operand of each op, with the new axis in front of the last `behind` axes."""
        shape = self.shape(column[0])
        is_common = len({self.facts.tensor(value) or value for value in column}) == 1
        if is_common and len(shape) <= behind:
            return column[0]
        place = max(len(shape) - behind, 0)
        stacked = column[0] if is_common else self.stack(column, place)
        padding = (1,) * max(behind - len(shape), 0)
        wanted = (*shape[:place], 1 if is_common else len(column), *padding, *shape[place:])
        return shaped(stacked, wanted, self.editor)


def _producers(values: Values) -> list[Any]:
    return [cast(OpResult, value).op for value in values]
