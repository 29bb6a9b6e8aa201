"""What each opset of the standard brought and changed. No other file has a table by opset."""

from collections.abc import Collection
from typing import NamedTuple

KNOWN_OPSETS = range(7, 30)

FIRST_OPSETS = {
    op_type: opset
    for opset, op_types in {
        7: "Acos Asin Atan Cos Multinomial Sin Tan",
        8: "Expand Scan",
        9: """Acosh Asinh Atanh Compress ConstantOfShape Cosh Erf EyeLike IsNaN MaxUnpool
            MeanVarianceNormalization NonZero OneHot Scatter Shrink Sign Sinh TfIdfVectorizer
            Where""",
        10: """ConvInteger DequantizeLinear IsInf MatMulInteger Mod NonMaxSuppression QLinearConv
            QLinearMatMul QuantizeLinear Resize ReverseSequence RoiAlign StringNormalizer
            ThresholdedRelu""",
        11: """BitShift ConcatFromSequence CumSum Det DynamicQuantizeLinear GatherElements GatherND
            Range Round ScatterElements ScatterND SequenceAt SequenceConstruct SequenceEmpty
            SequenceErase SequenceInsert SequenceLength SplitToSequence Unique""",
        12: """Celu Einsum GreaterOrEqual LessOrEqual NegativeLogLikelihoodLoss
            SoftmaxCrossEntropyLoss""",
        14: "HardSwish Trilu",
        15: "Bernoulli CastLike Optional OptionalGetElement OptionalHasElement",
        16: "GridSample",
        17: """BlackmanWindow DFT HammingWindow HannWindow LayerNormalization MelWeightMatrix STFT
            SequenceMap""",
        18: """BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im GroupNormalization
            Mish""",
        19: "DeformConv",
        20: "AffineGrid Gelu ImageDecoder RegexFullMatch StringConcat StringSplit",
        23: "Attention RMSNormalization RotaryEmbedding",
        24: "Swish TensorScatter",
        26: "BitCast CumProd",
        27: "CausalConvWithState LinearAttention",
        28: "SwiGLU",
        29: "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack",
    }.items()
    for op_type in op_types.split()
}
"""Of each standard op that opset 1 lacks."""


_LATE_ATTRIBUTES = {"Reshape": {"allowzero": 14}, "Shape": {"start": 15, "end": 15}}


def first_opset_of(op_type: str, attributes: Collection[str] = ()) -> int:
    late = _LATE_ATTRIBUTES.get(op_type, {})
    return max(
        (late[key] for key in late if key in attributes), default=FIRST_OPSETS.get(op_type, 1)
    )


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
LISTS_AS_INPUTS = {
    "Slice": 10,
    **dict.fromkeys(("ReduceSum", "Split", "Squeeze", "Unsqueeze"), 13),
    **{f"Reduce{kind}": 18 for kind in _REDUCTIONS},
}
"""From which opset an op's axes, sizes or bounds are inputs, and no longer attributes."""

SPELLED_VERSIONS = {
    "Clip": (6, 11, 12, 13),
    "DFT": (17, 20),
    "GridSample": (16, 20),
    "GroupNormalization": (18, 21),
    "Pad": (2, 11, 13, 18, 19),
    "ReduceMax": (13, 18, 20),
    "ReduceMin": (13, 18, 20),
    "ReduceSum": (11, 13),
    "Resize": (10, 11, 13, 18, 19),
    "Softmax": (11, 13),
    "Split": (11, 13, 18),
    "Squeeze": (11, 13),
    "Unsqueeze": (11, 13),
    "Upsample": (7, 9),
} | {
    f"Reduce{kind}": (13, 18)
    for kind in ("L1", "L2", "LogSum", "LogSumExp", "Mean", "Prod", "SumSquare")
}
"""The versions that onnx-mlir spells with a suffix, then the first that it spells without."""

CHANGES = {
    opset: frozenset(op_types.split())
    for opset, op_types in {
        9: "BatchNormalization MeanVarianceNormalization Scan Upsample",
        10: "Dropout Slice TopK Upsample",
        11: "Clip Pad Resize Scatter",
        12: "Clip Dropout",
        13: """Erf Hardmax LogSoftmax MeanVarianceNormalization ReduceSum Resize Softmax Split
            Squeeze Unsqueeze""",
        14: "BatchNormalization",
        16: "RoiAlign",
        17: "LayerNormalization",
        18: """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
            ReduceProd ReduceSumSquare Split""",
        19: "AveragePool",
        20: "DFT GridSample",
        21: "DequantizeLinear GroupNormalization",
        22: "AveragePool LpPool MaxPool",
        24: "Cast CastLike",
        28: "ReduceLogSum ReduceLogSumExp",
    }.items()
}
"""The ops whose nodes may have to be respelled or refused on their way into each opset."""

EXPERIMENTAL = (
    *("Affine", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill", "ImageScaler"),
    *("ParametricSoftplus", "Scale", "ScaledTanh"),
)
"""They never became standard, and onnxruntime has them below opset 10."""


# The first opset of each IR version, from 4 on. Version 3 would need initializers to be inputs.
_IR_VERSIONS = {4: 1, 5: 10, 6: 11, 7: 12, 8: 15, 9: 19, 10: 21, 11: 23, 12: 24, 13: 25, 14: 28}


def least_ir_version(opset: int) -> int:
    return max((version for version, first in _IR_VERSIONS.items() if first <= opset), default=4)


class Obstacle(NamedTuple):
    """A reason to keep a node out of some opsets."""

    opsets: range
    reason: str
    is_refused: bool = True
    """Whether it stops even a user who asks for such an opset, and not only `-O`."""


def since(opset: int) -> range:
    return range(opset, KNOWN_OPSETS.stop)
