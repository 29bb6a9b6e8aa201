"""The ways to say `xrw.attention` in ONNX ops. A target lists those that it wants."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from xdsl.ir import SSAValue

from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import kernels
from xrewrite.rewrites.attention.plain import Operands, plain_ops, with_guarded_rows
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.reshaping import reshaped


class Form(NamedTuple):
    name: str
    build: Callable[[AttentionOp, Operands, Editor], list[SSAValue]]
    groups_queries: bool = False
    guards_weights: bool = False
    """Otherwise a NaN guard goes on the output, which is smaller where there are many keys."""
    is_kernel: bool = False
    """Whether it is one op, whose products no quantizer can get at."""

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
PLAIN_FORMS = (
    PLAIN,
    Form("plain ops with grouped queries", plain_ops, groups_queries=True, guards_weights=True),
    Form("plain ops with a guard on the output", _UNGUARDED),
    Form(
        "plain ops with grouped queries and a guard on the output", _UNGUARDED, groups_queries=True
    ),
)


def standard_forms(if_empty: kernels.EmptyGuard | None = None) -> tuple[Form, ...]:
    by_token = partial(kernels.standard, is_flat=True, if_empty=if_empty)
    by_head = partial(kernels.standard, is_flat=False, if_empty=if_empty)
    return (
        Form("Attention", by_token, is_kernel=True),
        Form("Attention by head", by_head, is_kernel=True),
        Form("Attention with grouped queries", by_head, groups_queries=True, is_kernel=True),
    )


USUAL_FORMS = (*PLAIN_FORMS, *standard_forms())
