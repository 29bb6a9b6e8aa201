"""Reading a model in any format."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import BinaryIO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import DiagnosticException

from xrewrite.dialects.onnx.files import DataFile
from xrewrite.errors import ModelError, UsageError, located
from xrewrite.formats import text


class Format(Enum):
    ONNX = "onnx"
    ONNXTXT = "onnxtxt"
    MLIR = "mlir"

    @staticmethod
    def of(path: Path) -> "Format":
        """By extension. Like `mlir-opt`, take a name without one for MLIR."""
        try:
            return Format(path.suffix.lower()[1:] or "mlir")
        except ValueError:
            raise UsageError(f"{path}: the extension must be .onnx, .onnxtxt or .mlir") from None


@dataclass(frozen=True)
class Model:
    module: ModuleOp
    path: Path | None = None
    data_files: frozenset[Path] = field(default_factory=frozenset)
    """The other files that the input consists of."""


_IMPOSTORS = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    b"<!doctype html": "it is an HTML page, not a model; the download may have failed",
    b"<html": "it is an HTML page, not a model; the download may have failed",
    b"pk\x03\x04": "it is a zip archive (such as a PyTorch checkpoint), not a model",
    b"\x1f\x8b": "it is a gzip archive; unpack it first",
}


def _refuse_impostors(head: bytes) -> None:
    if not head:
        raise ModelError("the file is empty")
    start = head[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, cause in _IMPOSTORS.items():
        if start.startswith(signature):
            raise ModelError(cause)


def load(context: Context, path: Path, format: Format | None = None) -> Model:
    format = format or Format.of(path)
    with located(path), open(path, "rb") as stream:
        return read(context, stream, path, format)


def read(context: Context, stream: BinaryIO, path: Path, format: Format) -> Model:
    """`path` says where external data is. Weights stay in the file if `stream` is that file."""
    if format is Format.MLIR:
        return parse_mlir(context, read_text(stream), path)
    # Text to text needs no protobuf, so it is imported only here.
    from xrewrite.formats.protobuf import reader, wire
    from xrewrite.formats.protobuf.tensors import TensorReader

    own_file = None
    if format is Format.ONNXTXT:
        from xrewrite.formats import onnxtxt

        serialized = onnxtxt.parse(read_text(stream))
    elif getattr(stream, "name", None) == str(path) and path.is_file():
        own_file = DataFile.at(path)
        _refuse_impostors(stream.read(256))
        stream.seek(0)
        serialized = wire.read_skeleton(stream, own_file.size)
    else:
        _refuse_impostors(serialized := stream.read())
    tensors = TensorReader(path, own_file)
    try:
        module = reader.read_model(serialized, tensors)
        module.verify()
    except DiagnosticException as error:
        raise ModelError(str(error)) from None
    return Model(module, path, frozenset(file.path for file in tensors.data_files.values()))


def read_text(stream: BinaryIO) -> str:
    head = stream.read(1 << 16)
    _refuse_impostors(head)
    if b"\0" in head:
        raise ModelError("not UTF-8 text; a binary model needs the extension .onnx")
    return text.decode(head + stream.read())


def parse_mlir(context: Context, source: str, path: Path, first_line: int = 1) -> Model:
    from xrewrite.formats import mlir

    module, files = mlir.parse(context, source, str(path), first_line)
    return Model(module, path, frozenset(file.path for file in files))
