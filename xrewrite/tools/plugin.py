"""ONNX files in and out of stock `xdsl-opt`."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from xrewrite import collector
from xrewrite.analysis.value_types import fill_unknown_types
from xrewrite.errors import located
from xrewrite.formats import loading
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.saving import Writer
from xrewrite.pipeline import Pipeline
from xrewrite.registry import onnx_dialect


@dataclass(frozen=True)
class OnnxFrontend(Frontend):
    name = "onnx"

    @collector.paused()
    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        onnx_dialect()  # no text names it here, so xDSL would not load it
        with located(input_name):
            model = loading.read(ctx, cast(BinaryIO, input), Path(input_name), Format.ONNX)
        fill_unknown_types(model.module)
        return model.module


@dataclass(frozen=True)
class OnnxTarget(Target):
    """`-t 'onnx{path="out.onnx"}'`. A target's own stream takes only text."""

    name = "onnx"

    path: str

    @collector.paused()
    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        Pipeline().lower(ctx, module)
        Writer(Format.ONNX).save([Model(module)], self.path)
