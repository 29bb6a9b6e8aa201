"""Choosing, by cost, the ONNX ops that an attention runs as."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from xdsl.ir import SSAValue

from xrewrite.dialects.onnx import families
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import heads, kernels
from xrewrite.rewrites.attention.plain import Operands, plain_ops, with_guarded_rows
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.profit import Replacements, Trial, likeness
from xrewrite.rewrites.reshaping import reshaped, transposed


class Form(NamedTuple):
    name: str
    build: Callable[[AttentionOp, Operands, Editor], list[SSAValue]]
    groups_queries: bool = False
    guards_weights: bool = False
    """Otherwise a NaN guard goes on the output, which is smaller where there are many keys."""

    def applies_to(self, op: AttentionOp) -> bool:
        if self.groups_queries and (not op.enable_gqa or op.dropout_mask):
            return False
        if op.masked_rows == "guarded":
            return self.guards_weights or (len(op.results) == 1 and not op.dropout_p)
        return self.build is not _UNGUARDED

    def results(self, op: AttentionOp, editor: Editor) -> list[SSAValue]:
        operands = Operands.of(op, editor)
        operands = operands.grouped(editor) if self.groups_queries else operands
        results = self.build(op, operands, editor)
        if op.masked_rows == "guarded" and not self.guards_weights:
            results = [with_guarded_rows(results[0], operands.value, editor)]
        if not self.groups_queries:
            return results
        shapes = map(editor.facts.known.shape, op.results)
        return [
            reshaped(new, shape, op.operands[:3], editor) for new, shape in zip(results, shapes)
        ]


_UNGUARDED = partial(plain_ops, guards=False)
PLAIN = Form("plain ops", plain_ops, guards_weights=True)
_FORMS = (
    PLAIN,
    Form("plain ops with grouped queries", plain_ops, True, guards_weights=True),
    Form("plain ops with a guard on the output", _UNGUARDED),
    Form("plain ops with grouped queries and a guard on the output", _UNGUARDED, True),
    Form("Attention", kernels.standard_by_token),
    Form("Attention by head", kernels.standard_by_head),
    Form("Attention with grouped queries", kernels.standard_by_head, True),
    Form("MultiHeadAttention", kernels.multi_head),
    Form("GroupQueryAttention", kernels.group_query),
)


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
    if (key := _kind(op, old, editor)) not in editor.memo:
        ratios: dict[Form, float] = {}
        for form in (form for form in _FORMS if form.applies_to(op)):
            with suppress(UndecidedError), Trial(editor) as trial:
                results = form.results(op, editor)
                leaving = [] if op is old else [(op, [])]  # or it would hold on to its operands
                if comparison := trial.compare([*replacements(old, results, editor), *leaving]):
                    ratios[form] = comparison.ratio
        editor.memo[key] = min(ratios, key=ratios.__getitem__, default=PLAIN)
    return editor.memo[key]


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
