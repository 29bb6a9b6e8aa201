"""Rules that say an op of an old opset in the opset that its graph now has.

They must not decline: what can't be said is found beforehand, by `analysis.opsets`.
"""

import math

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.catalog import op_class
from xrewrite.dialects.onnx.elements import FLOAT, FLOAT16
from xrewrite.dialects.undecided import require
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Outcome, rule

_FLOAT_MAX = float(np.finfo(np.float32).max)


def _is_outdated(op: OnnxOp, editor: Editor) -> bool:
    return op.spelled_opsets is not None and editor.opset not in op.spelled_opsets


def _respelled(op: OnnxOp, editor: Editor, *inputs: SSAValue | None, **changes: object) -> Outcome:
    cls = op_class(op.op_type, editor.opset)
    return list(editor.build_op(cls, inputs, op.properties | changes, len(op.results)).results)


def _scalar(number: float, op: families.Tensorial, editor: Editor) -> SSAValue:
    """A float attribute of `op` as an input, which has the type of its data."""
    if (element := editor.facts.element(op.output)) is None:
        require(editor.has("CastLike"))
        return editor.build("CastLike", editor.constant(np.array(number, np.float32)), op.x)
    with np.errstate(over="ignore"):  # to infinity, as the runtime's cast does
        return editor.constant(np.array(number, element.dtype))


# Ops that onnx-mlir has old spellings for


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
    return _unflattened(rows, op, editor)


def _unflattened(rows: SSAValue, op: families.Rowwise, editor: Editor) -> SSAValue:
    """`rows` in the shape of the input of `op`, which may be empty."""
    target = editor.build("Shape", op.x)
    if editor.has("Reshape", "allowzero"):
        return editor.build("Reshape", rows, target, allowzero=1)
    # A 0 now copies a size of the matrix, which is right only for the first of its rows' axes.
    shape = editor.facts.shape(op.x)
    if shape is not None and all(dims.low(size) > 0 for size in shape[1 if op.axis > 0 else 0 :]):
        return editor.build("Reshape", rows, target)
    # So make a stack of one tensor or none, with 1 for each 0, and let its sum broadcast to 0.
    sizes = editor.build("Max", target, editor.ints(1))
    stack = editor.build("Reshape", rows, editor.build("Concat", editor.ints([-1]), sizes, axis=0))
    total = editor.with_ints("ReduceSum", stack, "axes", [0], keepdims=0)
    return editor.build("Expand", total, target)


@rule(ops.ClipOp)
def bounds_as_inputs(op: ops.ClipOp, editor: Editor) -> Outcome:
    """ClipV6<min, max>(x) -> Clip(x, min, max)"""
    if not _is_outdated(op, editor):
        return None
    element, bounds = editor.facts.element(op.output), [op.input(1), op.input(2)]
    # A missing bound now is the limit of the op's own type. It was that of float32, in which
    # onnxruntime also computed float16.
    has_other_limits = (op.name == "onnx.ClipV6" and element is not FLOAT) or (
        op.name == "onnx.ClipV11" and element is FLOAT16
    )
    for index, (key, sign) in enumerate((("min", -1), ("max", 1))):
        if bounds[index] is None and (key in op.properties or has_other_limits):
            bounds[index] = _scalar(op.float_attr(key, math.copysign(_FLOAT_MAX, sign)), op, editor)
    return _respelled(op, editor, op.x, *bounds, min=None, max=None)


@rule(ops.PadOp)
def pads_as_inputs(op: ops.PadOp, editor: Editor) -> Outcome:
    """PadV2<pads, value>(x) -> Pad(x, pads, value)"""
    if not _is_outdated(op, editor):
        return None
    if op.pads_attribute is None:
        return _respelled(op, editor, *op.inputs)
    has_value = op.mode == "constant" and op.value_attribute != 0
    value = _scalar(op.value_attribute, op, editor) if has_value else None
    pads = editor.ints(op.pads_attribute)
    return _respelled(op, editor, op.x, pads, value, pads=None, value=None)


@rule("DFT", "GridSample", "Resize")
def newer_spelling(op: OnnxOp, editor: Editor) -> Outcome:
    """DFTV17<axis>(x) -> DFT(x, axis), and likewise for GridSample and Resize"""
    if not _is_outdated(op, editor):
        return None
    match op.name:
        case "onnx.DFTV17":
            axis = editor.ints(op.int_attr("axis", 1))
            return _respelled(op, editor, op.input(0), op.input(1), axis, axis=None)
        case "onnx.GridSampleV16":
            mode = op.string_attr("mode", "linear").removeprefix("bi")
            return _respelled(op, editor, *op.inputs, mode=mode)
        case "onnx.ResizeV10":
            return None
        case "onnx.ResizeV11" if op.input(3):  # empty scales stood for none
            return _respelled(op, editor, op.input(0), op.input(1), None, op.input(3))
        case _:
            return _respelled(op, editor, *op.inputs)


SPELLING_RULES = (
    *(attribute_as_input, count_outputs, flattening_softmax),
    *(bounds_as_inputs, pads_as_inputs, newer_spelling),
)


# Ops that only a model of an old opset has


@rule(ops.SliceOp, "TopK", ops.BatchNormalizationOp, "Scatter")
def dropped_attribute(op: OnnxOp, editor: Editor) -> Outcome:
    """Slice<starts, ends>(x) -> Slice(x, starts, ends), and likewise for TopK"""
    x, opset = op.input(0), editor.opset
    match op.op_type:
        case "Slice" if opset >= 10 and len(op.operands) == 1:
            lists = map(op.attr, ("starts", "ends", "axes"))
            bounds = [None if ints is None else editor.ints(ints) for ints in lists]
            return _respelled(op, editor, x, *bounds, starts=None, ends=None, axes=None)
        case "TopK" if opset >= 10 and "k" in op.properties:
            return _respelled(op, editor, x, editor.ints([op.int_attr("k")]), k=None)
        case "BatchNormalization" if opset >= 9 and "spatial" in op.properties:
            return _respelled(op, editor, *op.inputs, spatial=None)
        case "Scatter" if opset >= 11:
            return editor.build("ScatterElements", *op.inputs, **op.properties)
        case _:
            return None


@rule(ops.DropoutOp)
def old_dropout(op: ops.DropoutOp, editor: Editor) -> Outcome:
    """Dropout<ratio>(x) -> Dropout(x), and without an unused mask, whose type may have changed"""
    if len(op.results) > 1 and op.results[1].first_use is None:
        return [editor.build("Dropout", *op.inputs, **op.properties), None]
    if editor.opset >= 12 and "ratio" in op.properties:
        return _respelled(op, editor, op.x, ratio=None)  # it can't have been training
    return None


@rule("Upsample", "Resize")
def old_resize(op: OnnxOp, editor: Editor) -> Outcome:
    """Upsample(x, scales), ResizeV10(x, scales) -> Resize(x, scales = scales)"""
    is_upsample = op.op_type == "Upsample"
    if editor.opset < (10 if is_upsample else 11) and not _is_outdated(op, editor):
        return None
    if not is_upsample and op.name != "onnx.ResizeV10":
        return None
    scales = op.input(1) or editor.constant(np.array(op.attr("scales"), np.float32))
    if editor.opset < 11:
        name = "Upsample" if editor.opset < 10 else "Resize"
        return editor.build(name, op.input(0), scales, mode=op.attr("mode"))
    region = editor.constant(np.zeros(0, np.float32)) if editor.opset < 13 else None
    return editor.build(
        *("Resize", op.input(0), region, scales),
        mode=op.attr("mode"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


@rule("MeanVarianceNormalization")
def normalized_axes(op: OnnxOp, editor: Editor) -> Outcome:
    """MeanVarianceNormalization<across_channels>(x) -> MeanVarianceNormalization<axes>(x)

    Even the default is stated, since ONNX's checker fails without it from opset 13 on.
    """
    if editor.opset < 9 or "axes" in op.properties:
        return None
    x, axes = op.operands[0], [0, 1, 2, 3] if op.attr("across_channels") else [0, 2, 3]
    if op.attr("normalize_variance", 1):
        return editor.build(op.op_type, x, axes=axes)
    return editor.build("Sub", x, editor.with_ints("ReduceMean", x, "axes", axes))


@rule(ops.LayerNormalizationOp)
def norm_of_one_type(op: ops.LayerNormalizationOp, editor: Editor) -> Outcome:
    """LayerNormalization(x, gain) -> the same in float32, if just one of the two is float16

    That is how onnxruntime runs its own op of that name, whose result has the type of the gain.
    """
    element = editor.facts.element
    if editor.opset < 17 or {element(op.x), element(op.gain)} != {FLOAT, FLOAT16}:
        return None
    inputs = [
        editor.build("Cast", value, to=FLOAT) if value and element(value) is not FLOAT else value
        for value in op.inputs
    ]
    y, *statistics = editor.build_op(type(op), inputs, op.properties, len(op.results)).results
    return [editor.build("Cast", y, to=FLOAT16) if element(op.gain) is FLOAT16 else y, *statistics]


RAISING_RULES = (
    *SPELLING_RULES,
    *(dropped_attribute, old_dropout, old_resize, normalized_axes, norm_of_one_type),
)
