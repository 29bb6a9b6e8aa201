"""The default: standard ops at the model's own opset, which suit every shipped runtime."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import Element
from xrewrite.dialects.onnx.history import Obstacle
from xrewrite.errors import UsageError
from xrewrite.rewrites.engine.target import Runner, SessionOptions, Target, Version
from xrewrite.targets.onnxruntime import OnnxRuntime
from xrewrite.targets.openvino import OpenVino

if TYPE_CHECKING:
    from xrewrite.rewrites.engine.rules import Rule


class Portable(Target):
    name = "portable"
    runs_as_written = True

    def __init__(
        self, version: Version | None = None, *, device: str = "cpu", is_compiled: bool = False
    ) -> None:
        if version is not None:
            raise UsageError("the runtime portable has no versions")
        super().__init__(device=device, is_compiled=is_compiled)
        self.may_be_quantized = not is_compiled
        self._reference = OnnxRuntime()
        self._members = (self._reference, OpenVino())
        self.may_lose_variance = any(each.may_lose_variance for each in self._members)

    def stands_for(self) -> Sequence[Target]:
        return self._members

    def has_kernel(self, key: str, opset: int, element: Element | None = None) -> bool:
        is_standard = super().has_kernel(key, opset, element)
        members = () if self.is_compiled else self._members
        return is_standard and all(each.has_kernel(key, opset, element) for each in members)

    def obstacles(self, op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
        for each in self._members:
            yield from each.obstacles(op, own, facts)

    def why_not_read(self, value: SSAValue, reader: Operation, facts: Facts) -> str | None:
        for each in self._members:
            if reason := each.why_not_read(value, reader, facts):
                return reason
        return None

    def oldest_versions(self, module: ModuleOp) -> Mapping[str, Version | None]:
        return self._reference.oldest_versions(module)

    def rules(self) -> "Sequence[Rule]":
        from xrewrite.targets.onnxruntime.norms import unfused_residual

        return [unfused_residual]  # to the others, a Sum is an Add

    def installed(self) -> tuple[str, str]:
        return self._reference.installed()

    def load(self, path: Path, options: SessionOptions) -> Runner:
        return self._reference.load(path, options)
