"""`--idiom-fuse`: norms, activations and rotations that are spelled out, as single ops."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.idioms import Gate, Idiom, Norm, gain_of, idiom_at, other_operand
from xrewrite.analysis.rotary import has_equal_halves, rotary_at
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.elements import BFLOAT16, FLOAT, FLOAT16
from xrewrite.dialects.onnx.tensors import Splat
from xrewrite.rewrites.attention import heads
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.passes import RulePass
from xrewrite.rewrites.engine.rules import Declined, Done, Outcome, RuleSet, rule
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.engine.ties import run_with_ties
from xrewrite.rewrites.engine.trials import Trial, once
from xrewrite.rewrites.reshaping import expanded, reshaped
from xrewrite.rewrites.simplify.layout import shaped

_SINGLE_OPS = {
    "LayerNorm": "LayerNormalization",
    "RMSNorm": "RMSNormalization",
    "GELU": "Gelu",
    "tanh GELU": "Gelu",
    "SiLU": "Swish",
}


def _obstacle(x: SSAValue, output: SSAValue, op_type: str, editor: Editor) -> Declined | None:
    facts = editor.facts
    if reason := editor.why_not_use(op_type, facts.element(x)):
        return Declined(reason)
    if facts.element(x) not in (FLOAT, FLOAT16, BFLOAT16):
        return Declined("the single op computes in float32")
    if facts.known.shape(x) != facts.known.shape(output):
        editor.doubt(facts.known.shape(x), facts.known.shape(output))
        return Declined("an operand may broadcast the result to a larger shape")
    return None


def _needless_raise(idiom: Idiom, editor: Editor) -> Declined | None:
    if editor.has(_SINGLE_OPS[idiom.name]) or idiom.name not in editor.target.behavior.idioms:
        return None
    return Declined("the runtime fuses these ops itself, so a newer opset would gain nothing")


@rule(ops.ErfOp, ops.TanhOp, ops.SigmoidOp, rounds=True)
def fuse_gate(op: OnnxOp, editor: Editor) -> Outcome:
    """x * (1 + Erf(x / sqrt 2)) / 2 -> Gelu(x), and likewise its tanh form and x * Sigmoid(x)"""
    gate = idiom_at(op, editor.facts)
    if not isinstance(gate, Gate):
        return None
    if declined := _obstacle(gate.x, gate.output, _SINGLE_OPS[gate.name], editor):
        return declined
    if declined := _needless_raise(gate, editor):
        return declined
    editor.at(last := gate.ops[-1])
    with Trial(editor) as trial:
        if gate.name == "SiLU":
            fused = editor.build("Swish", gate.x, alpha=None if gate.slope == 1 else gate.slope)
        else:
            fused = editor.build(
                "Gelu", gate.x, approximate=None if gate.name == "GELU" else "tanh"
            )
        return trial.conclude([(last, [fused])])


@rule(ops.ErfOp, ops.TanhOp, rounds=True)
def familiar_gelu(op: OnnxOp, editor: Editor) -> Outcome:
    """x * (0.5 * (1 + Erf(...))) -> (x * 0.5) * (1 + Erf(...)), which runtimes fuse"""
    gate = idiom_at(op, editor.facts)
    if not isinstance(gate, Gate):
        return None
    *_, shift, first, last = gate.ops
    if gate.x in first.operands or not editor.state.costs.is_fused_anywhere(gate):
        return None
    if editor.facts.known.shape(gate.x) != editor.facts.shape(gate.output):
        return None
    editor.at(last)
    halved = editor.build("Mul", gate.x, editor.number(0.5, gate.x))
    editor.replace(last, [editor.build("Mul", halved, shift.output)])
    return Done()


def _parameter(op: ops.Binary, x: SSAValue, shape: dims.Shape, editor: Editor) -> SSAValue | None:
    """The other operand of `op`, if it is a constant with one number for each normalized one."""
    value = other_operand(op, x)
    tensor = editor.facts.tensor(value)
    if tensor is None or editor.facts.shape(op.output) != editor.facts.shape(x):
        return None
    fits = tensor.shape[-len(shape) :] == shape and tensor.size == dims.product(shape)
    return value if fits else None


def _is_fused_anyway(norm: Norm) -> bool:
    """Whether it is spelled in the one way that runtimes turn into their kernel themselves."""
    return isinstance(norm.ops[2], ops.PowOp) and isinstance(norm.ops[-1], ops.DivOp)


@rule(ops.SqrtOp, rounds=True)
def fuse_norm(op: ops.SqrtOp, editor: Editor) -> Outcome:
    """(x - mean) / Sqrt(variance + e) * g + b -> LayerNormalization, or RMSNormalization"""
    facts, norm = editor.facts, idiom_at(op, editor.facts)
    if not isinstance(norm, Norm):
        return None
    if declined := _obstacle(norm.x, norm.output, _SINGLE_OPS[norm.name], editor):
        return declined
    rank = len(shape := facts.known.shape(norm.x))
    if not norm.axes or norm.axes != list(range(norm.axes[0], rank)):
        return Declined("it doesn't normalize the last axes")
    if (sizes := dims.static(shape[norm.axes[0] :])) is None or not math.prod(sizes):
        return Declined("the normalized axes are not static")

    x, last, gain, bias = norm.x, norm.ops[-1], None, None
    if product := gain_of(norm, facts):
        narrowing = editor.exclusive_reader(norm.output, ops.CastOp)
        widening = producer(x, ops.CastOp)
        if (
            narrowing
            and widening
            and facts.element(widening.x) is narrowing.to
            and narrowing.to in (FLOAT16, BFLOAT16)
        ):
            x, last = widening.x, narrowing
        if editor.exclusive_reader(last.output, ops.MulOp) is product:
            gain = _parameter(product, last.output, sizes, editor)
            last = product if gain else last
    if norm.name == "LayerNorm" and (total := editor.exclusive_reader(last.output, ops.AddOp)):
        bias = _parameter(total, last.output, sizes, editor)
        last = total if bias else last

    target = editor.target
    is_fused_anyway = bool(gain and bias and _is_fused_anyway(norm))
    if is_fused_anyway and (declined := _needless_raise(norm, editor)):
        return declined
    if norm.name == "LayerNorm" and target.may_lose_variance and is_fused_anyway and target.version:
        return Declined("the runtime's kernel loses the variance under a large mean")
    if norm.name == "LayerNorm" and target.may_lose_variance and not is_fused_anyway:
        if x is not norm.x:
            return Declined("a kernel may lose the variance, and its input would be rounded")
        x = norm.centered

    editor.at(last)
    element = facts.known.element(x)
    with Trial(editor) as trial:
        gain = gain or editor.constant(Splat(element, sizes, np.ones((), element.dtype).tobytes()))
        fused = editor.build(
            _SINGLE_OPS[norm.name],
            *(x, shaped(gain, sizes, editor), bias and shaped(bias, sizes, editor)),
            axis=-len(sizes),
            epsilon=float(norm.epsilon),
        )
        return trial.conclude([(last, [fused])])


def _half_table(table: SSAValue, axis: int, x: SSAValue, editor: Editor) -> SSAValue:
    """As [batch, length, size / 2]. `axis` is the one of x along which the positions lie."""
    shape, own = editor.facts.known.shape(x), editor.facts.known.shape(table)

    size = cast(int, own[-1])

    def build() -> SSAValue:
        padded = (1,) * (4 - len(own)) + own
        rows = reshaped(table, (padded[0], padded[axis], padded[3]), [], editor)
        half = editor.slice(rows, [0], [size // 2], [2])
        return expanded(half, (shape[0], shape[axis], 1), [*editor.inputs, x], editor)

    return once(table, ("rotary", shape[0], shape[axis]), editor, build)


@rule(ops.AddOp, rounds=True)
def fuse_rotary(op: ops.AddOp, editor: Editor) -> Outcome:
    """x * cos + Concat(-x[..., half :], x[..., : half]) * sin -> RotaryEmbedding"""
    facts = editor.facts
    if (rotary := rotary_at(op, facts)) is None:
        return None
    x, *tables = rotary
    if declined := _obstacle(x, op.output, "RotaryEmbedding", editor):
        return declined
    shape = facts.known.shape(x)
    padded = [(1, 1, 1, 1, *facts.known.shape(table))[-4:] for table in tables]
    axis = next((3 - a for a in (1, 2) if all(own[a] == 1 for own in padded)), None)
    if len(shape) != 4 or axis is None or not isinstance(count := shape[3 - axis], int):
        return Declined("its tables are not one row for each position")
    if not all(
        own[3] == shape[3] != 1 and has_equal_halves(t, facts) for t, own in zip(tables, padded)
    ):
        return Declined("the two halves of a head may turn by different angles")
    with Trial(editor) as trial:
        cos, sin = (_half_table(table, axis, x, editor) for table in tables)
        if axis == 1:
            flat = reshaped(x, (*shape[:2], count * shape[3]), [], editor)
            turned = editor.build("RotaryEmbedding", flat, cos, sin, num_heads=count)
            turned = reshaped(turned, shape, [], editor)
        elif producer(x, ops.TransposeOp):  # then attention may need no Transpose at all
            flat = heads.merge_heads(x, editor)
            turned = editor.build("RotaryEmbedding", flat, cos, sin, num_heads=count)
            turned = heads.split_heads(turned, count, editor)
        else:
            turned = editor.build("RotaryEmbedding", x, cos, sin)
        return trial.conclude([(op, [turned])])


@dataclass(frozen=True)
class IdiomFusePass(RulePass):
    """Turn spelled-out norms, activations and rotary embeddings into the ops that the opset has."""

    name = "idiom-fuse"
    rules = (fuse_gate, familiar_gelu, fuse_norm, fuse_rotary)

    def run(self, state: PassState) -> None:
        run_with_ties(RuleSet(self.rules), state)
