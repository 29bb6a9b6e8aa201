"""`--scale-fold`: move each constant Mul or Div until other constants absorb it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from xrewrite.analysis import dims, factors, idioms
from xrewrite.analysis.dims import Dim
from xrewrite.analysis.fact import MAX_EVALUATED
from xrewrite.analysis.factors import BlockedError, Factor
from xrewrite.costmodel.work import Work
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BFLOAT16, Element
from xrewrite.dialects.onnx.graphs import all_ops
from xrewrite.dialects.onnx.tensors import LARGE_BYTES, Splat, Tensor, tensor_of
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.passes import OnnxPass
from xrewrite.rewrites.engine.rules import Declined, Done, Rule
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.scale_fold import limits
from xrewrite.rewrites.scale_fold.search import Plan, Search

_MAX_ROUNDS = 4


@dataclass(frozen=True)
class ScaleFoldPass(OnnxPass):
    """Fold constant scales into weights."""

    name = "scale-fold"

    def run(self, state: PassState) -> None:
        scales = [op for op in all_ops(state.module) if isinstance(op, ops.MulOp | ops.DivOp)]
        if not scales:
            return
        folder = _Folder(editor := Editor(state))
        fold = Rule(self.name, (), lambda op, _: folder.fold(op))
        # Folding one scale can clear the way for another.
        for _ in range(_MAX_ROUNDS):
            folded = [fold.apply(scale, editor) for scale in scales if scale.parent]
            if not any(folded):
                break
            scales = [scale for scale in scales if scale in folder.candidates]


class _Folder:
    def __init__(self, editor: Editor) -> None:
        self.editor, self.facts = editor, editor.facts
        fixed: dict[Operation, str] = {}
        self.gains: dict[Operation, str] = {}
        self.candidates = set[Operation]()
        """The ops that have turned out to be scales."""
        for op in all_ops(editor.state.module):
            if self.facts.is_malformed(op):
                fixed[op] = "its operands or attributes make no sense"
            elif op.results and (
                reason := editor.guards.why_not_change(op.results[0], rounds=True)
            ):
                fixed[op] = reason
            if idiom := idioms.idiom_at(op, self.facts):
                reason = f"it is part of a {idiom.name}, which runtimes fuse"
                fixed |= dict.fromkeys(idiom.ops, reason)
                if isinstance(idiom, idioms.Norm) and (gain := idioms.gain_of(idiom, self.facts)):
                    self.gains[gain] = reason
        self.search = Search(editor, fixed)

    def fold(self, op: ops.MulOp | ops.DivOp) -> Done | Declined | None:
        """None if `op` is not a scale."""
        tensors = [self.facts.tensor(value) for value in op.operands]
        sizes = [np.inf if t is None else 1 if isinstance(t, Splat) else t.size for t in tensors]
        index = int(sizes[1] <= sizes[0] or (isinstance(op, ops.DivOp) and tensors[1] is not None))
        tensor, x = tensors[index], op.operands[1 - index]
        if tensor is None:
            default = next(filter(limits.is_overridable, op.operands), None)
            return default and Declined(limits.why_not_constant(default))
        if max(sizes) <= 1 or sizes[index] > MAX_EVALUATED or tensor.size == 0:
            return None  # part of a constant expression, or a product with a weight
        self.candidates.add(op)
        if not tensor.element.is_float:
            is_shape = self.facts[op.output].entries is not None
            return None if is_shape else Declined("integer arithmetic truncates and wraps")
        if index == 0 and isinstance(op, ops.DivOp):
            return Declined("constant / x is not linear in x")
        if reason := self.search.fixed.get(op) or self.gains.get(op):
            return Declined(reason)
        if not factors.fits(tensor.shape, self.facts.shape(x)):
            return Declined("its broadcast changes the shape, or may")
        values = (tensor.reshaped(()) if isinstance(tensor, Splat) else tensor).array()
        constant = values.astype(np.float64)
        with np.errstate(all="ignore"):
            if not (np.isfinite(constant).all() and np.isfinite(1 / constant).all()):
                return Declined("the scale has a zero, an infinity or a NaN")
            if (constant == 1).all():
                return self._remove(op, index, "it is exactly 1")
            request = op, index, factors.compact(constant), tensor.element
            try:
                plan = self.search.plan(*request)
            except BlockedError as error:
                if (plan := self._cheapest_relocation(request)) is None:
                    return Declined(str(error))
            except UndecidedError:  # some op on the way makes no sense, and is going to fail
                return None
        is_exact = (abs(np.frexp(constant)[0]) == 0.5).all()
        if tensor.element is BFLOAT16 and not plan.constants and not is_exact:
            return Declined("in bfloat16, rounding elsewhere is worth it only if a weight takes it")
        plan.copies.pop((op, index), None)
        moved = [self._mul_on(user.operands[place]) for user, place in plan.relocated]
        state = self.editor.state
        gain = state.costs.compare([op], moved) if state.journal.is_detailed else None
        return self._remove(
            op, index, self._realize(plan, tensor.element) + (f"; {gain}" if gain else "")
        )

    def _mul_on(self, value: SSAValue) -> Work[Dim]:
        from xrewrite.costmodel.counting.computing import scaling

        return scaling(value, self.facts.known)

    def _cheapest_relocation(self, request: tuple[ops.Binary, int, Factor, Element]) -> Plan | None:
        """Search again and again, each time for a cheaper place than the last."""
        plan, best = None, request[0].output

        def is_cheaper(value: SSAValue) -> bool:
            shape, old = self.facts.shape(value), self.facts.shape(best)
            if (
                shape is None
                or old is None
                or dims.at_least(dims.product(shape), dims.product(old))
            ):
                return False
            comparison = self.editor.state.costs.compare(
                [self._mul_on(best)], [self._mul_on(value)]
            )
            return comparison is not None and comparison.is_cheaper

        with suppress(BlockedError, UndecidedError):
            while (plan := self.search.plan(*request, is_cheaper)).relocated:
                ((user, place),) = plan.relocated
                best = user.operands[place]
        return plan

    def _remove(self, op: OnnxOp, constant_index: int, detail: str) -> Done:
        self.editor.at(op)
        self.editor.replace(op, [op.operands[1 - constant_index]])
        return Done(detail)

    def _realize(self, plan: Plan, element: Element) -> str:
        """Scale the constants, and say where the scale went."""
        editor, names = self.editor, []
        copies = [
            (slot, self._scaled(slot[0].operands[slot[1]], f)) for slot, f in plan.copies.items()
        ]
        constants = [(v, self._scaled(v, factor)) for v, factor in plan.constants.items()]
        # Only constant expressions have facts that a factor makes wrong.
        self.facts.forget([value for value in plan.values if self.facts.tensor(value)])
        for (op, index), tensor in copies:
            value = op.operands[index]
            if editor.exclusive(value, OnnxOp) and tensor.shape == self.facts.shape(value):
                constants.append((value, tensor))
            else:
                names.append(limits.name_of(value))
                editor.at(op)
                editor.set_inputs(op, {index: editor.constant(tensor)})
        for value, tensor in constants:
            names.append(limits.name_of(value))
            result = cast(OpResult, value)
            editor.at(result.op)
            editor.replace_value(result, scaled := editor.constant(tensor))
            editor.changed([scaled], "scaled")
        for (op, index), factor in plan.relocated.items():
            editor.at(op)
            scale = editor.constant(factor.astype(element.dtype))
            editor.set_inputs(op, {index: editor.build("Mul", op.operands[index], scale)})
            names.append(f"a smaller Mul before {op.describe()}")
        editor.changed([v for v in plan.values if v not in plan.constants], "scaled")
        more = f" and {len(names) - 4} more" if len(names) > 4 else ""
        return f"into {', '.join(names[:4])}{more}"

    def _scaled(self, value: SSAValue, factor: Factor) -> Tensor:
        tensor = limits.widened(cast(Tensor, self.facts.tensor(value)), factor).scaled(factor)
        return tensor_of(tensor.array()) if tensor.nbytes < LARGE_BYTES else tensor
