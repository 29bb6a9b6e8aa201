"""`AttributeProto`, both ways. Subgraphs are regions, and are not handled here."""

from functools import lru_cache
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, BytesAttr, StringAttr
from xdsl.ir import Attribute, TypeAttribute

from xrewrite.dialects.onnx.attributes import (
    ProtoAttr,
    SparseAttr,
    TensorAttr,
    bytes_of,
    from_python,
    to_python,
)
from xrewrite.dialects.onnx.elements import Element
from xrewrite.errors import ModelError
from xrewrite.formats.protobuf import wire
from xrewrite.formats.protobuf.messages import pb, remainder
from xrewrite.formats.protobuf.tensors import (
    DATA_FIELDS,
    Store,
    TensorReader,
    write_sparse,
    write_tensor,
)
from xrewrite.formats.protobuf.types import read_type, write_type

Proto = pb.AttributeProto

_SINGLE = {Proto.INT: "i", Proto.FLOAT: "f", Proto.STRING: "s"}
_LISTS = {Proto.INTS: "ints", Proto.FLOATS: "floats", Proto.STRINGS: "strings"}


def read_attribute(proto: Proto, tensors: TensorReader) -> Attribute:
    """The value, which is cleared from `proto`. An attribute with no MLIR form stays serialized."""

    def take(tensor: pb.TensorProto) -> Attribute:
        value = TensorAttr(tensors.read(tensor))
        remainder(tensor, *DATA_FIELDS)
        return value

    kind = Proto.UNDEFINED if proto.ref_attr_name else proto.type
    if kind == Proto.TENSOR:
        value = take(proto.t)
    elif kind in _SINGLE:
        value = from_python(getattr(proto, _SINGLE[kind]))
        proto.ClearField(_SINGLE[kind])
    elif kind in _LISTS and (kind == Proto.INTS or getattr(proto, _LISTS[kind])):
        value = from_python(list(getattr(proto, _LISTS[kind])))
        proto.ClearField(_LISTS[kind])
    elif kind == Proto.TENSORS and proto.tensors:
        value = ArrayAttr(map(take, proto.tensors))
    elif kind == Proto.SPARSE_TENSOR:
        value = tensors.read_sparse(proto.sparse_tensor)
        remainder(proto.sparse_tensor.values, *DATA_FIELDS)
        remainder(proto.sparse_tensor, "indices", "dims")
    elif kind == Proto.TYPE_PROTO and write_type(value := read_type(proto.tp)[0]) == proto.tp:
        proto.ClearField("tp")
    else:
        tensors.embed(proto)
        value = ProtoAttr(BytesAttr(remainder(proto, "name")))
        proto.Clear()
    return value


def has_remainder(proto: Proto) -> bool:
    """Whether reading left anything behind, such as a doc string or the name of a tensor."""
    tensors = (proto.t, proto.sparse_tensor.values, *proto.tensors)
    return bool(proto.doc_string) or any(tensor.ByteSize() for tensor in tensors)


def write_attribute(name: str, value: Attribute, rest: Proto, store: Store | None) -> wire.Parts:
    def tensor_field(number: int, tensor: TensorAttr, rest: pb.TensorProto) -> wire.Parts:
        return wire.field(
            number, [rest.SerializeToString(), *write_tensor(tensor.data, None, store)]
        )

    if type(value) is TensorAttr:
        kind, parts = Proto.TENSOR, tensor_field(Proto.T_FIELD_NUMBER, value, rest.t)
    elif type(value) is SparseAttr:
        sparse = write_sparse(value, None, rest.sparse_tensor.values.SerializeToString())
        kind, parts = Proto.SPARSE_TENSOR, wire.field(Proto.SPARSE_TENSOR_FIELD_NUMBER, sparse)
    elif (items := _items(value)) and all(type(item) is TensorAttr for item in items):
        kind, parts = Proto.TENSORS, []
        for item, item_rest in zip(items, [*rest.tensors, *[rest.t] * len(items)]):
            parts += tensor_field(Proto.TENSORS_FIELD_NUMBER, item, item_rest)
    else:
        kind, parts = None, [_serialize(value)]
    head = Proto(name=name, type=kind, doc_string=rest.doc_string or None)
    return [head.SerializeToString(), *parts]


def _items(attribute: Attribute) -> tuple[Any, ...]:
    return attribute.data if type(attribute) is ArrayAttr else ()


@lru_cache(maxsize=1024)
def _serialize(attribute: Attribute) -> bytes:
    if isinstance(attribute, ProtoAttr):
        return bytes_of(attribute.serialized)
    value = to_python(attribute)
    items = value if isinstance(value, tuple) else None
    if isinstance(attribute, StringAttr | BytesAttr):
        proto = Proto(type=Proto.STRING, s=bytes_of(attribute))
    elif isinstance(value, int | Element):
        proto = Proto(type=Proto.INT, i=value.code if isinstance(value, Element) else value)
    elif isinstance(value, float):
        proto = Proto(type=Proto.FLOAT, f=value)
    elif isinstance(attribute, TypeAttribute):
        proto = Proto(type=Proto.TYPE_PROTO, tp=write_type(attribute))
    elif items is not None and all(isinstance(item, int) for item in items):
        proto = Proto(type=Proto.INTS, ints=items)
    elif items is not None and all(isinstance(item, int | float) for item in items):
        proto = Proto(type=Proto.FLOATS, floats=items)
    elif items is not None and all(isinstance(item, str) for item in items):
        proto = Proto(type=Proto.STRINGS, strings=map(bytes_of, _items(attribute)))
    else:
        raise ModelError(f"ONNX has no attribute like {str(attribute)[:80]}")
    return proto.SerializeToString()
