"""Which ops and types have kernels, by provider and release.

The CPU's are from the registry of each release. CUDA's are from `docs/OperatorKernels.md` of 1.17
to 1.24, so a later release is taken to have no more than 1.24.
"""

from xrewrite.dialects.onnx.elements import Element
from xrewrite.rewrites.engine.target import Version

MULTI_HEAD_ATTENTION = "com.microsoft.MultiHeadAttention"
GROUP_QUERY_ATTENTION = "com.microsoft.GroupQueryAttention"

_NEVER = (99, 0)


def _gaps(table: dict[tuple[int, Version], str]) -> dict[str, tuple[int, Version]]:
    """By op: from which opset on it lacks a kernel, and the release that ended that."""
    return {key: gap for gap, keys in table.items() for key in keys.split()}


def _microsoft(names: str) -> str:
    return " ".join(f"com.microsoft.{name}" for name in names.split())


NEEDED_TO_LOAD = _gaps(
    {
        (0, (1, 18)): GROUP_QUERY_ATTENTION,
        (0, (1, 19)): _microsoft("SparseAttention"),
        (0, (1, 20)): _microsoft(
            "DecoderMaskedMultiHeadAttention DynamicTimeWarping GatherBlockQuantized UnfoldTensor"
        ),
        (21, (1, 20)): "QLinearMatMul",
        (0, (1, 23)): _microsoft("MoE QMoE"),
        (0, (1, 25)): "DeformConv TensorScatter",
        (22, (1, 25)): "LpNormalization",
    }
)

USABLE_FROM = {MULTI_HEAD_ATTENTION: (1, 21), GROUP_QUERY_ATTENTION: (1, 21)}
"""The ops of its own that rules make.

Up to 1.19 one mask can't serve all heads, and 1.20 gives zeros for a row of very low scores.
"""

_CPU_GAPS = NEEDED_TO_LOAD | _gaps(
    {
        (0, (1, 18)): "Gelu",
        (0, _NEVER): "Swish",
        (22, _NEVER): """Bernoulli GlobalLpPool MaxRoiPool Multinomial RandomNormal RandomNormalLike
            RandomUniform RandomUniformLike RoiAlign""",
    }
)
_CPU_TYPES = {"Tile": ("bool", "float32", "float64", "int32", "int64", "uint8")}

_CUDA_GAPS = _gaps(
    {
        (0, (1, 18)): "Gelu IsInf IsNaN",
        (0, (1, 24)): "Attention HardSwish",
        (0, _NEVER): """Acos Acosh AffineGrid Asin Asinh Atan Atanh Bernoulli BitShift BitwiseAnd
            BitwiseNot BitwiseOr BitwiseXor CastLike Celu CenterCropPad Col2Im Cosh DFT DeformConv
            Det GlobalLpPool GroupNormalization Hardmax LpNormalization LpPool Mean
            MeanVarianceNormalization Mish Sinh Swish Tan""",
        (12, (1, 21)): "ArgMax ArgMin",
        (16, (1, 18)): "ScatterElements ScatterND",
        (16, _NEVER): "GridSample RoiAlign",
        (18, _NEVER): "Pad Resize",
        (19, (1, 24)): "AveragePool",
        (19, _NEVER): "Equal Size",
        (20, _NEVER): "ConstantOfShape ReduceMax ReduceMin",
        (21, (1, 24)): "Cast Reshape Shape Squeeze Transpose Unsqueeze",
        (21, _NEVER): "DequantizeLinear Flatten Identity If Loop QuantizeLinear Scan",
        (22, (1, 24)): "Conv HardSigmoid",
        (22, _NEVER): """ConvTranspose Cos Dropout Elu EyeLike GRU GlobalAveragePool GlobalMaxPool
            InstanceNormalization LSTM MaxPool RNN RandomNormal RandomNormalLike RandomUniform
            RandomUniformLike Round Selu Sin Softplus Softsign ThresholdedRelu""",
    }
)
_CUDA_TYPES = {
    "ReduceProd": ("float16", "float32", "float64", "int32"),
    "Tile": ("float16", "float32", "float64", "int32", "int64"),
    GROUP_QUERY_ATTENTION: ("float16", "bfloat16"),
}
_LAST_LISTED_CUDA_OPSET = 23


def on_cpu(key: str, opset: int, element: Element | None, version: Version) -> bool:
    return _is_listed(key, opset, version, _CPU_GAPS) and _takes(key, element, _CPU_TYPES)


def on_cuda(key: str, opset: int, element: Element | None, version: Version) -> bool:
    opset = min(opset, _LAST_LISTED_CUDA_OPSET)
    return _is_listed(key, opset, version, _CUDA_GAPS) and _takes(key, element, _CUDA_TYPES)


def _is_listed(
    key: str, opset: int, version: Version, gaps: dict[str, tuple[int, Version]]
) -> bool:
    if "." in key:
        return version >= USABLE_FROM.get(key, _NEVER)
    return key not in gaps or opset < gaps[key][0] or version >= gaps[key][1]


def _takes(key: str, element: Element | None, types: dict[str, tuple[str, ...]]) -> bool:
    return element is None or key not in types or element.name in types[key]
