"""Protobuf's wire format, just enough to keep weights out of the protobuf library.

Reading cuts each large tensor's bytes out and notes where they are. Writing leaves a handle in
their place, to be streamed out at the end.
"""

import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from xrewrite.dialects.onnx.tensors import LARGE_BYTES, Tensor
from xrewrite.errors import ModelError
from xrewrite.formats.protobuf.messages import pb

MAX_MESSAGE_BYTES = (1 << 31) - 1
MAX_GRAPH_DEPTH = 30
"""Protobuf reads 100 nested messages, and each subgraph takes three."""

EMBEDDED = "\0embedded"
"""The `external_data` key that stands for bytes cut out; its value is `offset length`."""

LOCATION_KEY = b"\x0a\x08location\x12"
"""How the entry of `external_data` that names the file starts."""

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

# The fields through which weights are reached, and the message that each one holds.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {
        pb.ModelProto.GRAPH_FIELD_NUMBER: "graph",
        pb.ModelProto.FUNCTIONS_FIELD_NUMBER: "function",
    },
    "function": {pb.FunctionProto.NODE_FIELD_NUMBER: "node"},
    "graph": {
        pb.GraphProto.NODE_FIELD_NUMBER: "node",
        pb.GraphProto.INITIALIZER_FIELD_NUMBER: "tensor",
    },
    "node": {pb.NodeProto.ATTRIBUTE_FIELD_NUMBER: "attribute"},
    "attribute": {
        pb.AttributeProto.T_FIELD_NUMBER: "tensor",
        pb.AttributeProto.G_FIELD_NUMBER: "graph",
    },
    # Packed floats and doubles have the very bytes of `raw_data`.
    "tensor": {
        pb.TensorProto.RAW_DATA_FIELD_NUMBER: "bytes",
        pb.TensorProto.FLOAT_DATA_FIELD_NUMBER: "bytes",
        pb.TensorProto.DOUBLE_DATA_FIELD_NUMBER: "bytes",
    },
}
_WORTH_ENTERING = {"node": 8 * LARGE_BYTES}  # exporters attach long stack traces to nodes


def read_skeleton(stream: BinaryIO, size: int) -> bytes:
    """A serialized model without the contents of its large tensors."""
    return _strip(stream, "model", size, 0)


def _strip(stream: BinaryIO, message: str, end: int, depth: int) -> bytes:
    if depth > 3 * MAX_GRAPH_DEPTH + 4:
        raise ModelError(f"subgraphs are nested more than {MAX_GRAPH_DEPTH} deep")
    routes, pieces = _ROUTES[message], []
    kept_from = stream.tell()
    for tag, position, start, length in _fields(stream, end):
        inner = routes.get(tag >> 3)
        if inner and length >= _WORTH_ENTERING.get(inner, LARGE_BYTES):
            stream.seek(kept_from)
            pieces.append(stream.read(position - kept_from))
            if inner == "bytes":
                entry = pb.StringStringEntryProto(key=EMBEDDED, value=f"{start} {length}")
                pieces.append(pb.TensorProto(external_data=[entry]).SerializeToString())
            else:
                stream.seek(start)
                body = _strip(stream, inner, start + length, depth + 1)
                pieces += (_varint(tag), _varint(len(body)), body)
            kept_from = start + length
    stream.seek(kept_from)
    return b"".join((*pieces, stream.read(end - kept_from)))


def data_locations(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """Where a serialized model says that its external tensors are. Large tensors aren't read."""
    return _locations(stream, pb.ModelProto.DESCRIPTOR, size, 0)


def _locations(stream: BinaryIO, descriptor: Any, end: int, depth: int) -> Iterator[bytes]:
    if depth > 3 * MAX_GRAPH_DEPTH + 6:
        raise ModelError(f"subgraphs are nested more than {MAX_GRAPH_DEPTH} deep")
    for tag, _, start, length in _fields(stream, end):
        known = descriptor.fields_by_number.get(tag >> 3)
        if known is None or known.message_type is None:
            continue
        if length < 8 * LARGE_BYTES:
            yield from locations_in(stream.read(length))
        else:
            yield from _locations(stream, known.message_type, start + length, depth + 1)


def locations_in(serialized: bytes) -> Iterator[bytes]:
    """The value of whatever looks like a `location` entry, in any message."""
    for rest in map(io.BytesIO, serialized.split(LOCATION_KEY)[1:]):
        yield rest.read(min(_read_varint(rest), len(serialized)))


def _fields(stream: BinaryIO, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The tag and position of each field, and the start and length of its payload."""
    position = stream.tell()
    while position < end:
        tag = _read_varint(stream)
        length = _payload_length(stream, tag)
        start = stream.tell()
        if start + length > end:
            raise ModelError(f"the field at byte {position} runs past the end; is the file cut?")
        yield tag, position, start, length
        position = stream.seek(start + length)


def _payload_length(stream: BinaryIO, tag: int) -> int:
    kind = tag & 7
    if tag < 8 or kind not in (_DELIMITED, _VARINT, _FIXED32, _FIXED64):
        raise ModelError(f"not an ONNX model: byte {stream.tell() - 1} starts no protobuf field")
    if kind == _DELIMITED:
        return _read_varint(stream)
    if kind == _VARINT:
        _read_varint(stream)
        return 0
    return 4 if kind == _FIXED32 else 8


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            raise ModelError("it ends in the middle of a field; is the file cut?")
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ModelError(f"not an ONNX model: the number before byte {stream.tell()} has no end")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


Parts = list[bytes | Tensor]
"""A serialized message, in which a tensor stands for its raw bytes."""


def size_of(parts: Parts) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)


def field(number: int, parts: Parts) -> Parts:
    """`parts` as the value of a field."""
    return [_varint(number << 3 | _DELIMITED) + _varint(size_of(parts)), *parts]


def chunks(parts: Parts) -> Iterable[bytes]:
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            yield from part.chunks()
