"""A fusion that onnxruntime makes by itself, even where it is slower."""

from xdsl.ir import SSAValue

from xrewrite.analysis.dims import Dim
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.idioms import Norm, gain_of, idiom_at
from xrewrite.costmodel.counting import work_of
from xrewrite.costmodel.runtime_fusion import idiom_kernels
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.elements import FLOAT
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Done, Outcome, rule
from xrewrite.rewrites.engine.trials import not_cheaper, pays

_SUM_BROADCASTS = 8


def _norm_at(op: OnnxOp, facts: Facts) -> tuple[SSAValue, Work[Dim] | None, int] | None:
    """The input of a LayerNorm, its work as one kernel, and how many of its ops read that input."""
    if isinstance(op, ops.LayerNormalizationOp):
        return op.x, work_of(op, facts), 1
    norm = idiom_at(op, facts)
    if isinstance(norm, Norm) and norm.name == "LayerNorm" and gain_of(norm, facts):
        return norm.x, idiom_kernels(norm, facts).get(norm.ops[-1]), 2
    return None


@rule(ops.LayerNormalizationOp, ops.SqrtOp)
def unfused_residual(op: OnnxOp, editor: Editor) -> Outcome:
    """LayerNorm(Add(x, y)) -> LayerNorm(Sum(x, y)), which onnxruntime doesn't turn into its
    SkipLayerNormalization"""
    facts = editor.facts
    if (found := _norm_at(op, facts)) is None or editor.opset < _SUM_BROADCASTS:
        return None
    x, norm, reader_count = found
    if (
        (total := producer(x, ops.AddOp)) is None
        or norm is None
        or x.uses.get_length() != reader_count
    ):
        return None
    if facts.element(x) is not FLOAT or {facts.rank(v) for v in total.operands} != {3}:
        return None
    fused = norm._replace(kind=Kind.SKIP_NORM, bytes=norm.bytes * 3 // 2)
    costs = editor.state.costs
    comparison = costs.compare_on(costs.machines[0], [fused], [total, norm])
    if not pays(comparison, editor):
        return not_cheaper(comparison)
    editor.at(total)
    editor.replace(total, [editor.build("Sum", *total.operands)])
    return Done(str(comparison), comparison)
