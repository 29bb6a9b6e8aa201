"""`--legalize-onnx`: turn what only onnx-mlir's text can say into ops of one ONNX opset."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, UnrankedTensorType
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.value_types import type_of
from xrewrite.dialects.onnx import graphs, ops
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import DEFAULT_OPSET, OPSETS, OnnxOp
from xrewrite.dialects.onnx.history import first_opset_of
from xrewrite.dialects.onnx.structure import ConstantOp, ReturnOp, yielded
from xrewrite.dialects.onnx.tensors import Splat
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.passes import OnnxPass
from xrewrite.rewrites.engine.rules import Outcome, RuleSet, rule
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.respelling import SPELLING_RULES

_MAX_SPELLED_OUT = 1 << 16
_OPSETS_IN_ONNX_MLIR = {"Attention": 24, "RMSLayerNormalization": 23}
"""Its Attention is that of opset 24, and its own norm becomes an RMSNormalization."""


@rule(ops.DimOp)
def dim_as_shape(op: ops.DimOp, editor: Editor) -> Outcome:
    """Dim(x, axis) -> Shape(x)[axis : axis + 1]"""
    if editor.has("Shape", "start"):
        return editor.build("Shape", op.x, start=op.axis, end=op.axis + 1 or None)
    return editor.build("Gather", editor.build("Shape", op.x), editor.ints([op.axis]))


@rule(ConstantOp)
def splat_as_fill(op: ConstantOp, editor: Editor) -> Outcome:
    """A large constant with one value -> ConstantOfShape"""
    tensor = op.tensor
    if not isinstance(tensor, Splat) or tensor.nbytes <= _MAX_SPELLED_OUT:
        return None
    if (
        not editor.has("ConstantOfShape")
        or not tensor.element.native
        or tensor.element.kind == "complex"
    ):
        return None
    return editor.build("ConstantOfShape", editor.ints(tensor.shape), value=tensor.reshaped((1,)))


@rule("RMSLayerNormalization")
def rms_norm(op: OnnxOp, editor: Editor) -> Outcome:
    """RMSLayerNormalization(x, gain, bias) -> RMSNormalization(x, gain) + bias"""
    if not editor.has("RMSNormalization") or any(result.first_use for result in op.results[1:]):
        return None
    result = editor.build("RMSNormalization", op.input(0), op.input(1), **op.properties)
    return editor.build("Add", result, op.input(2)) if op.input(2) else result


class _RespellPass(OnnxPass):
    name = "respell"

    def run(self, state: PassState) -> None:
        RuleSet([dim_as_shape, splat_as_fill, *SPELLING_RULES, rms_norm]).run(state.mandatory())


@dataclass(frozen=True)
class LegalizePass(ModulePass):
    """Turn what only onnx-mlir has into ONNX ops. It runs by itself before ONNX is written."""

    name = "legalize-onnx"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        handwritten = OPSETS not in op.attributes
        if handwritten:
            needs = [_needed_opset(inner) for inner in op.walk() if isinstance(inner, OnnxOp)]
            opset = from_python(max([DEFAULT_OPSET, *needs]))
            op.attributes[OPSETS] = DictionaryAttr({"": opset})
        _RespellPass().apply(Context(), op)
        if handwritten:
            _rank_outputs(op)


def _needed_opset(op: OnnxOp) -> int:
    standard = 0 if op.domain else first_opset_of(op.op_type, op.properties)
    return _OPSETS_IN_ONNX_MLIR.get(op.op_type, standard)


def _rank_outputs(module: ModuleOp) -> None:
    """ONNX wants the rank of each output, where onnx-mlir takes `tensor<*xf32>`."""
    facts = Facts()
    for function in graphs.functions(module):
        if len(function.body.blocks) == 1:
            signature = graphs.signature_of(block := function.body.block)
            outputs = [
                info._replace(type=type_of(facts[value]))
                if isinstance(info.type, UnrankedTensorType) and facts.element(value)
                else info
                for info, value in zip(signature.outputs, yielded(block))
            ]
            if isinstance(end := block.last_op, func.ReturnOp):  # which takes no other types
                Rewriter.replace_op(end, ReturnOp(operands=end.operands))
            graphs.set_signature(block, signature._replace(outputs=outputs))
