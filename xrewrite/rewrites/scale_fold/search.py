"""Finding a factor for each value such that a scale becomes 1 and every other op stays right."""

import functools
import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from xrewrite.analysis import factors
from xrewrite.analysis.factors import ONE, BlockedError, Factor, agree, is_one
from xrewrite.analysis.uses import readers
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import Element
from xrewrite.dialects.onnx.graphs import all_ops
from xrewrite.dialects.onnx.structure import Terminator
from xrewrite.dialects.onnx.tensors import Splat
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.scale_fold import limits
from xrewrite.rewrites.scale_fold.equations import Equation, Factors, Solution, terms_of

Slot = tuple[OnnxOp, int]
"""An operand of an op."""

_STEPS_PER_SCALE, _SPARE_STEPS_PER_OP, _SPARE_STEPS = 60, 1, 2000
"""Each scale may take a few steps and a share of the spare ones, so that time stays linear."""

_MAX_COPIED = 4096


@dataclass
class Plan:
    """A search's state. Once nothing is pending, scaling `constants` and `copies` realizes it."""

    values: dict[SSAValue, Factor] = field(default_factory=dict)
    constants: dict[SSAValue, Factor] = field(default_factory=dict)
    """The values that absorb a factor for all their users."""
    copies: dict[Slot, Factor] = field(default_factory=dict)
    """The small constants that are scaled for one user only."""
    solved: dict[Operation, Factors] = field(default_factory=dict)
    """What each op on the way expects of its operands."""
    demands: dict[SSAValue, Factor] = field(default_factory=dict)
    upward: list[tuple[int, OnnxOp]] = field(default_factory=list)
    downward: list[tuple[int, Operation]] = field(default_factory=list)

    relocated: dict[Slot, Factor] = field(default_factory=dict)
    """At most one operand that gets a Mul of its own, because nothing absorbs the scale."""

    def copy(self) -> "Plan":
        return Plan(**{name: held.copy() for name, held in vars(self).items()})


Move = Callable[[Plan], None]


class Search:
    """Depth first. Producers come before other users, the latest first, so that a value has heard
    from all the ops that the scale came through before it settles."""

    def __init__(self, editor: Editor, fixed: Mapping[Operation, str]) -> None:
        """`fixed` has the ops that must stay as they are, with the reason."""
        self.facts, self.guards, self.fixed = editor.facts, editor.guards, fixed
        self._spares_quantizers = editor.state.spares_quantizers
        self.positions = {op: position for position, op in enumerate(all_ops(editor.state.module))}
        self.spare_steps = _SPARE_STEPS + _SPARE_STEPS_PER_OP * len(self.positions)
        self.steps = 0

    def plan(
        self,
        scale: ops.Binary,
        index: int,
        constant: Factor,
        element: Element,
        may_hold: Callable[[SSAValue], bool] | None = None,
    ) -> Plan:
        """Make operand `index` of `scale`, which is `constant`, all ones.

        With `may_hold`, a new Mul may be put on one value that it accepts.
        """
        self.may_hold = may_hold
        # A scale by channel, such as a norm's, is one that quantizers expect to find folded.
        self._keeps_weights_even = self._spares_quantizers and constant.size == 1
        self.scale, self._constant_index, self.element = scale, index, element
        self.steps = _STEPS_PER_SCALE + self.spare_steps // 2
        allowed, reasons = self.steps, []
        equation = Equation(scale, self.facts, {index: factors.inverse(constant)})
        try:
            for direction, solutions in (
                ("above", lambda: equation.solve_for({})),
                ("below", equation.solve_onwards),
            ):
                try:
                    return self._complete(scale, self._moves(scale, solutions()))
                except BlockedError as error:
                    reasons.append(f"{direction}, {error}")
        finally:
            self.spare_steps -= max(allowed - self.steps - _STEPS_PER_SCALE, 0)
        raise BlockedError("; ".join(reasons))

    def _complete(self, op: Operation, first: Iterator[Move]) -> Plan:
        reasons, stack = dict[bool, str](), [(Plan(), op, first)]
        while stack and self.steps > 0:
            plan, op, moves = stack.pop()
            try:
                if (move := next(moves, None)) is None:
                    continue
                stack.append((plan, op, moves))
                self.steps -= 1 + len(plan.solved) // 64
                move(plan := plan.copy())
                if pending := self._next(plan):
                    stack.append((plan, *pending))
                else:
                    limits.check_constants(plan.constants, plan.copies, self.facts)
                    if self._keeps_weights_even:
                        limits.check_even(plan.constants, self.facts)
                    return plan
            except BlockedError as error:
                about_weight = isinstance(error, limits.WeightError) or bool(plan.constants)
                reasons.setdefault(about_weight, _explain(op, error, plan))
        # A weight that was reached says more than the first dead end.
        reason = reasons.get(True) or reasons.get(False)
        raise BlockedError(reason if reason and self.steps > 0 else "nothing near can absorb it")

    def _next(self, plan: Plan) -> tuple[Operation, Iterator[Move]] | None:
        if plan.upward:
            _, op = heapq.heappop(plan.upward)
            return op, self._upward(plan, op)
        while plan.downward:
            _, user = heapq.heappop(plan.downward)
            if user not in plan.solved:
                return user, self._downward(plan, user)
        return None

    def _upward(self, plan: Plan, op: OnnxOp) -> Iterator[Move]:
        """The ways for `op` to give what its users ask."""
        asked = [result for result in op.results if result in plan.demands]
        for choice in itertools.product(*(self._completions(plan, value) for value in asked)):
            wanted = {value.index: factor for value, factor in zip(asked, choice)}
            if self._absorbs(op):
                yield lambda plan, factor=choice[0]: self._absorb(plan, op.output, factor)
            else:
                yield from self._moves(op, self._equation(plan, op).solve_for(wanted))

    def _completions(self, plan: Plan, value: SSAValue) -> list[Factor]:
        found = list(factors.completions(plan.demands[value]))
        if len(found) > 1 and all(use.operation in plan.solved for use in readers(value)):
            return found[::-1]  # nobody else cares, and one number goes further
        return found

    def _downward(self, plan: Plan, op: Operation) -> Iterator[Move]:
        """The ways for `op` to cope with scaled operands: to undo that, or to pass it on."""
        scaled = [index for index, value in enumerate(op.operands) if value in plan.values]
        if self.may_hold and isinstance(op, OnnxOp) and op not in self.fixed and len(scaled) == 1:
            yield functools.partial(self._undo, op=op, index=scaled[0])
        if not isinstance(op, OnnxOp) or isinstance(op, Terminator):
            raise BlockedError("it needs the unscaled value")
        equation = self._equation(plan, op)
        try:
            undoing = list(itertools.islice(equation.solve_for({}), 8))
        except BlockedError:
            undoing = []
        # Past a product of activations usually come a mask and a Softmax, which is a long dead end.
        is_product = isinstance(op, ops.MatMulOp)
        if is_product or all(self._is_direct(op, each, equation.given) for each in undoing):
            yield from self._moves(op, itertools.chain(undoing, equation.solve_onwards()))
        else:
            yield from self._moves(op, itertools.chain(equation.solve_onwards(), undoing))

    def _is_direct(self, op: OnnxOp, solution: Solution, given: Factors) -> bool:
        """Whether a constant operand takes the factor, rather than another branch of the graph."""
        return all(i in given or self.facts.tensor(op.operands[i]) for i in solution.operands)

    def _equation(self, plan: Plan, op: OnnxOp) -> Equation:
        if op in self.fixed:
            raise BlockedError(self.fixed[op])
        self.steps -= len(op.operands) // 8
        given = {i: plan.values[v] for i, v in enumerate(op.operands) if v in plan.values}
        return Equation(op, self.facts, given)

    def _moves(self, op: OnnxOp, solutions: Iterator[Solution]) -> Iterator[Move]:
        for solution in solutions:
            yield functools.partial(self._adopt, op=op, solution=solution)
            for index in solution.operands if self.may_hold and op is not self.scale else ():
                yield functools.partial(self._adopt, op=op, solution=solution, held=index)

    def _relocate(self, plan: Plan, op: OnnxOp, index: int, factor: Factor) -> None:
        value, factor = op.operands[index], list(factors.completions(factor))[-1]
        if self.facts.tensor(value):  # a runtime would fold a Mul on it into a copy
            raise BlockedError("it is a weight")
        if reason := self.guards.why_not_intercept(value):
            raise BlockedError(reason)
        fits = factors.fits(factor.shape, self.facts.shape(value))
        if plan.relocated or not (fits and self.may_hold and self.may_hold(value)):
            raise BlockedError("a Mul would be no cheaper here")
        limits.check_intermediate(factor, self.element)
        plan.relocated[op, index] = factor

    def _undo(self, plan: Plan, op: OnnxOp, index: int) -> None:
        """Give `op` the value that it had, by a Mul on its one scaled operand."""
        factor = plan.values[op.operands[index]]
        self._relocate(plan, op, index, factors.inverse(factor))
        plan.solved[op] = {index: factor}

    def _adopt(self, plan: Plan, op: OnnxOp, solution: Solution, held: int | None = None) -> None:
        plan.solved[op] = solution.operands
        for index, factor in solution.operands.items():
            value = op.operands[index]
            if value in plan.values or is_one(factor):
                continue
            if self._is_copied(op, value) or (op is self.scale and index == self._constant_index):
                plan.copies[op, index] = list(factors.completions(factor))[-1]
            elif index == held:
                self._relocate(plan, op, index, factor)
            else:
                self._demand(plan, value, factor)
        for index, factor in solution.results.items():
            self._settle(plan, op.results[index], factor)

    def _is_copied(self, op: OnnxOp, value: SSAValue) -> bool:
        """Whether `value` is a constant that isn't a weight, so that a copy costs nothing."""
        tensor = self.facts.tensor(value)
        if tensor is None or isinstance(tensor, Splat):
            return tensor is not None
        is_scale = isinstance(op, ops.MulOp | ops.DivOp) and tensor.size in (1, *tensor.shape)
        return tensor.size <= _MAX_COPIED and (is_scale or self.facts.uniform(value) is not None)

    def _absorbs(self, op: OnnxOp) -> bool:
        constant = len(op.results) == 1 and self.facts.tensor(op.output) is not None
        return constant and op not in self.fixed and not terms_of(op, self.facts)

    def _demand(self, plan: Plan, value: SSAValue, factor: Factor) -> None:
        if isinstance(value, BlockArgument):
            kind = limits.WeightError if limits.is_overridable(value) else BlockedError
            raise kind(limits.why_not_constant(value))
        op = cast(OpResult, value).op
        if not isinstance(op, OnnxOp) or op in plan.solved:
            raise BlockedError("its input can't be scaled")
        if not any(result in plan.demands for result in op.results):
            heapq.heappush(plan.upward, (-self._position(op), op))
        earlier = plan.demands.get(value)
        plan.demands[value] = factor if earlier is None else factors.merged(earlier, factor)

    def _absorb(self, plan: Plan, value: SSAValue, factor: Factor) -> None:
        plan.constants[value] = factor
        plan.solved[cast(OpResult, value).op] = {}
        self._settle(plan, value, factor)

    def _settle(self, plan: Plan, value: SSAValue, factor: Factor) -> None:
        """Decide a value's factor, which all its users then have to cope with."""
        if is_one(factor):
            return
        if not factors.fits(factor.shape, self.facts.shape(value)):
            raise BlockedError("the scale varies along an axis that is broadcast or dynamic")
        if value not in plan.constants and not self._exists_already(value, plan):
            limits.check_intermediate(factor, self.element)
        plan.values[value] = factor
        for use in readers(value):
            self.steps -= 1
            user = use.operation
            if self.steps < 0:
                raise BlockedError("it has too many users")
            if user not in plan.solved:
                heapq.heappush(plan.downward, (self._position(user), user))
            elif (user, use.index) in plan.copies:
                continue
            elif (user, use.index) in plan.relocated or not agree(
                plan.solved[user].get(use.index, ONE), factor
            ):
                raise BlockedError("two users need different scales")

    def _exists_already(self, value: SSAValue, plan: Plan) -> bool:
        """Next to the scale, a value becomes the one that was on its other side."""
        ends = (*self.scale.operands, self.scale.output)
        return value in ends and not any(end in plan.values for end in ends)

    def _position(self, op: Operation) -> int:
        # Ops made since are constants, which may come anywhere before their users.
        return self.positions.setdefault(op, -len(self.positions))


def _explain(op: Operation, error: BlockedError, plan: Plan) -> str:
    if isinstance(error, limits.WeightError):
        return str(error)
    is_end = isinstance(op, Terminator) or op.name == "func.return"
    place = "the graph's output" if is_end else op.describe() if isinstance(op, OnnxOp) else op.name
    weight = next(
        (v for v in plan.constants if len(list(itertools.islice(readers(v), 2))) > 1), None
    )
    shared = f"the weight {limits.name_of(weight)} is shared, and " if weight else ""
    return f"{shared}at {place}, {error}"
