"""Writing a model in any format."""

import functools
import io
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from xdsl.dialects.builtin import ModuleOp

from xrewrite import paths
from xrewrite.dialects.onnx import graphs, literals
from xrewrite.dialects.onnx.tensors import Tensor
from xrewrite.errors import ModelError, located, printable
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.neighbours import refuse_data_file
from xrewrite.formats.output import DataPlan, Emit, Output, emit_quietly


@dataclass(frozen=True)
class Writer:
    format: Format
    external_data: bool | None = None
    """None leaves it as it was, unless the model is too large for one ONNX file."""
    printer_options: Mapping[str, bool] = field(default_factory=dict)
    emit: Emit = emit_quietly

    def save(
        self,
        pieces: Sequence[Model | str],
        name: str | os.PathLike[str],
        spared: Collection[Path] = (),
    ) -> int:
        """Returns the bytes written to files. No data file replaces an input, or one `spared`."""
        path, models = paths.file_path(name), [p for p in pieces if isinstance(p, Model)]
        with located(path):
            if (entry := paths.entry_to_replace(path)) is None:
                self._pour(pieces, path)
                return 0
            inputs = paths.all_hops(model.path for model in models if model.path)
            weights = paths.all_hops(file for model in models for file in model.data_files)
            refuse_data_file(entry, weights)
            spared = paths.all_hops(spared) | (set() if entry in inputs else inputs | weights)
            write = functools.partial(self.write, pieces)
            return Output(path, entry, spared).replace(write, self.emit)

    def _pour(self, pieces: Sequence[Model | str], path: Path) -> None:
        """Into a pipe or a device."""
        is_discarded = path.samefile(os.devnull)
        if self.external_data and not is_discarded:
            raise ModelError("weights can't be put beside a pipe or a device")
        with paths.open_stream(path) as stream:
            self.write(pieces, stream, DataPlan("data") if is_discarded else None)

    def write(self, pieces: Sequence[Model | str], stream: BinaryIO, data: DataPlan | None) -> None:
        """Only text can hold several models, or comments among them."""
        for index, piece in enumerate(pieces):
            if index:
                stream.write(f"{self.format.separator}\n".encode())
            if isinstance(piece, str):
                lines = printable(piece).split("\n")
                stream.writelines(f"{self.format.comment} {line}\n".encode() for line in lines)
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

        if self.format is Format.ONNX and stream.isatty():
            raise ModelError("a binary model can't go to a terminal")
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
