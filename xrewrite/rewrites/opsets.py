"""`--raise-opset`: the same model, in the spellings of a newer opset."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import PassFailedException

from xrewrite.analysis.opsets import why_not_raise
from xrewrite.dialects.onnx import families, graphs, ops
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import KNOWN_OPSETS, OPSETS, OnnxOp, opset_of, opsets_of
from xrewrite.dialects.onnx.catalog import op_class
from xrewrite.dialects.onnx.elements import FLOAT
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.rules import Outcome, RuleSet, editor_for, rule
from xrewrite.rewrites.settings import Journal, Settings, settings_of


def _is_outdated(op: OnnxOp, editor: Editor) -> bool:
    return op.spelled_opsets is not None and editor.opset not in op.spelled_opsets


def _respelled(op: OnnxOp, editor: Editor, *inputs: SSAValue | None, **changes: object) -> Outcome:
    cls = op_class(op.op_type, editor.opset)
    return list(editor.build_op(cls, inputs, op.properties | changes, len(op.results)).results)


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
    return _along_last_axis(op, editor) if _is_outdated(op, editor) else None


def _along_last_axis(op: families.Rowwise, editor: Editor) -> SSAValue:
    """What every opset reads in the same way."""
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


@rule(ops.SliceOp, "TopK", ops.DropoutOp, ops.BatchNormalizationOp, "Scatter")
def dropped_attribute(op: OnnxOp, editor: Editor) -> Outcome:
    """Slice<starts, ends>(x) -> Slice(x, starts, ends), and likewise for TopK and Dropout"""
    x, opset = op.input(0), editor.opset
    match op.op_type:
        case "Slice" if opset >= 10 and len(op.operands) == 1:
            bounds = [
                ints and editor.ints(ints) for ints in map(op.attr, ("starts", "ends", "axes"))
            ]
            return _respelled(op, editor, x, *bounds, starts=None, ends=None, axes=None)
        case "TopK" if opset >= 10 and "k" in op.properties:
            return _respelled(op, editor, x, editor.ints([op.attr("k")]), k=None)
        case "Dropout" if opset >= 12 and "ratio" in op.properties:
            return _respelled(op, editor, x, ratio=None)  # it can't have been training
        case "BatchNormalization" if opset >= 9 and "spatial" in op.properties:
            return _respelled(op, editor, *op.inputs, spatial=None)
        case "Scatter" if opset >= 11:
            return editor.build("ScatterElements", *op.inputs, **op.properties)
        case _:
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


SPELLING_RULES = (attribute_as_input, count_outputs, flattening_softmax, newer_spelling)


def _pin_defaults(module: ModuleOp, opset: int, editor: Editor) -> None:
    """Some ops have one spelling for two meanings, so theirs must be said while it is known."""
    for op in list(module.walk()):
        if isinstance(op, families.Rowwise) and op.spelled_opsets is None:
            if opset_of(op) < 13 <= opset:
                editor.at(op)
                editor.replace(op, [_along_last_axis(op, editor)])
        elif isinstance(op, OnnxOp) and op.op_type == "RoiAlign" and opset_of(op) < 16 <= opset:
            op.properties["coordinate_transformation_mode"] = from_python("output_half_pixel")


@dataclass(frozen=True)
class RaiseOpsetPass(ModulePass):
    """Raise the opset of the standard ops. It fails where one of them would change its meaning."""

    name = "raise-opset"

    to: int

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        raise_opset(op, self.to, settings_of(ctx))


def raise_opset(module: ModuleOp, opset: int, settings: Settings) -> None:
    if opset not in range(current := opset_of(module), KNOWN_OPSETS.stop):
        raise PassFailedException(
            f"the model has opset {current}, and can go up to {KNOWN_OPSETS[-1]} but not to {opset}"
        )
    # Each op is respelled, whatever the user would rather keep or skip.
    journal = settings.journal
    settings = dataclasses.replace(settings, skip=frozenset(), keep=frozenset(), journal=Journal())
    editor = editor_for(module, settings)
    if reason := why_not_raise(module, opset, editor.facts):
        raise PassFailedException(reason)
    _pin_defaults(module, opset, editor)
    version = max(graphs.ir_version(module), graphs.least_ir_version(opset))
    for scope in (module, *(f for f in graphs.functions(module) if OPSETS in f.attributes)):
        versions = opsets_of(scope) or {"": opset}
        versions |= {domain: opset for domain in ("", "ai.onnx") if domain in versions}
        scope.attributes[OPSETS] = DictionaryAttr({k: from_python(v) for k, v in versions.items()})
    module.attributes[graphs.IR_VERSION] = from_python(version)
    RuleSet([*SPELLING_RULES, dropped_attribute, old_resize]).run(module, settings)
    if opset != current:
        journal.applied(RaiseOpsetPass.name, None, f"from {current} to {opset}")
