"""Every op name of the dialect: the typed ops, the rest of the standard, and old spellings."""

from itertools import pairwise
from typing import Any

from xdsl.ir import OpTraits

from xrewrite.dialects.onnx import families, ops, structure
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.families import (
    Binary,
    ChannelNormalization,
    GlobalPooling,
    Pooling,
    Predicate,
    Random,
    Reduction,
    Rowwise,
    Tensorial,
    Unary,
    Variadic,
)

BY_OP_TYPE: dict[str, type[OnnxOp]] = {
    cls.op_type: cls
    for module in (ops, structure)
    for cls in vars(module).values()
    if isinstance(cls, type) and issubclass(cls, OnnxOp) and "op_type" in vars(cls)
}


def _define(op_types: str, *bases: type[OnnxOp], **members: Any) -> None:
    for op_type in op_types.split():
        BY_OP_TYPE[op_type] = type(f"{op_type}Op", bases, dict(members))


_LINEAR: dict[str, Any] = {"terms": ((0,),)}
_POSITIVE: dict[str, Any] = _LINEAR | {"positive_only": True}

_define(
    """Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Exp Expm1 Floor Gelu
    HardSigmoid HardSwish Log Log1p Mish Round Selu Shrink Sign Sin Sinh Softplus Softsign Swish
    Tan ThresholdedRelu""",
    Unary,
)
_define("Abs LeakyRelu", Unary, **_POSITIVE)
_define("IsInf", Unary, Predicate)
_define("BitShift Mod", Binary)
_define("BitwiseAnd BitwiseOr BitwiseXor Xor", Binary, commutative=True)
_define("PRelu", Binary, **_POSITIVE)
_define("Greater GreaterOrEqual Less LessOrEqual", Binary, Predicate)
_define("Equal", Binary, Predicate, commutative=True)
_define("Mean Sum", Variadic)
_define("Max Min", Variadic, positive_only=True)
_define("ReduceSum", Reduction, **_LINEAR)
_define("ReduceL1 ReduceMax ReduceMin", Reduction, **_POSITIVE)
_define("ReduceL2 ReduceLogSum ReduceLogSumExp ReduceProd ReduceSumSquare", Reduction)
_define("Hardmax LogSoftmax", Rowwise)
_define("LpPool", Pooling, terms=())
_define("GlobalAveragePool", GlobalPooling)
_define("GlobalMaxPool", GlobalPooling, positive_only=True)
_define("GlobalLpPool", GlobalPooling, terms=())
_define("InstanceNormalization GroupNormalization", ChannelNormalization)
_define("DepthToSpace GatherElements GatherND SpaceToDepth Trilu", families.Movement)
_define(
    """CenterCropPad Col2Im Compress CumProd CumSum DFT DeformConv Det Einsum GridSample LRN
    LogCumSumExp LpNormalization MaxRoiPool MaxUnpool MeanVarianceNormalization Resize
    ReverseSequence RoiAlign RotaryEmbedding STFT Scatter ScatterElements ScatterND TensorScatter
    Upsample""",
    Tensorial,
)
_define(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", Random
)
_define(
    """AffineGrid ArgMax ArgMin Attention BitCast BlackmanWindow CausalConvWithState
    ConcatFromSequence ConvInteger DequantizePacked DynamicQuantizeLinear EyeLike GRU GeGLU
    GroupedMatMul HammingWindow HannWindow ImageDecoder LSTM LinearAttention MatMulInteger
    MelWeightMatrix NegativeLogLikelihoodLoss NonMaxSuppression NonZero OneHot Optional
    OptionalGetElement OptionalHasElement Pack QLinearConv QLinearMatMul RNN RegexFullMatch
    SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit SwiGLU
    TfIdfVectorizer TopK Unique Unpack""",
    OnnxOp,
)
_define(
    """ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer
    Imputer LabelEncoder LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier
    SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap""",
    OnnxOp,
    domain="ai.onnx.ml",
)
_define("Adagrad Adam Gradient Momentum", OnnxOp, domain="ai.onnx.preview.training")

ONNX_MLIR = "onnx-mlir"
"""The domain of ops that ONNX doesn't have."""

_define(
    """ConcatShapeTranspose DimGroup Fused Im2Col LayoutTransform PrintSignature
    RMSLayerNormalization ShapeTransform UpsampleAndPad""",
    OnnxOp,
    domain=ONNX_MLIR,
    traits=OpTraits(tuple),
)
for _op_type in ("Custom", "Dim", "EntryPoint", "NoValue", "Return", "Yield"):
    BY_OP_TYPE[_op_type].domain = ONNX_MLIR


def _respell(op_type: str, name: str, opsets: range | None = None) -> type[OnnxOp]:
    members = {"op_type": op_type, "name": f"onnx.{name}", "spelled_opsets": opsets}
    return type(name, (BY_OP_TYPE[op_type],), members)


# The versions that onnx-mlir spells with a suffix, then the first that it spells without.
_VERSIONS = {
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
_OLD_SPELLINGS = {
    op_type: [
        _respell(op_type, f"{op_type}V{since}", range(since if since > versions[0] else 1, until))
        for since, until in pairwise(versions)
    ]
    for op_type, versions in _VERSIONS.items()
}

ALL_OPS = [
    *BY_OP_TYPE.values(),
    *(cls for spellings in _OLD_SPELLINGS.values() for cls in spellings),
    _respell("MaxPool", "MaxPoolSingleOut"),
    _respell("BatchNormalization", "BatchNormalizationInferenceMode"),
]

FLATTENING_SPELLINGS = {
    op_type: _respell(op_type, f"{op_type}V11", range(1, 13))
    for op_type in ("Hardmax", "LogSoftmax")
}
"""As `SoftmaxV11`. onnx-mlir lacks them, so they exist only while an opset is being raised."""


def op_class(op_type: str, opset: int) -> type[OnnxOp]:
    """The class of an op, under the name that onnx-mlir gives it in that opset."""
    for cls in _OLD_SPELLINGS.get(op_type, ()):
        if opset in (cls.spelled_opsets or ()):
            return cls
    return BY_OP_TYPE[op_type]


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


def first_opset(op: OnnxOp) -> int:
    """The least opset that has `op`, with its attributes. It is 0 for an op of another domain."""
    if op.domain:
        return 0
    if isinstance(op, ops.ReshapeOp) and "allowzero" in op.properties:
        return 14
    if isinstance(op, ops.ShapeOp) and ("start" in op.properties or "end" in op.properties):
        return 15
    return FIRST_OPSETS.get(op.op_type, 1)
