"""`--legalize-onnx`: turn what only onnx-mlir's text can say into ops of one ONNX opset."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, UnrankedTensorType
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.value_types import type_of
from xrewrite.dialects.onnx import families, graphs, ops
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import DEFAULT_OPSET, OPSETS, OnnxOp
from xrewrite.dialects.onnx.catalog import FIRST_OPSETS, op_class
from xrewrite.dialects.onnx.elements import FLOAT
from xrewrite.dialects.onnx.structure import ConstantOp, ReturnOp, yielded
from xrewrite.dialects.onnx.tensors import Splat
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.rules import Outcome, RuleSet, rule
from xrewrite.rewrites.settings import Settings

_MAX_SPELLED_OUT = 1 << 16


def _is_outdated(op: OnnxOp, editor: Editor) -> bool:
    return op.spelled_opsets is not None and editor.opset not in op.spelled_opsets


def _respelled(op: OnnxOp, editor: Editor, *inputs: SSAValue | None, **changes: object) -> Outcome:
    cls = op_class(op.op_type, editor.opset)
    return list(editor.build_op(cls, inputs, op.properties | changes, len(op.results)).results)


@rule(ops.DimOp)
def dim_as_shape(op: ops.DimOp, editor: Editor) -> Outcome:
    """Dim(x, axis) -> Shape(x)[axis : axis + 1]"""
    if editor.opset >= 15:
        return editor.build("Shape", op.x, start=op.axis, end=op.axis + 1 or None)
    return editor.build("Gather", editor.build("Shape", op.x), editor.ints([op.axis]))


@rule(ConstantOp)
def splat_as_fill(op: ConstantOp, editor: Editor) -> Outcome:
    """A large constant with one value -> ConstantOfShape"""
    tensor = op.tensor
    if not isinstance(tensor, Splat) or tensor.nbytes <= _MAX_SPELLED_OUT or editor.opset < 9:
        return None
    if not tensor.element.native or tensor.element.kind == "complex":
        return None
    return editor.build("ConstantOfShape", editor.ints(tensor.shape), value=tensor.reshaped((1,)))


@rule(families.WithAxes, ops.SplitOp)
def attribute_as_input(op: families.WithAxes | ops.SplitOp, editor: Editor) -> Outcome:
    """Squeeze<axes>(x) -> Squeeze(x, axes), and likewise for Unsqueeze, Split and reductions"""
    if not _is_outdated(op, editor):
        return None
    key = "split" if isinstance(op, ops.SplitOp) else "axes"
    if (ints := op.attr(key)) is None:
        return _respelled(op, editor, *op.inputs)
    others = {name: value for name, value in op.properties.items() if name != key}
    return list(editor.with_ints_op(op.op_type, op.x, key, ints, others, len(op.results)).results)


@rule(ops.SplitOp)
def count_outputs(op: ops.SplitOp, editor: Editor) -> Outcome:
    """Split(x) -> Split<num_outputs>(x), from opset 18 on"""
    if op.sizes is not None or op.attr("num_outputs") or editor.opset < 18:
        return None
    return _respelled(op, editor, op.x, num_outputs=len(op.results))


@rule(families.Rowwise)
def flattening_softmax(op: families.Rowwise, editor: Editor) -> Outcome:
    """SoftmaxV11(x) -> Reshape(Softmax(Flatten(x)), Shape(x))"""
    if not _is_outdated(op, editor):
        return None
    if op.axis == -1 or op.axis + 1 == editor.facts.rank(op.x):
        return editor.build(op.op_type, op.x, axis=-1)
    rows = editor.build(op.op_type, editor.build("Flatten", op.x, axis=op.axis), axis=-1)
    return editor.build(
        "Reshape", rows, editor.build("Shape", op.x), allowzero=editor.opset >= 14 or None
    )


@rule(ops.ClipOp, ops.PadOp, "DFT", "GridSample", "Resize")
def newer_spelling(op: OnnxOp, editor: Editor) -> Outcome:
    """ClipV6<min, max>(x) -> Clip(x, min, max), and likewise for Pad, DFT, GridSample and Resize"""
    if not _is_outdated(op, editor) or op.name == "onnx.ResizeV10":
        return None
    dtype = (editor.facts.element(op.operands[0]) or FLOAT).dtype
    moved = {"Clip": ("min", "max"), "Pad": ("pads", "value")}.get(op.op_type, ())
    if any(key in op.properties for key in moved):
        values = [
            None if v is None else editor.constant(np.array(v, np.int64 if k == "pads" else dtype))
            for k, v in zip(moved, map(op.attr, moved))
        ]
        return _respelled(op, editor, op.input(0), *values, **dict.fromkeys(moved))
    if op.op_type == "DFT":
        axis = editor.ints(op.attr("axis", 1))
        return _respelled(op, editor, op.input(0), op.input(1), axis, axis=None)
    if op.op_type == "GridSample":
        return _respelled(op, editor, *op.inputs, mode=op.attr("mode", "linear").removeprefix("bi"))
    if op.attr("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        return None
    return _respelled(op, editor, *op.inputs)


@rule("RMSLayerNormalization")
def rms_norm(op: OnnxOp, editor: Editor) -> Outcome:
    """RMSLayerNormalization(x, gain, bias) -> RMSNormalization(x, gain) + bias"""
    if editor.opset < 23 or any(result.first_use for result in op.results[1:]):
        return None
    result = editor.build("RMSNormalization", op.input(0), op.input(1), **op.properties)
    return editor.build("Add", result, op.input(2)) if op.input(2) else result


RULES = RuleSet(
    [
        *(dim_as_shape, splat_as_fill, attribute_as_input, count_outputs),
        *(flattening_softmax, newer_spelling, rms_norm),
    ]
)


@dataclass(frozen=True)
class LegalizePass(ModulePass):
    """Turn what only onnx-mlir has into ONNX ops. It runs by itself before ONNX is written."""

    name = "legalize-onnx"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        handwritten = OPSETS not in op.attributes
        if handwritten:
            needs = (FIRST_OPSETS.get(getattr(inner, "op_type", ""), 0) for inner in op.walk())
            opset = from_python(max(DEFAULT_OPSET, *needs))
            op.attributes[OPSETS] = DictionaryAttr({"": opset})
        RULES.run(op, Settings())
        if handwritten:
            _rank_outputs(op)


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
