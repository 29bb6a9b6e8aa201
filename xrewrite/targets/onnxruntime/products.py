"""Products as convolutions, which onnxruntime runs faster where there are few rows.

With few rows the time goes into reading the weight, and its kernel for 1x1 convolutions gets more
of the memory's bandwidth than its matrix kernel does. It also adds the bias in passing.
"""

from collections.abc import Callable
from itertools import islice

from xdsl.ir import SSAValue

from xrewrite.analysis.idioms import other_operand
from xrewrite.analysis.uses import readers
from xrewrite.costmodel.runtime_fusion import TO_PIXELS, TO_PLANES
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.elements import FLOAT
from xrewrite.dialects.onnx.history import first_opset_of
from xrewrite.dialects.onnx.tensors import Computed
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule
from xrewrite.rewrites.engine.trials import Trial, is_shared, once, waive
from xrewrite.rewrites.kernel_select.layouts import cheaply_transposed, is_image
from xrewrite.rewrites.reshaping import is_never_empty, sizes

_MAX_STEPS = 6


def _pixels(x: SSAValue, width: int, editor: Editor) -> SSAValue:
    """Each row of `x` as a pixel: [images, height, width, channels]."""
    shape, source = editor.facts.known.shape(x), x
    while view := producer(source, families.Reshaping):
        own = editor.facts.shape(source := view.x) or ()
        if (
            len(own) == 4
            and own[-1] == width
            and is_never_empty(own[1:])
            and is_image(source, editor)
        ):
            return source
    if is_never_empty(shape):
        return editor.build("Reshape", source, editor.ints([1, 1, -1, width]))

    def build() -> SSAValue:
        # A Conv takes an empty batch, but no empty image.
        count = editor.build("ReduceProd", sizes(shape[:-1], [*editor.inputs, x], editor))
        count = editor.build("Max", count, editor.ints([1]))
        return editor.build("Concat", editor.ints([-1, 1]), count, editor.ints([width]), axis=0)

    return editor.build("Reshape", source, _shared(("pixels", shape), editor, build))


def _planes(x: SSAValue, width: int, editor: Editor) -> SSAValue:
    def build() -> SSAValue:
        return cheaply_transposed(_pixels(x, width, editor), TO_PLANES, editor)

    products = (use for use in x.uses if isinstance(use.operation, ops.MatMulOp | ops.GemmOp))
    has_siblings = is_shared(x, "planes", editor) or len(list(islice(products, 2))) > 1
    return once(x, "planes", editor, build) if has_siblings else build()


def _leads_to_a_product(value: SSAValue) -> bool:
    """By way of an activation or a gate, which can stay in the layout of the Conv."""
    for _ in range(_MAX_STEPS):
        user = next((use.operation for use in readers(value)), None)
        if not isinstance(user, families.Unary | ops.MulOp | families.Reshaping):
            return isinstance(user, ops.MatMulOp | ops.GemmOp) and user.x is value
        value = user.output
    return False


def _shared(key: object, editor: Editor, build: Callable[[], SSAValue]) -> SSAValue:
    return once(editor.inputs[0], key, editor, build)


def _with_bias(op: ops.MatMulOp | ops.GemmOp, editor: Editor) -> tuple[OnnxOp, SSAValue | None]:
    """The last op of `x @ w + b`, and b."""
    if isinstance(op, ops.MatMulOp) and (total := editor.exclusive_reader(op.output, ops.AddOp)):
        tensor = editor.facts.tensor(bias := other_operand(total, op.output))
        if tensor and tensor.shape == editor.facts.known.shape(op.output)[-1:]:
            return total, bias
    return op, op.input(2)


@rule(ops.MatMulOp, ops.GemmOp, rounds=True)
def product_as_conv(op: ops.MatMulOp | ops.GemmOp, editor: Editor) -> Outcome:
    """x @ w + b -> Transpose(Conv(Transpose(x), w, b)), with each row as a pixel"""
    block = editor.target.behavior.channel_block
    if not block or not editor.may_reach(first_opset_of("Reshape", ["allowzero"])):
        return None
    facts, weight = editor.facts, editor.exclusive_tensor(op.y)
    if not weight or weight.element is not FLOAT or len(weight.shape) != 2 or not weight.size:
        return None
    if op.attr("alpha", 1) != 1 or op.attr("beta", 1) != 1 or op.attr("transA"):
        return None
    shape, (last, bias) = facts.known.shape(op.output), _with_bias(op, editor)
    biases = facts.tensor(bias)
    if len(shape) < 2 or (bias and (not biases or biases.shape != shape[-1:])):
        return None
    if any(size % block for size in weight.shape):
        return Declined(f"its channels don't fill blocks of {block}")
    if not op.attr("transB"):
        source = weight
        weight = Computed(FLOAT, source.shape[::-1], lambda: source.array().T, source.depth)
    with Trial(editor) as trial:
        planes = _planes(op.x, weight.shape[1], editor)
        kernel = editor.constant(weight.reshaped((*weight.shape, 1, 1)))
        pixels = editor.build(
            "Transpose",
            editor.build("Conv", planes, kernel, biases and editor.constant(biases)),
            perm=TO_PIXELS,
        )
        target = _shared(shape, editor, lambda: sizes(shape, [*editor.inputs, op.x], editor))
        result = editor.build("Reshape", pixels, target, allowzero=1)
        if _leads_to_a_product(last.output):
            waive([pixels.owner, result.owner], editor)
        return trial.conclude([(last, [result])], is_final=True)
