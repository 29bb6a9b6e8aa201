"""What a model says about its nodes and values without affecting what they compute."""

import re
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr
from xdsl.ir import Attribute, BuiltinAttribute, Data, Operation, OpResult, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from xrewrite.dialects.onnx.attributes import bytes_of, from_builtin, from_python, text_of

NODE_NAME = "onnx_node_name"
GRAPH_NAME = "onnx.graph_name"
ARGUMENTS = "onnx.arguments"
RESULTS = "onnx.results"
PROTO = "onnx.proto"
"""The protobuf fields that the IR has no place for (doc strings, metadata), serialized."""

_DIM_PARAM = re.compile(r"(\d{1,9}):((?:\\.|[^,\\])*)", re.DOTALL)


class ValueInfo(NamedTuple):
    """The name of a value and what the model declares about it.

    Exporters and editing tools leave stale shapes behind, so the declared type is carried along
    and the value's own type does not depend on it.
    """

    name: str = ""
    type: Attribute | None = None
    dim_names: tuple[tuple[int, str], ...] = ()
    proto: bytes = b""
    default: Attribute | None = None
    """The initializer of an input, which the caller may override."""
    has_minus_one: bool = False
    """Whether `proto` has -1 for a dimension that is not known, and is to be written so."""

    @staticmethod
    def from_attribute(attribute: Attribute) -> "ValueInfo":
        if not isinstance(attribute, DictionaryAttr):
            return ValueInfo(text_of(attribute))
        entries, empty = attribute.data, StringAttr("")
        declared, default = entries.get("onnx.type"), entries.get("onnx.default")
        if not isinstance(declared, TypeAttribute | None):
            raise VerifyException(f"onnx.type must be a type, got {declared}")
        pairs = _DIM_PARAM.findall(text_of(entries.get("onnx.dim_params", empty)))
        return ValueInfo(
            text_of(entries.get("onnx.name", empty)),
            declared,
            tuple((int(axis), re.sub(r"\\(.)", r"\1", name)) for axis, name in pairs),
            bytes_of(entries.get(PROTO, empty)),
            None if default is None else from_builtin(default),
            "onnx.minus_one" in entries,
        )

    def entries(self) -> dict[str, Attribute]:
        """The attributes that onnx-mlir puts on a function's argument, and a few more."""
        escaped = ((axis, re.sub(r"([,\\])", r"\\\1", name)) for axis, name in self.dim_names)
        entries = {
            "onnx.name": self.name,
            "onnx.type": self.type,
            "onnx.dim_params": ",".join(f"{axis}:{name}" for axis, name in escaped),
            "onnx.default": self.default,
            "onnx.minus_one": self.has_minus_one,
            PROTO: self.proto,
        }
        return {key: from_python(value) for key, value in entries.items() if value}

    def to_attribute(self) -> Attribute:
        named_only = self == ValueInfo(self.name)
        return StringAttr(self.name) if named_only else DictionaryAttr(self.entries())


UNNAMED = ValueInfo()


@irdl_attr_definition
class Label(Data[Any], BuiltinAttribute):
    """A name, serialized fields, or a tuple of `ValueInfo`, printed as builtin attributes.

    All labels are equal, so xDSL's `cse` merges ops that differ only in them. Locations would do
    that too, but `xdsl-opt` doesn't print those.
    """

    name = "onnx.label"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Label)

    def __hash__(self) -> int:
        return 0

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        parser.raise_error("labels are written as builtin attributes")

    def print_parameter(self, printer: Printer) -> None:
        if isinstance(self.data, tuple):
            printer.print_attribute(ArrayAttr(info.to_attribute() for info in self.data))
        else:
            printer.print_attribute(from_python(self.data))

    def print_builtin(self, printer: Printer) -> None:
        self.print_parameter(printer)


def as_label(key: str, attribute: Attribute) -> Attribute:
    """The label for a parsed attribute, if `key` names one."""
    if isinstance(attribute, Label):
        return attribute
    if key in (NODE_NAME, GRAPH_NAME):
        return Label(text_of(attribute))
    if key == PROTO:
        return Label(bytes_of(attribute))
    if key in (ARGUMENTS, RESULTS):
        if not isinstance(attribute, ArrayAttr):
            raise VerifyException(f"{key} must be a list, got {attribute}")
        return Label(tuple(map(ValueInfo.from_attribute, attribute.data)))
    return attribute


def label(op: Operation, key: str, default: Any) -> Any:
    attribute = op.attributes.get(key)
    if attribute is None:
        return default
    return cast(Label, attribute if type(attribute) is Label else as_label(key, attribute)).data


def value_infos(op: Operation, key: str, count: int) -> tuple[ValueInfo, ...]:
    infos = label(op, key, ())
    return infos if len(infos) == count else (*infos, *[UNNAMED] * count)[:count]


def info_of(result: OpResult) -> ValueInfo:
    return value_infos(result.op, RESULTS, len(result.op.results))[result.index]


def set_info(result: OpResult, info: ValueInfo) -> None:
    infos = list(value_infos(result.op, RESULTS, len(result.op.results)))
    infos[result.index] = info
    result.op.attributes[RESULTS] = Label(tuple(infos))
