"""Changes to a graph that can be taken back, so that a rule which gives up leaves nothing."""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter


class Transaction:
    """What one rule has changed so far. New ops need no record of their own: they all go."""

    def __init__(self, rewriter: PatternRewriter) -> None:
        self.rewriter = rewriter
        self._had_changed = False
        self._new: dict[Operation, None] = {}
        self._undo: list[Callable[[], object]] = []
        self._emptied: list[Operation] = []
        self._rewired: list[Operation] = []

    def begin(self) -> None:
        self._had_changed = self.rewriter.has_done_action

    def insert(self, op: Operation, place: InsertPoint) -> None:
        self._new[op] = None
        self.rewriter.insert(op, place)

    def move(self, op: Operation, place: InsertPoint) -> None:
        self._record_place(op)
        op.detach()
        self.rewriter.insert(op, place)

    def set_operands(self, op: Operation, operands: Sequence[SSAValue]) -> None:
        self._record_operands(op)
        self._rewired.append(op)
        op.operands = operands
        self.rewriter.notify_op_modified(op)

    def replace_uses(self, old: SSAValue, new: SSAValue) -> None:
        for use in old.uses:
            if use.operation not in self._new:
                self._rewired.append(use.operation)
                self._undo.append(partial(use.operation.operands.__setitem__, use.index, old))
        self.rewriter.replace_all_uses_with(old, new)

    def erase(self, op: Operation) -> None:
        self._record_place(op)
        if not op.regions or op in self._new:
            self._record_operands(op)
            self.rewriter.erase(op)
            return
        # Erasing takes subgraphs apart for good, so that waits for the commit.
        for inner in op.walk():
            self.set_operands(inner, ())
        self.rewriter.handle_operation_removal(op)
        op.detach()
        self._emptied.append(op)

    def _record_operands(self, op: Operation) -> None:
        if op not in self._new:
            self._undo.append(partial(setattr, op, "operands", tuple(op.operands)))

    def _record_place(self, op: Operation) -> None:
        if op in self._new or (block := op.parent) is None:
            return
        follower = op.next_op
        while follower is not None and follower in self._new:
            follower = follower.next_op

        def put_back() -> None:
            if op.parent is not None:
                op.detach()
            Rewriter.insert_op(op, InsertPoint(block, follower))

        self._undo.append(put_back)

    def readers(self) -> list[Operation]:
        """The ops that are new, or have new operands."""
        return [op for op in dict.fromkeys((*self._new, *self._rewired)) if op.parent]

    def commit(self, must_stay: Callable[[Operation], bool]) -> list[Operation]:
        """Keep the changes, but no new op that nothing came to read. Returns the other new ops."""
        for op in self._emptied:
            op.erase()
        for op in reversed(self._new):
            is_unread = op.results and not any(result.first_use for result in op.results)
            if op.parent and is_unread and not must_stay(op):
                self.rewriter.erase(op)
        kept = [op for op in self._new if op.parent]
        self._clear()
        return kept

    def roll_back(self) -> None:
        if not (self._new or self._undo):
            return
        for step in reversed(self._undo):
            step()
        for op in reversed(self._new):
            if op.parent is not None:
                self.rewriter.erase(op, safe_erase=False)
        self.rewriter.has_done_action = self._had_changed  # or xDSL's driver would go on
        self._clear()

    def _clear(self) -> None:
        self._new, self._undo, self._emptied, self._rewired = {}, [], [], []
