"""ONNX's element types, as protobuf, MLIR and numpy each name them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import ComplexType, IntegerType, Signedness
from xdsl.ir import Attribute

from xrewrite.dialects.onnx.types import StringType

Array = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True, eq=False)
class Element:
    code: int
    """The value of `TensorProto.DataType`."""
    name: str
    """The name of the dtype in numpy or ml_dtypes."""
    type: Attribute
    bits: int
    kind: Literal["float", "int", "uint", "bool", "complex", "string"]

    @cached_property
    def native(self) -> bool:
        """Whether numpy computes in this type without ml_dtypes."""
        return self.code < BFLOAT16.code and self.kind != "string"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.code < BFLOAT16.code:
            return np.dtype(self.name)
        import ml_dtypes  # slow to import, and few models need it

        return np.dtype(getattr(ml_dtypes, self.name))

    @cached_property
    def limits(self) -> Any:
        """The `finfo` or `iinfo` of the type."""
        if self.native:
            return np.iinfo(self.dtype) if self.is_integer else np.finfo(self.dtype)
        import ml_dtypes

        return (ml_dtypes.iinfo if self.is_integer else ml_dtypes.finfo)(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    def byte_count(self, count: int) -> int:
        return (count * self.bits + 7) // 8

    def pack(self, array: Array) -> Array:
        """The bytes of `array` as ONNX stores them: narrow types share a byte."""
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if self.bits >= 8:
            return raw
        bits = np.unpackbits(raw[:, None], axis=1, count=self.bits, bitorder="little")
        return np.packbits(bits, bitorder="little")

    def unpack(self, data: bytes, count: int) -> Array:
        if self.bits >= 8:
            return np.frombuffer(data, self.dtype, count)
        raw = np.frombuffer(data, np.uint8)
        bits = np.unpackbits(raw, count=count * self.bits, bitorder="little")
        spread = np.packbits(bits.reshape(count, self.bits), axis=1, bitorder="little")
        return spread.reshape(-1).view(self.dtype)


def _signed(code: int, bits: int) -> Element:
    return Element(code, f"int{bits}", IntegerType(bits), bits, "int")


def _unsigned(code: int, bits: int) -> Element:
    return Element(code, f"uint{bits}", IntegerType(bits, Signedness.UNSIGNED), bits, "uint")


FLOAT = Element(1, "float32", builtin.f32, 32, "float")
INT32 = _signed(6, 32)
INT64 = _signed(7, 64)
UINT8 = _unsigned(2, 8)
STRING = Element(8, "object", StringType(), 0, "string")
BOOL = Element(9, "bool", builtin.i1, 8, "bool")
FLOAT16 = Element(10, "float16", builtin.f16, 16, "float")
DOUBLE = Element(11, "float64", builtin.f64, 64, "float")
BFLOAT16 = Element(16, "bfloat16", builtin.bf16, 16, "float")

ELEMENTS = (
    FLOAT,
    UINT8,
    _signed(3, 8),
    _unsigned(4, 16),
    _signed(5, 16),
    INT32,
    INT64,
    STRING,
    BOOL,
    FLOAT16,
    DOUBLE,
    _unsigned(12, 32),
    _unsigned(13, 64),
    Element(14, "complex64", ComplexType(builtin.f32), 64, "complex"),
    Element(15, "complex128", ComplexType(builtin.f64), 128, "complex"),
    BFLOAT16,
    Element(17, "float8_e4m3fn", builtin.f8E4M3FN, 8, "float"),
    Element(18, "float8_e4m3fnuz", builtin.f8E4M3FNUZ, 8, "float"),
    Element(19, "float8_e5m2", builtin.f8E5M2, 8, "float"),
    Element(20, "float8_e5m2fnuz", builtin.f8E5M2FNUZ, 8, "float"),
    _unsigned(21, 4),
    _signed(22, 4),
    Element(23, "float4_e2m1fn", builtin.f4E2M1FN, 4, "float"),
    Element(24, "float8_e8m0fnu", builtin.f8E8M0FNU, 8, "float"),
    _unsigned(25, 2),
    _signed(26, 2),
    Element(27, "float6_e2m3fn", builtin.f6E2M3FN, 6, "float"),
    Element(28, "float6_e3m2fn", builtin.f6E3M2FN, 6, "float"),
)

BY_CODE = {element.code: element for element in ELEMENTS}
BY_SCALAR_NAME = {element.name: element for element in ELEMENTS} | {"object_": STRING}
BY_TYPE: dict[Attribute, Element] = {element.type: element for element in ELEMENTS} | {
    IntegerType(element.bits, Signedness.SIGNED): element
    for element in ELEMENTS
    if element.kind == "int"
}


def element_of(array: Array) -> Element:
    # `dtype.name` is computed in Python on each call, and `longlong` is an alias of int64.
    return BY_SCALAR_NAME.get(array.dtype.type.__name__) or BY_SCALAR_NAME[array.dtype.name]
