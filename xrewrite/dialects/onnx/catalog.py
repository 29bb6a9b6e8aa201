"""Every op name of the dialect: the typed ops, the rest of the standard, and old spellings."""

from itertools import pairwise
from typing import Any

from xdsl.ir import OpTraits

from xrewrite.dialects.onnx import families, ops, structure
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.families import (
    Binary,
    ChannelNormalization,
    Comparison,
    GlobalPooling,
    Logical,
    Pooling,
    Predicate,
    Random,
    Reduction,
    Rowwise,
    Tensorial,
    Unary,
    Variadic,
)
from xrewrite.dialects.onnx.history import SPELLED_VERSIONS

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
_NEVER: dict[str, Any] = {"rounding": "never"}
_WHOLE: dict[str, Any] = {"rounding": "exact if whole"}

_define(
    """Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh Elu Exp Expm1 Gelu HardSigmoid
    HardSwish Log Log1p Mish Selu Shrink Sin Sinh Softplus Softsign Swish Tan ThresholdedRelu""",
    Unary,
)
_define("Ceil Floor Round Sign", Unary, idempotent=True, **_NEVER)
_define("Abs", Unary, idempotent=True, **_POSITIVE, **_NEVER)
_define("LeakyRelu", Unary, **_POSITIVE)
_define("IsInf", Unary, Predicate)
_define("BitShift", Binary)
_define("Mod", Binary, rounding="correct")
_define("BitwiseAnd BitwiseOr BitwiseXor", Binary, commutative=True)
_define("Xor", Binary, Logical, commutative=True, neutral=0)
_define("PRelu", Binary, broadcasts_first=False, **_POSITIVE)
_define("Greater GreaterOrEqual Less LessOrEqual", Comparison)
_define("Equal", Comparison, commutative=True)
_define("Mean", Variadic)
_define("Sum", Variadic, **_WHOLE)
_define("Max Min", Variadic, positive_only=True, **_NEVER)
_define("ReduceSum", Reduction, keeps_a_single_element=True, **_LINEAR, **_WHOLE)
_define("ReduceProd", Reduction, keeps_a_single_element=True, **_WHOLE)
_define("ReduceMax ReduceMin", Reduction, keeps_a_single_element=True, **_POSITIVE, **_NEVER)
_define("ReduceL1", Reduction, **_POSITIVE)
_define("ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", Reduction)
_define("CumSum", Tensorial, **_WHOLE)
_define("Hardmax LogSoftmax", Rowwise)
_define("LpPool", Pooling, terms=())
_define("GlobalAveragePool", GlobalPooling)
_define("GlobalMaxPool", GlobalPooling, positive_only=True)
_define("GlobalLpPool", GlobalPooling, terms=())
_define("InstanceNormalization GroupNormalization", ChannelNormalization)
_define("DepthToSpace GatherElements GatherND SpaceToDepth Trilu", families.Movement)
_define(
    """CenterCropPad Col2Im Compress CumProd DFT DeformConv Det Einsum GridSample LRN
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


_OLD_SPELLINGS = {
    op_type: [
        _respell(op_type, f"{op_type}V{since}", range(since if since > versions[0] else 1, until))
        for since, until in pairwise(versions)
    ]
    for op_type, versions in SPELLED_VERSIONS.items()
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
