"""Choosing, by cost, the ONNX ops that an attention runs as."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

from xdsl.ir import SSAValue

from xrewrite.dialects.onnx import families
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import heads
from xrewrite.rewrites.attention.forms import PLAIN, USUAL_FORMS, Form
from xrewrite.rewrites.engine.caches import SweepCache
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.trials import Replacements, Trial, likeness
from xrewrite.rewrites.reshaping import reshaped, transposed

_CHEAPEST = SweepCache(dict[Hashable, Form])


def candidates(editor: Editor) -> Sequence[Form]:
    return editor.target.attention_forms() or USUAL_FORMS


def replacements(old: OnnxOp, results: Sequence[SSAValue], editor: Editor) -> Replacements:
    """`old` by `results`. If ops then merge its heads, those: a kernel may do their work."""
    swap = heads.merging_reader(old.output, editor) if len(results) == 1 else None
    if swap is None:
        return [(old, results)]
    by_token = transposed(results[0], swap.permutation(4), editor)
    if merge := editor.exclusive_reader(swap.output, families.Reshaping):
        with suppress(UndecidedError):
            return [
                (merge, [reshaped(by_token, editor.facts.known.shape(merge.output), [], editor)])
            ]
    return [(swap, [by_token])]


def cheapest_form(op: AttentionOp, old: OnnxOp, editor: Editor) -> Form:
    """For `op`, which takes the place of `old`. Layers are alike, so each kind is costed once."""
    if (key := _kind(op, old, editor)) not in (cheapest := editor.caches[_CHEAPEST]):
        ratios: dict[Form, float] = {}
        for form in (form for form in candidates(editor) if form.applies_to(op)):
            with suppress(UndecidedError), Trial(editor) as trial:
                results = form.results(op, editor)
                leaving = [] if op is old else [(op, [])]  # or it would hold on to its operands
                comparison = trial.compare([*replacements(old, results, editor), *leaving])
                # No runtime runs `xrw.attention` itself, so none can lose against it.
                if comparison and (op is old or not comparison.loses_elsewhere):
                    ratios[form] = comparison.ratio
        cheapest[key] = min(ratios, key=ratios.__getitem__, default=PLAIN)
    return cheapest[key]


def kind_of(values: Sequence[SSAValue], editor: Editor) -> Hashable:
    """Of the query, key, value and output. Batches that may differ cost a copy each."""
    return likeness(values[:3], editor), len({editor.facts.known.shape(x)[0] for x in values})


def _kind(op: AttentionOp, old: OnnxOp, editor: Editor) -> Hashable:
    is_merged = heads.merging_reader(old.output, editor) is not None
    return (
        kind_of([*op.operands[:3], old.output], editor),
        op.mask,
        frozenset(op.properties.items()),
        len(op.results),
        is_merged,
    )
