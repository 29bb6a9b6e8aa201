"""onnxruntime, from version 1.17 on, with its CPU or its CUDA provider."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.costmodel.behavior import Behavior
from xrewrite.costmodel.work import Kind
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import Element
from xrewrite.dialects.onnx.history import Obstacle, since
from xrewrite.errors import UsageError
from xrewrite.rewrites.engine.target import Runner, SessionOptions, Target, Version, version_text
from xrewrite.targets.onnxruntime import faults, kernels, releases

if TYPE_CHECKING:
    from xrewrite.rewrites.attention.forms import Form
    from xrewrite.rewrites.engine.rules import Rule

_ON_ANY_DEVICE = Behavior(
    simplifies=True, idioms=("GELU", "tanh GELU", "SiLU", "LayerNorm", "RMSNorm")
)
_ON_THE_CPU = _ON_ANY_DEVICE._replace(
    epilogues={
        "Conv": (
            "Add",
            "BatchNormalization",
            "Clip",
            "HardSigmoid",
            "LeakyRelu",
            "Relu",
            "Sigmoid",
        ),
        "Gemm": ("LeakyRelu", "Relu", "Sigmoid", "Tanh"),
        "MatMulInteger": ("Add", "Cast", "Mul"),
    },
    channel_block=16,
    parallel_shares={Kind.SELECT: 0.0, Kind.COPY: 0.5, Kind.TRANSPOSE: 0.8},
    channels_per_task=64,
)

_OPSET_FOR_ANY_RELEASE = 17
"""The newer ops gain a few percent on most models, which is not worth shutting out old releases.

Up to here the CUDA provider also has a kernel for each op that rules make.
"""
_LAST_USEFUL_OPSET = 23


class OnnxRuntime(Target):
    """Without a version it has the newest kernels, but gets what old releases run too."""

    name = "onnxruntime"
    runs_as_written = True

    def __init__(
        self, version: Version | None = None, *, device: str = "cpu", is_compiled: bool = False
    ) -> None:
        super().__init__(version, device=device, is_compiled=is_compiled)
        if version and version < releases.OLDEST:
            raise UsageError(f"{self} is too old; the oldest is {version_text(releases.OLDEST)}")
        self._release = version or releases.NEWEST
        self.max_opset = releases.max_opset(version) if version else self.max_opset
        wanted = _LAST_USEFUL_OPSET if version and device == "cpu" else _OPSET_FOR_ANY_RELEASE
        self.raises_opset_to = min(wanted, self.max_opset)
        self.may_lose_variance = not version or version < faults.STABLE_VARIANCE
        self.behavior = _ON_THE_CPU if device == "cpu" else _ON_ANY_DEVICE

    def has_kernel(self, key: str, opset: int, element: Element | None = None) -> bool:
        has_kernel = kernels.on_cpu if self.device == "cpu" else kernels.on_cuda
        return has_kernel(key, opset, element, self._release)

    def obstacles(self, op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
        yield from faults.obstacles(op, own, facts)
        if (name := op.standard_name) and self.has_kernel(name, own):
            later = range(own + 1, _LAST_USEFUL_OPSET + 1)
            if lost := next((opset for opset in later if not self.has_kernel(name, opset)), None):
                yield Obstacle(since(lost), "onnxruntime has no kernel for it", is_refused=False)

    def why_not_read(self, value: SSAValue, reader: Operation, facts: Facts) -> str | None:
        is_old = self.version is not None and self.version < faults.FUSES_FLOAT64_SAFELY
        if is_old and (reason := faults.why_not_transpose(value, reader, facts)):
            return reason
        return faults.why_not_requantize(value, reader, facts)

    def oldest_versions(self, module: ModuleOp) -> Mapping[str, Version | None]:
        return {self.name: releases.oldest_for(module)}

    def rules(self) -> "Sequence[Rule]":
        from xrewrite.targets.onnxruntime import lookups, norms, products

        return [products.product_as_conv, norms.unfused_residual, lookups.lookup_before_dequantize]

    def attention_forms(self) -> "Sequence[Form]":
        from xrewrite.targets.onnxruntime import attention

        return attention.CPU_FORMS if self.device == "cpu" else attention.GPU_FORMS

    def installed(self) -> tuple[str, str]:
        from xrewrite.targets.onnxruntime.running import library

        return self.name, library().__version__

    def load(self, path: Path, options: SessionOptions) -> Runner:
        from xrewrite.targets.onnxruntime.running import OnnxRuntimeRunner

        return OnnxRuntimeRunner(path, options)
