"""`TypeProto` and `ValueInfoProto`, both ways."""

from functools import lru_cache

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute

from xrewrite.dialects.onnx.elements import BY_CODE, BY_TYPE, Element
from xrewrite.dialects.onnx.labels import ValueInfo
from xrewrite.dialects.onnx.tensors import check_shape
from xrewrite.dialects.onnx.types import (
    UNKNOWN,
    MapType,
    OpaqueType,
    OptType,
    SeqType,
    SparseType,
    split_tensor_type,
    tensor_type,
)
from xrewrite.errors import ModelError
from xrewrite.formats.protobuf.messages import carried, pb, remainder

DimNames = tuple[tuple[int, str], ...]


def read_element(code: int) -> Element:
    if code not in BY_CODE:
        raise ModelError(f"{code} is not an ONNX element type")
    return BY_CODE[code]


def read_type(proto: pb.TypeProto) -> tuple[Attribute, DimNames]:
    """The type, and the names of the dimensions of the tensor inside it."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            return _read_tensor_type(proto.tensor_type)
        case "sparse_tensor_type":
            dense, names = _read_tensor_type(proto.sparse_tensor_type)
            return SparseType(dense), names
        case "sequence_type":
            item, names = read_type(proto.sequence_type.elem_type)
            return SeqType(item), names
        case "optional_type":
            item, names = read_type(proto.optional_type.elem_type)
            return OptType(item), names
        case "map_type":
            item, names = read_type(proto.map_type.value_type)
            return MapType(read_element(proto.map_type.key_type).type, item), names
        case "opaque_type":
            opaque = proto.opaque_type
            return OpaqueType(StringAttr(opaque.domain), StringAttr(opaque.name)), ()
        case _:
            return UNKNOWN, ()


def _read_tensor_type(
    proto: pb.TypeProto.Tensor | pb.TypeProto.SparseTensor,
) -> tuple[Attribute, DimNames]:
    element = read_element(proto.elem_type).type if proto.elem_type else UNKNOWN
    if not proto.HasField("shape"):
        return tensor_type(element, None), ()
    dims = proto.shape.dim
    check_shape((0,) * len(dims))
    # Some exporters write -1 for a dynamic dimension.
    sizes = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims
    )
    names = tuple((axis, dim.dim_param) for axis, dim in enumerate(dims) if dim.dim_param)
    return tensor_type(element, sizes), names


def write_element(type: Attribute) -> int:
    if type == UNKNOWN:
        return 0
    if type not in BY_TYPE:
        raise ModelError(f"ONNX has no type {type}")
    return BY_TYPE[type].code


@lru_cache(maxsize=1024)
def write_type(type: Attribute, names: DimNames = ()) -> pb.TypeProto:
    match type:
        case SeqType():
            return pb.TypeProto(sequence_type={"elem_type": write_type(type.item, names)})
        case OptType():
            return pb.TypeProto(optional_type={"elem_type": write_type(type.item, names)})
        case MapType():
            key, item = write_element(type.key), write_type(type.item, names)
            return pb.TypeProto(map_type={"key_type": key, "value_type": item})
        case OpaqueType():
            return pb.TypeProto(
                opaque_type={"domain": type.domain.data, "name": type.type_name.data}
            )
        case SparseType():
            return pb.TypeProto(sparse_tensor_type=_tensor_fields(type.dense, names))
        case _:
            return pb.TypeProto(
                tensor_type=None if type == UNKNOWN else _tensor_fields(type, names)
            )


def _tensor_fields(type: Attribute, names: DimNames) -> dict[str, object]:
    if (parts := split_tensor_type(type)) is None:
        raise ModelError(f"ONNX has no type {type}")
    if max(filter(None, parts[1] or ()), default=0) >= 1 << 63:
        raise ModelError(f"a dimension of {type} doesn't fit in 64 bits")
    element, sizes = parts
    fields: dict[str, object] = {"elem_type": write_element(element) or None}
    if sizes is not None:
        named = dict(names)
        dims = [
            {"dim_param": named.get(axis)} if size is None else {"dim_value": size}
            for axis, size in enumerate(sizes)
        ]
        fields["shape"] = {"dim": dims}
    return fields


@lru_cache(maxsize=1024)
def _read_serialized_type(serialized: bytes) -> tuple[Attribute, DimNames, bool]:
    """As `read_type`, and whether that is the whole of it (it has no denotations, say)."""
    proto = pb.TypeProto.FromString(serialized)
    type, names = read_type(proto)
    return type, names, write_type(type, names) == proto


def read_value_info(proto: pb.ValueInfoProto) -> ValueInfo:
    name = proto.name
    type, names, whole = _read_serialized_type(proto.type.SerializeToString())
    has_minus_one = not whole and bool(_negative_dims(proto))
    rest = remainder(proto, "name", "type") if whole else remainder(proto, "name")
    return ValueInfo(name, type, names, rest, None, has_minus_one)


def write_value_info(info: ValueInfo) -> bytes:
    proto = pb.ValueInfoProto.FromString(carried(pb.ValueInfoProto, info.proto))
    proto.name = info.name
    type = info.type or UNKNOWN
    still_true = proto.HasField("type") and read_type(proto.type) == (type, info.dim_names)
    if type != UNKNOWN and not still_true:
        proto.type.CopyFrom(write_type(type, info.dim_names))
    for dim in _negative_dims(proto) if info.proto and not info.has_minus_one else ():
        dim.ClearField("dim_value")
    return proto.SerializeToString()


def _negative_dims(proto: pb.ValueInfoProto) -> list[pb.TensorShapeProto.Dimension]:
    return [dim for dim in proto.type.tensor_type.shape.dim if dim.dim_value < 0]
