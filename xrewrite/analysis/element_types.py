"""The element type of each result of an op."""

from collections.abc import Callable, Sequence
from typing import Any

from xrewrite.dialects.onnx import families
from xrewrite.dialects.onnx.base import OnnxOp, opset_of
from xrewrite.dialects.onnx.elements import BOOL, BY_CODE, FLOAT, INT32, INT64, UINT8, Element
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.undecided import expect

Elements = Sequence[Element | None]

ELEMENT_RULES = OpTable[Callable[[Any, Elements], Elements]]()
"""From the inputs' element types to the results'. The last one given repeats."""


def _rule(keys: str | type, function: Callable[[Any, Elements], Elements]) -> None:
    ELEMENT_RULES.register(*(keys.split() if isinstance(keys, str) else [keys]))(function)


def _at(inputs: Elements, index: int) -> Element | None:
    expect(index < len(inputs))
    return inputs[index]


def _gives(*results: int | Element | None) -> Callable[[Any, Elements], Elements]:
    """A rule for results that each have a fixed type, or that of the input with some index."""
    return lambda op, inputs: [_at(inputs, r) if isinstance(r, int) else r for r in results]


def _same(op: OnnxOp, inputs: Elements) -> Elements:
    return [next(filter(None, inputs[op.same_element]), None) if op.same_element else None]


def _coded(op: OnnxOp, key: str, otherwise: Element | None) -> Element | None:
    return BY_CODE.get(op.int_attr(key, 0), otherwise)


def _quantized(op: OnnxOp, inputs: Elements) -> Element | None:
    return _at(inputs, 2) if op.input(2) else _coded(op, "output_dtype", UINT8)


def _microsoft(names: str) -> str:
    return " ".join(f"com.microsoft.{name}" for name in names.split())


_rule(families.Tensorial, _same)
_rule(families.ShapeQuery, _gives(INT64))
_rule(families.Predicate, _gives(BOOL))
_rule("OptionalHasElement RegexFullMatch", _gives(BOOL))
_rule("ArgMax ArgMin NonMaxSuppression NonZero SequenceLength", _gives(INT64))
_rule("ConvInteger MatMulInteger", _gives(INT32))
_rule("Cast", lambda op, inputs: [op.to])
_rule("BitCast", lambda op, inputs: [_coded(op, "to", None)])
_rule("ConstantOfShape", lambda op, inputs: [op.value.element])
_rule("MaxPool TopK Unique", _gives(0, INT64))
_rule("Dropout", lambda op, inputs: [_at(inputs, 0), BOOL if opset_of(op) >= 10 else None])
_rule("BatchNormalization", _gives(0, 3))
_rule("LayerNormalization", lambda op, inputs: [_at(inputs, 0), _coded(op, "stash_type", FLOAT)])
_rule("OneHot", _gives(2))
_rule("QuantizeLinear", lambda op, inputs: [_quantized(op, inputs)])
_rule("DequantizeLinear", lambda op, inputs: [_coded(op, "output_dtype", _at(inputs, 1))])
_rule(_microsoft("QuantizeLinear"), lambda op, inputs: [_at(inputs, 2) if op.input(2) else None])
_rule(_microsoft("DequantizeLinear"), _gives(1))
_rule("DynamicQuantizeLinear", _gives(UINT8, FLOAT, UINT8))
_rule("QLinearConv QLinearMatMul", _gives(7))
_rule(
    "Bernoulli EyeLike RandomNormalLike RandomUniformLike",
    lambda op, inputs: [_coded(op, "dtype", _at(inputs, 0))],
)
_rule("RandomNormal RandomUniform", lambda op, inputs: [_coded(op, "dtype", FLOAT)])
_rule("Multinomial", lambda op, inputs: [_coded(op, "dtype", INT32)])
_rule(
    "BlackmanWindow HammingWindow HannWindow MelWeightMatrix",
    lambda op, inputs: [_coded(op, "output_datatype", FLOAT)],
)
_rule("xrw.attention", _gives(0))
_rule("Attention", _gives(0, 0, 2, 0))
_rule(
    "AffineGrid GRU LSTM NegativeLogLikelihoodLoss RNN SoftmaxCrossEntropyLoss StringConcat "
    + _microsoft("Attention BiasAdd BiasGelu DynamicQuantizeMatMul FastGelu FusedConv FusedGemm ")
    + " "
    + _microsoft("FusedMatMul Gelu MatMulNBits QuickGelu RotaryEmbedding QLinearAdd QLinearMul"),
    _gives(0),
)
_rule(_microsoft("GroupQueryAttention MultiHeadAttention"), _gives(0, None))
_rule(
    _microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization"),
    _gives(0, FLOAT, FLOAT, 0),
)
_rule("ai.onnx.SimplifiedLayerNormalization", _gives(1, None))
_rule(_microsoft("EmbedLayerNormalization"), _gives(2, INT32, 2))
_rule(_microsoft("GatherBlockQuantized MatMulIntegerToFloat"), _gives(2))
