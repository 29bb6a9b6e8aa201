"""`.onnxtxt`: the text syntax of `onnx.parser` and `onnx.printer`.

That syntax can't say everything (doc strings of nodes, sparse tensors, node metadata). What it
drops goes into a last comment line, as edits to the parsed model, which other readers ignore.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
from google.protobuf.message import Message

from xrewrite.dialects.onnx.elements import BY_CODE, DOUBLE, FLOAT16
from xrewrite.errors import ModelError, PlacedError
from xrewrite.formats import remainders
from xrewrite.formats.protobuf.messages import children
from xrewrite.formats.protobuf.tensors import DATA_FIELDS, TensorReader, typed_field
from xrewrite.formats.remainders import Edit, Route
from xrewrite.formats.text import check_nesting

_FAULT = re.compile(r"line: (\d+) column: (\d+).*\n(.*)", re.DOTALL)
_SYNTAX_ERRORS = (onnx.parser.ParseError, ValueError, IndexError, RuntimeError)
_Kind = onnx.AttributeProto
_ALWAYS_PRINTABLE = (_Kind.INT, _Kind.INTS, _Kind.TENSOR, _Kind.GRAPH)
_CONTROLS = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""What would steer a terminal, or be changed on reading."""
_UNQUOTED: dict[type[Message], tuple[str, ...]] = {
    onnx.NodeProto: ("op_type", "domain", "overload"),
    onnx.AttributeProto: ("name", "ref_attr_name"),
    onnx.FunctionProto: ("name", "attribute"),
}
"""The fields that the syntax takes only as identifiers."""
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def parse(text: str, first_line: int = 1) -> bytes:
    """The serialized model."""
    text, edits = remainders.split(text)
    check_nesting(text, "#")
    model = _parse("\n" * (first_line - 1) + text)
    for route, field, serialized in edits:
        message: Any = model
        for step in route:
            message = message[step] if isinstance(step, int) else getattr(message, step)
        message.ClearField(field)
        message.MergeFromString(serialized)
    return model.SerializeToString()


def _parse(text: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except _SYNTAX_ERRORS as error:
        cause = error.args[0]
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        if fault := _FAULT.search(cause):
            raise PlacedError(f"{fault[1]}:{fault[2]}", fault[3][:200]) from None
        raise ModelError(f"can't be parsed: {cause[:200]}") from None


def write(serialized: bytes) -> str:
    model = onnx.ModelProto.FromString(serialized)
    printable = onnx.ModelProto.FromString(serialized)
    _make_printable(printable)
    try:
        text = _CONTROLS.sub(lambda _: "\ufffd", onnx.printer.to_text(printable))
        check_nesting(text, "#")
        edits = list(_edits(model, _parse(text), []))
    except (ModelError, ValueError) as error:
        raise ModelError(f"ONNX's text syntax can't hold this model ({error})") from None
    return remainders.join(text, edits)


def _make_printable(message: Message) -> None:
    """Take out what the printer garbles or the parser can't read. The edits put it back."""
    if isinstance(message, onnx.TensorProto):
        element = BY_CODE[message.data_type]
        if message.HasField("raw_data") and element.code > FLOAT16.code and element is not DOUBLE:
            field, _, stored_type = typed_field(element)
            getattr(message, field).extend(np.frombuffer(message.raw_data, stored_type).tolist())
            message.ClearField("raw_data")
        if not _is_printable(onnx.GraphProto(name="g", initializer=[message])):
            message.CopyFrom(onnx.TensorProto(name=message.name, data_type=FLOAT16.code, dims=[0]))
        return
    for field in _UNQUOTED.get(type(message), ()):
        if not isinstance(value := getattr(message, field), str):
            value[:] = map(_identifier, list(value))
        elif value:
            parts = value.split(".") if field == "domain" else [value]
            setattr(message, field, ".".join(map(_identifier, parts)))
    if isinstance(message, onnx.AttributeProto) and message.HasField("g"):
        message.g.name = _identifier(message.g.name)
    if isinstance(message, onnx.NodeProto):
        for attribute in [a for a in message.attribute if a.type not in _ALWAYS_PRINTABLE]:
            node = onnx.NodeProto(op_type="A", output=["a"], attribute=[attribute])
            node.attribute[0].name = "a"
            if not _is_printable(onnx.GraphProto(name="g", node=[node])):
                message.attribute.remove(attribute)
    for child in children(message):
        _make_printable(child)


def _identifier(name: str) -> str:
    return name if _IDENTIFIER.fullmatch(name) else "_" + re.sub(r"\W", "_", name, flags=re.ASCII)


def _is_printable(graph: onnx.GraphProto) -> bool:
    for tensor in graph.initializer:
        tensor.name = "t"
    try:
        onnx.parser.parse_graph(onnx.printer.to_text(graph))
    except _SYNTAX_ERRORS:
        return False
    return True


def _edits(wanted: Message, found: Message, route: Route) -> Iterator[Edit]:
    if wanted == found:
        return
    same_data = isinstance(wanted, onnx.TensorProto) and _same_data(wanted, found)
    for field in wanted.DESCRIPTOR.fields:
        name = field.name
        new, old = getattr(wanted, name), getattr(found, name)
        single = isinstance(new, Message)
        same_presence = not single or wanted.HasField(name) == found.HasField(name)
        if (new == old and same_presence) or (same_data and name in DATA_FIELDS):
            continue
        if single and same_presence:
            yield from _edits(new, old, [*route, name])
        elif not single and field.message_type is not None and len(new) == len(old):
            for index, pair in enumerate(zip(new, old)):
                yield from _edits(*pair, [*route, name, index])
        else:
            present = not single or wanted.HasField(name)
            part = cast(Any, type(wanted))(**{name: new} if present else {})
            yield Edit(route, name, part.SerializeToString())


def _same_data(wanted: onnx.TensorProto, found: Any) -> bool:
    if wanted.external_data:
        return False
    try:
        reader = TensorReader(Path())
        return reader.read(wanted) == reader.read(found)
    except ModelError:
        return False
