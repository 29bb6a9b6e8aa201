"""`--lower-xrw`: our own ops as ONNX ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Block, SSAValue
from xdsl.utils.exceptions import PassFailedException

from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.structure import yielded
from xrewrite.dialects.xrw import FusedConcatOp, XrwOp
from xrewrite.rewrites.attention.passes import lower_attention
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.passes import RulePass
from xrewrite.rewrites.engine.rules import Outcome, RuleSet, rule
from xrewrite.rewrites.engine.state import PassState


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


@dataclass(frozen=True)
class LowerXrwPass(RulePass):
    """Turn `xrw` ops into ONNX ones. It runs by itself before ONNX is written."""

    name = "lower-xrw"
    rules = (lower_fused_concat, lower_attention)

    def run(self, state: PassState) -> None:
        if any(isinstance(inner, XrwOp) for inner in state.module.walk()):
            state.facts.converge(state.module)
            RuleSet(self.rules).run(state.mandatory())
        for inner in state.module.walk():
            if isinstance(inner, XrwOp):
                cause = "the ranks, types and head counts of its operands must be known"
                raise PassFailedException(f"{inner.describe()}: {cause}")
