"""Trying a rewrite out: build it, ask the cost model, then keep it or throw it away."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from xdsl.ir import Operation, OpResult, SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.uses import is_visible
from xrewrite.costmodel.comparing import Comparison, Kernels
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.graphs import is_node
from xrewrite.rewrites.engine.caches import Cache, SweepCache
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Done, Outcome

T = TypeVar("T")

Replacements = Sequence[tuple[OnnxOp, Sequence[SSAValue | None]]]

_WAIVED = SweepCache(set[object])
_SHARED = SweepCache(dict[tuple[SSAValue, Hashable], tuple[Any, list[OnnxOp]]])
_REJECTED = Cache(dict[Hashable, Declined])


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
        free = self.editor.caches[_WAIVED]
        return [op for op in self.editor.built[self.start :] if is_node(op) and op not in free]

    def _erase_unused(self, needed: set[object]) -> None:
        built = self.editor.built
        for op in reversed(built[self.start :]):
            if op.parent and op not in needed and not any(r.first_use for r in op.results):
                self.editor.changes.erase(op)
        built[self.start :] = [op for op in built[self.start :] if op.parent]

    def compare(self, replacements: Replacements, implied: Kernels = ()) -> Comparison | None:
        """`implied` is work that a runtime adds to the new nodes."""
        editor, replaced = self.editor, [op for op, _ in replacements]
        values = [value for _, results in replacements for value in results if value]
        new = [*self.kernels(values), *implied]
        operands = [value for op in replaced for value in op.operands]
        return editor.state.costs.compare([*replaced, *released(operands, editor, values)], new)

    def conclude(
        self,
        replacements: Replacements,
        implied: Kernels = (),
        *,
        forced: bool = False,
        is_final: bool = False,
    ) -> Done | Declined:
        """Replace each op by its values if that is cheaper."""
        comparison = self.compare(replacements, implied)
        if not forced and not pays(comparison, self.editor):
            return not_cheaper(comparison)
        for op, results in replacements:
            self.editor.replace(op, results)
        return Done(str(comparison or ""), comparison, is_final)


def pays(comparison: Comparison | None, editor: Editor) -> bool:
    if comparison is None:
        return False
    verdict = editor.state.verdicts.get(editor.rule)
    return verdict if verdict is not None and comparison.is_close else comparison.is_cheaper


def not_cheaper(comparison: Comparison | None) -> Declined:
    reason = f"it is not cheaper ({comparison})" if comparison else "its cost is not known"
    return Declined(reason, comparison)


def once(source: SSAValue, key: Hashable, editor: Editor, build: Callable[[], T]) -> T:
    """Something made from a value that many layers read, such as a mask.

    The first layer builds it, and the others find it. So no trial is charged for it.
    """
    if (found := editor.caches[_SHARED].get((source, key))) is not None:
        result, built = found
        if all(op.parent and is_visible(op.output, editor.anchor) for op in built):
            return result
    has_others = source.has_more_than_one_use() or source.owner in editor.caches[_WAIVED]
    start = len(editor.built)
    result = build()
    editor.caches[_SHARED][source, key] = result, editor.built[start:]
    if has_others:
        waive(editor.built[start:], editor)
    return result


def is_shared(source: SSAValue, key: Hashable, editor: Editor) -> bool:
    """Whether `once` has built this."""
    return (source, key) in editor.caches[_SHARED]


def waive(ops: Iterable[object], editor: Editor) -> None:
    """Charge no trial for these ops: many share them, or a later rewrite cancels them."""
    editor.caches[_WAIVED].update(ops)


def unless_rejected(kind: Hashable, editor: Editor, attempt: Callable[[], Outcome]) -> Outcome:
    """Layers are alike: what didn't pay for one of a kind is not tried on the others."""
    if (key := (editor.rule, kind)) in (rejected := editor.caches[_REJECTED]):
        return rejected[key]
    outcome = attempt()
    if isinstance(outcome, Declined):
        rejected[key] = outcome
    return outcome


def likeness(values: Iterable[SSAValue | None], editor: Editor) -> Hashable:
    """Equal for values that cost the same to compute with."""
    facts = editor.facts

    def kind(value: SSAValue) -> Hashable:
        shape = facts.shape(value)
        by_name = shape and tuple(map(dims.by_name, shape))
        return facts.element(value), by_name, type(value.owner), value.has_one_use()

    return tuple(value and kind(value) for value in values)
