"""The types that ONNX has and MLIR lacks."""

from collections.abc import Sequence
from functools import lru_cache

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    NoneType,
    StringAttr,
    TensorType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition


@irdl_attr_definition
class StringType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.String"


@irdl_attr_definition
class UnknownType(ParametrizedAttribute, TypeAttribute):
    """The type of a value, or of its elements, that is neither declared nor inferred."""

    name = "onnx.Unknown"


@irdl_attr_definition
class SeqType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.Seq"
    item: Attribute


@irdl_attr_definition
class OptType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.Opt"
    item: Attribute


@irdl_attr_definition
class MapType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.Map"
    key: Attribute
    item: Attribute


@irdl_attr_definition
class SparseType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.Sparse"
    dense: Attribute


@irdl_attr_definition
class OpaqueType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.Opaque"
    domain: StringAttr
    type_name: StringAttr


UNKNOWN = UnknownType()
NONE = NoneType()

DeclaredShape = tuple[int | None, ...]
"""The dimensions of a tensor type, with None for a dynamic one."""


@lru_cache(maxsize=4096)
def tensor_type(element: Attribute, sizes: DeclaredShape | None) -> Attribute:
    """A tensor type, unranked for None. Cached, as xDSL does not intern attributes."""
    if sizes is None:
        return UnrankedTensorType(element)
    return TensorType(element, [DYNAMIC_INDEX if size is None else size for size in sizes])


def split_tensor_type(type: Attribute) -> tuple[Attribute, DeclaredShape | None] | None:
    """The inverse of `tensor_type`, or None for anything but a tensor."""
    if type.__class__ is UnknownType:
        return None
    if isinstance(type, TensorType):
        sizes = tuple(None if size == DYNAMIC_INDEX else size for size in type.get_shape())
        return type.element_type, sizes
    if isinstance(type, UnrankedTensorType):
        return type.element_type, None
    return None


def without_shape(type: Attribute) -> Attribute:
    if isinstance(type, SeqType | OptType):
        return type.__class__(without_shape(type.item))
    parts = split_tensor_type(type)
    return type if parts is None else tensor_type(parts[0], None)


TYPES: Sequence[type[Attribute]] = (
    StringType,
    UnknownType,
    SeqType,
    OptType,
    MapType,
    SparseType,
    OpaqueType,
)
