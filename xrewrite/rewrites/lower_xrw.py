"""`--lower-xrw`: our own ops as ONNX ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.structure import yielded
from xrewrite.dialects.xrw import FusedConcatOp
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.rules import Outcome, RuleSet, rule
from xrewrite.rewrites.settings import Settings


@rule(FusedConcatOp)
def lower_fused_concat(op: FusedConcatOp, editor: Editor) -> Outcome:
    """xrw.fused_concat -> the ops of its regions, around a Concat"""

    def inline(block: Block, arguments: Sequence[SSAValue]) -> SSAValue:
        copies: dict[SSAValue, SSAValue] = dict(zip(block.args, arguments))
        for inner in list(block.ops)[:-1]:
            assert isinstance(inner, OnnxOp)
            editor.insert(inner.clone(copies))
        return copies[yielded(block)[0]]

    *inputs, (last, operands) = op.stages()
    joined = editor.build("Concat", *(inline(*stage) for stage in inputs), axis=op.axis)
    if labels.NODE_NAME in op.attributes:
        editor.built[-1].attributes[labels.NODE_NAME] = op.attributes[labels.NODE_NAME]
    return inline(last, [joined, *operands])


RULES = RuleSet([lower_fused_concat])


@dataclass(frozen=True)
class LowerXrwPass(ModulePass):
    """Turn `xrw` ops into ONNX ones. It runs by itself before ONNX is written."""

    name = "lower-xrw"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        RULES.run(op, Settings())
