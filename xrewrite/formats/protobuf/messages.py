"""ONNX's generated message classes, without the half second that `import onnx` takes."""

import functools
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message

from xrewrite.errors import ModelError


def _load_alone() -> ModuleType:
    """Protobuf keeps one class per message, so these are the classes of a later `import onnx`."""
    package = importlib.util.find_spec("onnx")
    assert package and package.origin
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as pb
else:
    pb = _load_alone()

__all__ = ["carried", "check_text", "children", "pb", "remainder"]


def children(message: Message) -> Iterator[Message]:
    for field, value in message.ListFields():
        if field.message_type is not None:
            yield from [value] if isinstance(value, Message) else value


def remainder(message: Message, *fields: str) -> bytes:
    """Clear the fields that the IR holds, and serialize what is left."""
    for field in fields:
        message.ClearField(field)
    return message.SerializeToString()


def carried(kind: type[Message], serialized: bytes) -> bytes:
    """A `remainder` on its way out. In between it may have been text, and edited."""
    try:
        if serialized:
            kind.FromString(serialized)
    except DecodeError:
        raise ModelError(f"an onnx.proto attribute is not a valid {kind.__name__}") from None
    return serialized


def check_text(model: bytes) -> None:
    """Where a string is not UTF-8, ONNX's classes hand over bytes and say nothing."""
    try:
        _strict_model().FromString(model)
    except DecodeError:
        raise ModelError("a name or other text in it is not UTF-8") from None


@functools.cache
def _strict_model() -> type[Message]:
    """`ModelProto` under proto3, whose parser checks strings. Doc strings may hold anything."""
    file = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    file.syntax = "proto3"
    for field in (field for message in file.message_type for field in message.field):
        if field.name == "doc_string":
            field.type = field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))
