"""`--attention-fuse` and `--attention-decompose`, and the rules that end in ONNX ops."""

from dataclasses import dataclass

from xrewrite.analysis.attention import Attention, NotAttentionError, attention_at
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.elements import BFLOAT16
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import importing
from xrewrite.rewrites.attention.forms import PLAIN
from xrewrite.rewrites.attention.lowering import cheapest_form, kind_of, replacements
from xrewrite.rewrites.attention.recognizing import build_attention, masking_of, replace_attention
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.passes import RulePass
from xrewrite.rewrites.engine.rules import Declined, Done, Outcome, RuleSet, rule
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.engine.ties import run_with_ties, tie_where_it_pays
from xrewrite.rewrites.engine.trials import Trial, unless_rejected


@rule(ops.MatMulOp, rounds=True)
def fuse_attention(op: ops.MatMulOp, editor: Editor) -> Outcome:
    """Softmax(scale * q @ k + mask) @ v -> xrw.attention"""
    try:
        if (found := attention_at(op, editor.facts)) is None:
            return None
        replace_attention(found, build_attention(found, editor)[1], editor)
    except NotAttentionError as error:
        return Declined(str(error))
    return Done()


@rule(ops.MatMulOp, rounds=True)
def faster_attention(op: ops.MatMulOp, editor: Editor) -> Outcome:
    """Softmax(scale * q @ k + mask) @ v -> the cheapest ONNX ops for it, if those are cheaper"""
    try:
        if (found := attention_at(op, editor.facts)) is None:
            return None
        if editor.facts.element(op.x) is BFLOAT16:
            return Declined("no kernel takes bfloat16")
        if found.returns_weights or found.regroups:
            return Declined("no kernel returns weights or reshapes its scores")
        operands = kind_of([*found.scores.operands, op.y, op.output], editor)
        masks = tuple(term.mask for term in found.masks)
        spelling = masks, found.scale, found.has_nan_guard, masking_of(found, editor), editor.opset
        outcome = unless_rejected((operands, spelling), editor, lambda: _try_forms(found, editor))
        if isinstance(outcome, Declined):
            editor.doubt(*(editor.facts.known.shape(x)[:1] for x in (*found.scores.operands, op.y)))
        return outcome
    except NotAttentionError as error:
        return Declined(str(error))


def _try_forms(found: Attention, editor: Editor) -> Outcome:
    with Trial(editor) as trial:
        fused, _ = build_attention(found, editor, takes_any_scale=False)
        form = cheapest_form(fused, found.output, editor)
        changes = replacements(found.output, form.results(fused, editor), editor)
        # Plain ops are found again, so no measurement may force them, or it would never end.
        if form is PLAIN and not ((gain := trial.compare(changes)) and gain.is_cheaper):
            return Declined("nothing is cheaper than the ops that it has")
        if isinstance(outcome := trial.conclude(changes), Declined):
            return outcome._replace(reason=f"as {form.name}, {outcome.reason}")
        return outcome._replace(detail=f"as {form.name}, {outcome.detail}", is_final=form.is_kernel)


@rule(AttentionOp)
def decompose_attention(op: AttentionOp, editor: Editor) -> Outcome:
    """xrw.attention -> MatMul, Softmax and the like"""
    editor.replace_used(op, PLAIN.results(op, editor))
    return Done()


@rule(AttentionOp)
def lower_attention(op: AttentionOp, editor: Editor) -> Outcome:
    """xrw.attention -> plain ops, Attention or a kernel of the runtime, by cost"""
    form = cheapest_form(op, op, editor)
    with Trial(editor) as trial:
        trial.conclude(replacements(op, form.results(op, editor), editor), forced=True)
        return Done(f"as {form.name}", is_final=form.is_kernel)


@dataclass(frozen=True)
class AttentionFusePass(RulePass):
    """Recognize attention, however it is spelled, as `xrw.attention`."""

    name = "attention-fuse"
    analyzes_first = True
    rules = (fuse_attention, faster_attention, *importing.RULES)

    only_if_faster: bool = False
    """Go straight on to ONNX ops, and only where those are cheaper than what is there."""

    def run(self, state: PassState) -> None:
        rules = [faster_attention] if self.only_if_faster else [fuse_attention, *importing.RULES]
        tie_where_it_pays(state)
        run_with_ties(RuleSet(rules), state)


@dataclass(frozen=True)
class AttentionDecomposePass(RulePass):
    """Expand `xrw.attention` into plain ONNX ops."""

    name = "attention-decompose"
    rules = (decompose_attention,)
