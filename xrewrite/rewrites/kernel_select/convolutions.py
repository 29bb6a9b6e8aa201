"""Convolutions in the form that runtimes have direct kernels for: forward, and in 2-D."""

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.costmodel.comparing import Kernels
from xrewrite.costmodel.counting.moving import reordering
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.elements import FLOAT, Array
from xrewrite.dialects.onnx.tensors import Computed, Tensor
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule
from xrewrite.rewrites.engine.trials import Trial, likeness, unless_rejected
from xrewrite.rewrites.reshaping import reshaped
from xrewrite.rewrites.simplify.layout import shaped
from xrewrite.rewrites.simplify.shape_values import END


def _own_kernel(op: families.Convolution, editor: Editor) -> Tensor | None:
    """The weight of a float32 convolution in one dimension, if nothing else reads it."""
    weight = editor.exclusive_tensor(op.weight)
    return weight if weight and weight.element is FLOAT and len(weight.shape) == 3 else None


def _image_conv(
    x: SSAValue, weight: Tensor, bias: SSAValue | None, editor: Editor, **attributes: object
) -> tuple[SSAValue, Kernels]:
    """A Conv of `x` as an image that is one pixel high, and the runtime's changes of layout."""
    batch, channels, length = editor.facts.known.shape(x)
    image = shaped(x, (batch, channels, 1, length), editor)
    kernel = editor.constant(weight.reshaped((*weight.shape[:2], 1, weight.shape[2])))
    result = editor.build("Conv", image, kernel, bias, **attributes)
    return result, [reordering(value, editor.facts.known) for value in (image, result)]


@rule(ops.ConvOp, rounds=True)
def conv_as_2d(op: ops.ConvOp, editor: Editor) -> Outcome:
    """Conv(x, w) in one dimension -> Squeeze(Conv(Unsqueeze(x), w))"""
    if not (weight := _own_kernel(op, editor)) or not (block := editor.state.costs.channel_block):
        return None
    if op.group != 1 or weight.shape[0] % block or weight.shape[1] % block:
        return Declined(f"its channels don't fill blocks of {block}")
    attributes = {
        key: (1, *value)
        for key in ("dilations", "strides", "kernel_shape")
        if (value := op.attr(key))
    }
    if op.pads:
        attributes["pads"] = (0, op.pads[0], 0, op.pads[1])

    def attempt() -> Outcome:
        with Trial(editor) as trial:
            image, implied = _image_conv(
                op.x, weight, op.bias, editor, **op.properties | attributes
            )
            result = editor.with_ints("Squeeze", image, "axes", [2])
            return trial.conclude([(op, [result])], implied)

    return unless_rejected(likeness([*op.inputs, op.output], editor), editor, attempt)


@rule(ops.ConvTransposeOp, rounds=True)
def conv_transpose_as_conv(op: ops.ConvTransposeOp, editor: Editor) -> Outcome:
    """ConvTranspose<stride s>(x, w) -> a Conv with s phases for each channel, interleaved"""
    if not (weight := _own_kernel(op, editor)) or not (block := editor.state.costs.channel_block):
        return None
    (inputs, outputs, window), (stride,) = weight.shape, op.strides or (1,)
    before, after = op.pads or (0, 0)
    if op.group != 1 or op.auto_pad != "NOTSET" or op.output_shape or min(before, after) < 0:
        return None
    if any(op.output_padding or ()) or (op.dilations or (1,)) != (1,):
        return None
    if window % stride or inputs % block or outputs * stride % block:
        return Declined("its window is no multiple of its stride, or its channels fill no blocks")
    if dims.low(editor.facts.known.shape(op.x)[2]) <= 0 and window - stride > before + after:
        return Declined("it may turn an empty input into padding, which a Conv refuses")
    bias, taps = editor.facts.array(op.bias), window // stride
    if op.bias and (bias is None or not editor.growth.spend(bias.nbytes * (stride - 1))):
        return None

    def by_phase() -> Array:
        split = weight.array().reshape(inputs, outputs, taps, stride)[:, :, ::-1]
        return split.transpose(1, 3, 0, 2).reshape(outputs * stride, inputs, taps)

    kernel = Computed(FLOAT, (outputs * stride, inputs, taps), by_phase, weight.depth)
    with Trial(editor) as trial:
        biases = None if bias is None else editor.constant(bias.repeat(stride))
        image, implied = _image_conv(op.x, kernel, biases, editor, pads=[0, taps - 1] * 2)
        batch, *_, length = editor.facts.known.shape(image)
        phases = reshaped(image, (batch, outputs, stride, length), [], editor)
        samples = editor.build("Transpose", phases, perm=[0, 1, 3, 2])
        if dims.low(batch) > 0:
            result = editor.build("Reshape", samples, editor.ints([0, 0, -1]))
        else:
            # Beside constants alone, onnxruntime would make the length -1, which no 0 may meet.
            sizes = editor.build("Gather", editor.build("Shape", image), editor.ints([0, 1, 3]))
            target = editor.build("Mul", sizes, editor.ints([1, 0, stride]))
            result = editor.build("Reshape", samples, target)
        if before or after:
            result = editor.slice(result, [before], [-after or END], [2])
        return trial.conclude([(op, [result])], implied)


RULES = (conv_as_2d, conv_transpose_as_conv)
