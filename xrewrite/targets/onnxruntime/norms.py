"""A fusion that onnxruntime makes by itself, even where it is slower."""

from xrewrite.costmodel.counting import work_of
from xrewrite.costmodel.work import Kind
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.elements import FLOAT
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Done, Outcome, rule
from xrewrite.rewrites.engine.trials import not_cheaper, pays

_SUM_BROADCASTS = 8


@rule(ops.LayerNormalizationOp)
def unfused_residual(op: ops.LayerNormalizationOp, editor: Editor) -> Outcome:
    """LayerNormalization(Add(x, y)) -> LayerNormalization(Sum(x, y)), which onnxruntime doesn't
    turn into its SkipLayerNormalization"""
    facts, total = editor.facts, editor.exclusive(op.x, ops.AddOp)
    if total is None or editor.opset < _SUM_BROADCASTS:
        return None
    if facts.element(op.x) is not FLOAT or {facts.rank(v) for v in total.operands} != {3}:
        return None
    if (norm := work_of(op, facts)) is None:
        return None
    fused = norm._replace(kind=Kind.SKIP_NORM, bytes=norm.bytes * 3 // 2)
    costs = editor.state.costs
    comparison = costs.compare_on(costs.machines[0], [fused], [total, op])
    if not pays(comparison, editor):
        return not_cheaper(comparison)
    editor.at(total)
    editor.replace(total, [editor.build("Sum", *total.operands)])
    return Done(str(comparison), comparison)
