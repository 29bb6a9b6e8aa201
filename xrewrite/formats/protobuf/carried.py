"""External tensors in the `onnx.proto` attributes of MLIR text, as release 0.1.0 wrote them."""

from pathlib import Path

from google.protobuf.message import Message
from xdsl.dialects.builtin import BytesAttr, ModuleOp

from xrewrite.dialects.onnx import graphs, labels
from xrewrite.dialects.onnx.attributes import ProtoAttr, bytes_of
from xrewrite.dialects.onnx.files import DataFile
from xrewrite.formats.protobuf.messages import carried, pb
from xrewrite.formats.protobuf.tensors import TensorReader


def embed_tensors(module: ModuleOp, path: Path) -> set[DataFile]:
    """Returns the files that they were in."""
    tensors = TensorReader(path)

    def embedded(kind: type[Message], serialized: bytes) -> bytes:
        tensors.embed(message := kind.FromString(carried(kind, serialized)))
        return message.SerializeToString()

    for op in module.walk():
        if op is module or graphs.FUNCTION in op.attributes:
            kind = pb.ModelProto if op is module else pb.FunctionProto
            if rest := labels.label(op, labels.PROTO, b""):
                op.attributes[labels.PROTO] = labels.Label(embedded(kind, rest))
        for key, value in op.properties.items():
            if type(value) is ProtoAttr:
                serialized = embedded(pb.AttributeProto, bytes_of(value.serialized))
                op.properties[key] = ProtoAttr(BytesAttr(serialized))
    return set(tensors.data_files.values())
