"""Writing a model in any format."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from xdsl.dialects.builtin import ModuleOp

from xrewrite.dialects.onnx import graphs, literals
from xrewrite.dialects.onnx.tensors import Tensor
from xrewrite.errors import ModelError, located
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.output import DataPlan, Emit, emit_quietly, replacing, same_entry


@dataclass(frozen=True)
class Writer:
    format: Format
    external_data: bool | None = None
    """None leaves it as it was, unless the model is too large for one ONNX file."""
    printer_options: Mapping[str, bool] = field(default_factory=dict)
    emit: Emit = emit_quietly

    def save(self, pieces: Sequence[Model | str], path: Path) -> int:
        """Returns the bytes written. Only text can hold several models, or comments among them."""
        models = [piece for piece in pieces if isinstance(piece, Model)]
        with located(path):
            sources = {file for model in models for file in model.data_files}
            if any(same_entry(path, source) for source in sources):
                raise ModelError("the input keeps its weights in this file")
            inputs = {model.path for model in models if model.path}
            in_place = any(
                same_entry(path, source) and not source.is_symlink() for source in inputs
            )
            data = DataPlan(path, () if in_place else sources | inputs)
            with replacing(path, data, self.emit) as stream:
                self.write(pieces, stream, data)
                size = stream.tell() if stream.seekable() else 0
            return size + data.size

    def write(self, pieces: Sequence[Model | str], stream: BinaryIO, data: DataPlan | None) -> None:
        for index, piece in enumerate(pieces):
            if index:
                stream.write(f"{self.format.separator}\n".encode())
            if isinstance(piece, str):
                stream.write(f"{self.format.comment} {piece}\n".encode())
            elif self.format is Format.MLIR:
                self._write_mlir(piece.module, stream, data)
            else:
                self._write_onnx(piece.module, stream, data)

    def _write_mlir(self, module: ModuleOp, stream: BinaryIO, data: DataPlan | None) -> None:
        from xrewrite.formats import mlir

        def refer(tensor: Tensor) -> str | None:
            if self.external_data is False:
                return None
            if data is not None:
                return literals.stored_reference(*data.store(tensor))
            return literals.ELIDED if stream.isatty() else None

        text = io.TextIOWrapper(stream, encoding="utf-8", newline="\n")
        try:
            mlir.write(module, text, refer, **self.printer_options)
        finally:
            text.detach()

    def _write_onnx(self, module: ModuleOp, stream: BinaryIO, data: DataPlan | None) -> None:
        from xrewrite.formats.protobuf import wire
        from xrewrite.formats.protobuf.writer import write_model

        external = self.external_data
        if external is None and graphs.EXTERNAL_DATA in module.attributes:
            external = True
        parts = write_model(module, data.store if external and data else None)
        if wire.size_of(parts) > wire.MAX_MESSAGE_BYTES and external is None and data:
            parts = write_model(module, data.store)
        if (size := wire.size_of(parts)) > wire.MAX_MESSAGE_BYTES:
            raise ModelError("one ONNX file holds at most 2 GB, so this model needs external data")
        if self.format is Format.ONNX:
            self.emit(stream, wire.chunks(parts), size)
        else:
            from xrewrite.formats import onnxtxt

            stream.write(onnxtxt.write(b"".join(wire.chunks(parts))).encode())
