"""The attributes of ONNX ops, and their Python values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    BytesAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    DictionaryAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    Signedness,
    StringAttr,
    UnitAttr,
    f32,
    i64,
)
from xdsl.ir import Attribute, BuiltinAttribute, Data, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xrewrite.dialects.onnx import literals
from xrewrite.dialects.onnx.elements import BY_TYPE, Element
from xrewrite.dialects.onnx.tensors import Tensor, tensor_of
from xrewrite.dialects.onnx.types import UNKNOWN

SI64 = IntegerType(64, Signedness.SIGNED)


@irdl_attr_definition
class TensorAttr(Data[Tensor], BuiltinAttribute):
    """A tensor handle. It is a `BuiltinAttribute` so that it can print itself as `dense<...>`."""

    name = "onnx.stored"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Tensor:
        return literals.parse_stored(parser)

    def print_parameter(self, printer: Printer) -> None:
        literals.print_tensor(printer, self.data)

    def print_builtin(self, printer: Printer) -> None:
        self.print_parameter(printer)


def parse_attribute(parser: AttrParser) -> Attribute:
    """Any attribute, with `dense<...>` read exactly even if the parser is xDSL's own."""
    if parser.parse_optional_keyword("dense"):
        return TensorAttr(literals.parse_dense(parser))
    return parser.parse_attribute()


def parse_dictionary(parser: AttrParser) -> dict[str, Attribute]:
    def entry() -> tuple[str, Attribute]:
        key = parser.expect(parser.parse_optional_identifier_or_str_literal, "expected a name")
        if parser.parse_optional_punctuation("="):
            return key, parse_attribute(parser)
        return key, UnitAttr()

    return dict(parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry) or ())


@irdl_attr_definition
class SparseAttr(ParametrizedAttribute):
    name = "onnx.sparse"
    values: TensorAttr
    indices: TensorAttr
    dense_type: Attribute

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        return parser.parse_comma_separated_list(
            parser.Delimiter.ANGLE, lambda: parse_attribute(parser)
        )


@irdl_attr_definition
class ProtoAttr(ParametrizedAttribute):
    """A serialized `AttributeProto` that has no MLIR form, such as a function's `@reference`."""

    name = "onnx.proto"
    serialized: Attribute


@irdl_attr_definition
class LayoutAttr(ParametrizedAttribute):
    """The tensor encoding of onnx-mlir."""

    name = "onnx.layout"
    entries: DictionaryAttr


def constant_type(value: Attribute) -> Attribute:
    if type(value) is TensorAttr:
        return value.data.type
    if isinstance(value, DenseResourceAttr):
        return value.type
    return value.dense_type if isinstance(value, SparseAttr) else UNKNOWN


def bytes_of(attribute: Attribute) -> bytes:
    """A string literal's contents. xDSL parses one that isn't ASCII as bytes."""
    if isinstance(attribute, StringAttr):
        return attribute.data.encode()
    if isinstance(attribute, BytesAttr):
        return attribute.data
    raise VerifyException(f"expected a string, got {attribute}")


def text_of(attribute: Attribute) -> str:
    return bytes_of(attribute).decode(errors="replace")


def from_builtin(attribute: Attribute) -> Attribute:
    """Turn a tensor that xDSL made into a handle."""
    if not isinstance(attribute, DenseIntOrFPElementsAttr):
        return attribute
    dense = cast(DenseIntOrFPElementsAttr[Any], attribute)
    if (element := BY_TYPE.get(dense.get_element_type())) is None:
        return dense
    flat = literals.decode_bytes(bytes(dense.data.data), element, len(dense))
    return TensorAttr(tensor_of(flat.reshape(dense.get_shape())))


def to_python(attribute: Attribute) -> Any:
    """A number, string, tuple, `Tensor` or `Element`; anything else stays an attribute."""
    # Exact classes: `isinstance` is slow on xDSL's abstract base classes.
    kind, held = type(attribute), cast(Any, attribute)
    if kind is IntegerAttr:
        return abs(held.value.data) if held.type.bitwidth == 1 else held.value.data
    if kind is TensorAttr:
        return held.data
    if kind is FloatAttr:
        return held.value.data
    if kind is ArrayAttr:
        return tuple(map(to_python, held.data))
    if kind is StringAttr or kind is BytesAttr:
        return text_of(attribute)
    if kind is DenseArrayBase:
        return tuple(held.get_values())
    return BY_TYPE.get(attribute, attribute)


def from_python(value: Any) -> Attribute:
    """The attribute for a value, typed as onnx-mlir types it."""
    if isinstance(value, int):
        return _integer(int(value), SI64)
    if isinstance(value, float):
        return FloatAttr(value, f32)
    if isinstance(value, str):
        return StringAttr(value)
    if isinstance(value, bytes):
        return StringAttr(value.decode()) if value.isascii() else BytesAttr(value)
    if isinstance(value, tuple | list):
        return ArrayAttr(_integer(v, i64) if isinstance(v, int) else from_python(v) for v in value)
    if isinstance(value, Element):
        return value.type
    return TensorAttr(value) if isinstance(value, Tensor) else value


@lru_cache(maxsize=1024)
def _integer(value: int, type: IntegerType) -> Attribute:
    return IntegerAttr(value, type)
