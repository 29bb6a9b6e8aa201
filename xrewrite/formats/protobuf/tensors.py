"""`TensorProto` and `SparseTensorProto`, both ways."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from google.protobuf.message import Message

from xrewrite.dialects.onnx.attributes import SparseAttr, TensorAttr
from xrewrite.dialects.onnx.elements import BOOL, INT64, STRING, Element
from xrewrite.dialects.onnx.files import DataFile, data_file
from xrewrite.dialects.onnx.tensors import LARGE_BYTES, Dense, Stored, Strings, Tensor, check_shape
from xrewrite.dialects.onnx.types import split_tensor_type, tensor_type
from xrewrite.errors import ModelError
from xrewrite.formats.protobuf import wire
from xrewrite.formats.protobuf.messages import children, pb, remainder
from xrewrite.formats.protobuf.types import read_element

DATA_FIELDS = (
    *("dims", "data_type", "raw_data", "external_data", "data_location", "string_data"),
    *("float_data", "double_data", "int32_data", "int64_data", "uint64_data"),
)


class TensorReader:
    def __init__(self, path: Path, own_file: DataFile | None = None) -> None:
        self.path, self.own_file = path, own_file
        self.data_files: dict[str, DataFile] = {}
        self._embedded_bytes = 0

    def read(self, proto: pb.TensorProto) -> Tensor:
        element, shape = read_element(proto.data_type), tuple(proto.dims)
        check_shape(shape)
        size = math.prod(shape)
        if element is STRING:
            _check_length(len(proto.string_data), size, "strings")
            return Strings(element, shape, tuple(proto.string_data))
        needed = element.byte_count(size)
        if proto.external_data:
            ranges = [e.value for e in proto.external_data if e.key == wire.EMBEDDED]
            if proto.data_location == pb.TensorProto.EXTERNAL:
                return self._read_external(proto, element, shape)
            if ranges and self.own_file:
                offset, length = map(_integer, ranges[-1].partition(" ")[::2])
                _check_length(length, needed, "bytes")
                return Stored(element, shape, self.own_file, offset)
        data = proto.raw_data or _typed_data(proto, element)
        _check_length(len(data), needed, "bytes")
        return Dense(element, shape, data)

    def _read_external(
        self, proto: pb.TensorProto, element: Element, shape: tuple[int, ...]
    ) -> Tensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        if location not in self.data_files:
            self.data_files[location] = data_file(self.path, location)
        offset = _integer(entries.get("offset") or "0")
        tensor = Stored(element, shape, self.data_files[location], offset)
        if length := _integer(entries.get("length") or "0"):
            _check_length(length, tensor.nbytes, "bytes")
        if tensor.nbytes < LARGE_BYTES:
            return Dense(element, shape, b"".join(tensor.chunks()))
        return tensor

    def embed(self, message: Message) -> None:
        """Put the data of each tensor into a message that is to be carried along unread."""
        if not isinstance(message, pb.TensorProto):
            for child in children(message):
                self.embed(child)
        elif message.external_data:
            tensor = self.read(message)
            self._embedded_bytes += tensor.nbytes
            if self._embedded_bytes > wire.MAX_MESSAGE_BYTES:
                raise ModelError("the tensors outside its graphs have more than 2 GB")
            remainder(message, *DATA_FIELDS)
            message.MergeFromString(b"".join(wire.chunks(write_tensor(tensor, None, None))))

    def read_sparse(self, proto: pb.SparseTensorProto) -> SparseAttr:
        values, indices = self.read(proto.values), self.read(proto.indices)
        check_shape(shape := tuple(proto.dims))
        dense_type = tensor_type(values.element.type, shape)
        return SparseAttr(TensorAttr(values), TensorAttr(indices), dense_type)


def _integer(text: str) -> int:
    if not text.isdecimal() or len(text) > 20:
        raise ModelError(f"{text!r} is not an offset or length in a data file")
    return int(text)


def _check_length(found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ModelError(f"it has {found} {unit}, but its shape needs {needed}")


def typed_field(element: Element) -> tuple[str, np.dtype, np.dtype]:
    """The repeated field for a type, the dtype of its entries, and the dtype that is stored."""
    if element.kind in ("float", "complex") and element.bits >= 32:
        dtype = element.limits.dtype
        return ("float_data" if dtype.itemsize == 4 else "double_data"), dtype, dtype
    if element is INT64:
        return "int64_data", element.dtype, element.dtype
    if element.kind == "uint" and element.bits >= 32:
        return "uint64_data", np.dtype(np.uint64), element.dtype
    signed = element.kind == "int" and element.bits >= 8
    return "int32_data", np.dtype(np.int32), np.dtype(f"{'ui'[signed]}{max(element.bits // 8, 1)}")


def _typed_data(proto: pb.TensorProto, element: Element) -> bytes:
    field, entry_type, stored_type = typed_field(element)
    entries = getattr(proto, field)
    values = np.fromiter(entries, entry_type, len(entries))
    stored = values != 0 if element is BOOL else values.astype(stored_type)
    # Entries of 2 and 4 bits are packed already; those of 6 bits are not.
    return (element.pack(stored) if element.bits == 6 else stored).tobytes()


Store = Callable[[Tensor], tuple[str, int]]
"""Puts a tensor into a data file, and returns the file's name and the offset."""


def write_tensor(tensor: Tensor, name: str | None, store: Store | None) -> wire.Parts:
    proto = pb.TensorProto(dims=tensor.shape, data_type=tensor.element.code, name=name)
    if isinstance(tensor, Strings):
        proto.string_data.extend(tensor.items)
    elif tensor.nbytes < LARGE_BYTES:
        proto.raw_data = b"".join(tensor.chunks())
    elif store is None:
        raw_data = wire.field(pb.TensorProto.RAW_DATA_FIELD_NUMBER, [tensor])
        return [proto.SerializeToString(), *raw_data]
    else:
        proto.data_location = pb.TensorProto.EXTERNAL
        for key, value in zip(("location", "offset", "length"), (*store(tensor), tensor.nbytes)):
            proto.external_data.add(key=key, value=str(value))
    return [proto.SerializeToString()]


def write_sparse(sparse: SparseAttr, name: str | None, rest: bytes) -> wire.Parts:
    _, sizes = split_tensor_type(sparse.dense_type) or (None, None)
    if sizes is None or None in sizes:
        raise ModelError("a sparse tensor needs a static shape")
    values = [rest, *write_tensor(sparse.values.data, name, None)]
    indices = write_tensor(sparse.indices.data, None, None)
    return [
        *wire.field(pb.SparseTensorProto.VALUES_FIELD_NUMBER, values),
        *wire.field(pb.SparseTensorProto.INDICES_FIELD_NUMBER, indices),
        pb.SparseTensorProto(dims=[size or 0 for size in sizes]).SerializeToString(),
    ]
