"""Trying a rewrite out: build it, ask the cost model, then keep it or throw it away."""

from collections.abc import Iterable, Sequence

from xdsl.ir import Operation, OpResult, SSAValue

from xrewrite.costmodel.comparing import Comparison
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.graphs import is_node
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.rules import Declined, Done


def released(
    values: Iterable[SSAValue], editor: Editor, staying: Iterable[SSAValue] = ()
) -> list[Operation]:
    """The nodes that would go if each of `values` lost one use."""
    gone, left, pending = list[Operation](), dict[Operation, int](), list(values)
    needed = {value.owner for value in staying}
    while pending:
        value = pending.pop()
        if not isinstance(value, OpResult) or not is_node(op := value.op) or op in needed:
            continue
        if op not in left:
            left[op] = sum(result.uses.get_length() for result in op.results)
        left[op] -= 1
        if left[op] == 0 and editor.may_erase(op):
            gone.append(op)
            pending += op.operands
    return gone


class Trial:
    """The ops that an editor builds from now on. Unless concluded, they go when the block ends."""

    def __init__(self, editor: Editor) -> None:
        self.editor, self.start = editor, len(editor.built)

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def discard(self) -> None:
        self._erase_unused(set())

    def kernels(self, results: Sequence[SSAValue]) -> list[Operation]:
        """The new nodes that `results` need. Any others are erased."""
        self._erase_unused({value.owner for value in results})
        return [op for op in self.editor.built[self.start :] if is_node(op)]

    def _erase_unused(self, needed: set[object]) -> None:
        built = self.editor.built
        for op in reversed(built[self.start :]):
            if op.parent and op not in needed and not any(r.first_use for r in op.results):
                self.editor.rewriter.erase(op)
        built[self.start :] = [op for op in built[self.start :] if op.parent]

    def conclude(
        self, replacements: Sequence[tuple[OnnxOp, Sequence[SSAValue]]], *, forced: bool = False
    ) -> Done | Declined:
        """Replace each op by its values if that is cheaper."""
        editor, replaced = self.editor, [op for op, _ in replacements]
        values = [value for _, results in replacements for value in results]
        new = self.kernels(values)
        operands = [value for op in replaced for value in op.operands]
        comparison = editor.costs.compare([*replaced, *released(operands, editor, values)], new)
        if not forced and (comparison is None or not comparison.is_cheaper):
            return not_cheaper(comparison)
        for op, results in replacements:
            editor.replace(op, results)
        return Done(str(comparison or ""))


def not_cheaper(comparison: Comparison | None) -> Declined:
    return Declined(f"it is not cheaper ({comparison})" if comparison else "its cost is not known")
