"""OpenVINO, on the CPU and in float32."""

from pathlib import Path

from xrewrite.costmodel.behavior import Behavior
from xrewrite.costmodel.work import Kind
from xrewrite.dialects.onnx.elements import Element
from xrewrite.rewrites.engine.target import Runner, SessionOptions, Target

_POINTWISE = (
    "Add",
    "Clip",
    "Elu",
    "Gelu",
    "HardSwish",
    "LeakyRelu",
    "Mul",
    "Relu",
    "Sigmoid",
    "Tanh",
)


class OpenVino(Target):
    name = "openvino"
    default_hardware = "cpu-openvino"
    behavior = Behavior(
        simplifies=True,
        idioms=("GELU", "tanh GELU", "SiLU", "LayerNorm", "RMSNorm"),
        epilogues={
            "Conv": (*_POINTWISE, "BatchNormalization"),
            **dict.fromkeys(("ConvTranspose", "Gemm", "MatMul"), _POINTWISE),
        },
        channel_block=16,
        parallel_shares={
            **dict.fromkeys((Kind.POINTWISE, Kind.COPY, Kind.CONCAT, Kind.GATHER), 0.35),
            **dict.fromkeys((Kind.NORM, Kind.POOLING, Kind.SOFTMAX, Kind.TRANSPOSE), 0.65),
        },
    )

    def has_kernel(self, key: str, opset: int, element: Element | None = None) -> bool:
        """It refuses a RotaryEmbedding unless it can infer the width of its tables."""
        return super().has_kernel(key, opset, element) and key != "RotaryEmbedding"

    def installed(self) -> tuple[str, str]:
        from xrewrite.targets.openvino.running import library

        return self.name, library().__version__.partition("-")[0]

    def load(self, path: Path, options: SessionOptions) -> Runner:
        from xrewrite.targets.openvino.running import OpenVinoRunner

        return OpenVinoRunner(path, options)
