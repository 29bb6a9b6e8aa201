"""Reading a model in any format."""

import dataclasses
import os
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import DiagnosticException

from xrewrite.dialects.onnx.files import DataFile
from xrewrite.errors import ModelError, UsageError, located
from xrewrite.formats import text

if TYPE_CHECKING:
    from onnx import ModelProto


class Format(Enum):
    ONNX = "onnx"
    ONNXTXT = "onnxtxt"
    MLIR = "mlir"

    @property
    def comment(self) -> str:
        return "//" if self is Format.MLIR else "#"

    @property
    def separator(self) -> str:
        """What stands between the models of a text that has several."""
        return f"{self.comment} -----"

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


_ESCAPED_LOCATION = r"\0A\08location\12"
"""How an external tensor shows in an `onnx.proto` attribute."""


def _refuse_impostors(head: bytes) -> None:
    if not head:
        raise ModelError("the file is empty")
    start = head[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, cause in _IMPOSTORS.items():
        if start.startswith(signature):
            raise ModelError(cause)


def load(context: Context, path: Path, format: Format | None = None) -> Model:
    format = format or Format.of(path)
    if "\0" in str(path):
        raise UsageError(f"{str(path)!r} is not the name of a file")
    with located(path), open(path, "rb") as stream:
        model = read(context, stream, path, format)
        check_not_replaced(stream, model)
        return model


def check_not_replaced(stream: BinaryIO, model: Model) -> None:
    """If it was, the data files that were found may be those of its successor."""
    is_at_risk = model.data_files and model.path and _is_file(stream, model.path)
    if is_at_risk and not os.path.samestat(os.fstat(stream.fileno()), os.stat(stream.name)):
        raise ModelError("the file was replaced while it was being read")


def _is_file(stream: BinaryIO, path: Path) -> bool:
    return getattr(stream, "name", None) == str(path) and path.is_file()


def read(context: Context, stream: BinaryIO, path: Path, format: Format) -> Model:
    """`path` says where external data is. Weights stay in the file if `stream` is that file."""
    if format is not Format.ONNX:
        return parse(context, read_text(stream), path, format)
    if not _is_file(stream, path):
        _refuse_impostors(serialized := stream.read())
        return deserialize(serialized, path)
    from xrewrite.formats.protobuf import wire

    own_file = DataFile.at(path, os.fstat(stream.fileno()))
    _refuse_impostors(stream.read(256))
    stream.seek(0)
    return deserialize(wire.read_skeleton(stream, own_file.size), path, own_file)


def read_text(stream: BinaryIO) -> str:
    head = stream.read(1 << 16)
    _refuse_impostors(head)
    if b"\0" in head:
        raise ModelError("not UTF-8 text; a binary model needs the extension .onnx")
    return text.decode(head + stream.read())


def parse(context: Context, source: str, path: Path, format: Format, first_line: int = 1) -> Model:
    if format is Format.ONNXTXT:
        from xrewrite.formats import onnxtxt

        return deserialize(onnxtxt.parse(source, first_line), path)
    from xrewrite.formats import mlir

    module, files = mlir.parse(context, source, str(path), first_line)
    if _ESCAPED_LOCATION in source:
        from xrewrite.formats.protobuf.carried import embed_tensors

        files |= embed_tensors(module, path)
    return Model(module, path, frozenset(file.path for file in files))


def deserialize(serialized: bytes, path: Path, own_file: DataFile | None = None) -> Model:
    # Each format's libraries take a while to import, and most runs need only one.
    from xrewrite.formats.protobuf.reader import read_model
    from xrewrite.formats.protobuf.tensors import TensorReader

    tensors = TensorReader(path, own_file)
    try:
        module = read_model(serialized, tensors)
        module.verify()
    except DiagnosticException as error:
        raise ModelError(str(error)) from None
    return Model(module, path, frozenset(file.path for file in tensors.data_files.values()))


def adopt(proto: "ModelProto") -> Model:
    """A model that is in memory. Any external data is looked for in the current folder."""
    from google.protobuf.message import EncodeError

    try:
        serialized = proto.SerializeToString()
    except (ValueError, EncodeError):
        raise ModelError("a ModelProto above 2 GB must be saved, and given as a path") from None
    return dataclasses.replace(deserialize(serialized, Path("model.onnx")), path=None)
