"""ONNX's generated message classes, without the half second that `import onnx` takes."""

import importlib.util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from google.protobuf.message import Message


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

__all__ = ["pb", "remainder"]


def remainder(message: Message, *fields: str) -> bytes:
    """Clear the fields that the IR holds, and serialize what is left."""
    for field in fields:
        message.ClearField(field)
    return message.SerializeToString()
