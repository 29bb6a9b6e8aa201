"""`.onnxtxt`: the text syntax of `onnx.parser` and `onnx.printer`.

That syntax can't say everything (doc strings of nodes, sparse tensors, node metadata). What it
drops goes into a last comment line, as edits to the parsed model, which other readers ignore.
"""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
from google.protobuf.message import Message

from xrewrite.dialects.onnx.elements import BY_CODE, DOUBLE, FLOAT16
from xrewrite.errors import ModelError, PlacedError
from xrewrite.formats.protobuf.tensors import DATA_FIELDS, TensorReader, typed_field
from xrewrite.formats.text import check_nesting, with_newlines

_MARK = "# xrewrite.remainder "
_FAULT = re.compile(r"line: (\d+) column: (\d+).*\n(.*)", re.DOTALL)
_SYNTAX_ERRORS = (onnx.parser.ParseError, ValueError, IndexError, RuntimeError)
_Kind = onnx.AttributeProto
_ALWAYS_PRINTABLE = (_Kind.INT, _Kind.INTS, _Kind.TENSOR, _Kind.GRAPH)

Route = list[str | int]
Edit = tuple[Route, str, str]
"""The way to a message, the field to replace, and a message with that field, in base 64."""


def parse(text: str, first_line: int = 1) -> bytes:
    """The serialized model."""
    text, _, remainder = text.partition(f"\n{_MARK}")
    check_nesting(text, "#")
    model = _parse("\n" * (first_line - 1) + text)
    if remainder:
        digest, _, packed = remainder.strip().partition(" ")
        if digest != _digest(text + packed):
            raise ModelError(f"the text was edited, so delete its last line, '{_MARK}...'")
        for route, field, value in json.loads(zlib.decompress(base64.b64decode(packed))):
            message: Any = model
            for step in route:
                message = message[step] if isinstance(step, int) else getattr(message, step)
            message.ClearField(field)
            message.MergeFromString(base64.b64decode(value))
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
        # Strings are printed raw, but reading changes line ends and refuses zero bytes.
        text = with_newlines(onnx.printer.to_text(printable)).replace("\0", " ")
        edits = list(_edits(model, _parse(text), []))
    except (ModelError, ValueError) as error:
        raise ModelError(f"ONNX's text syntax can't hold this model ({error})") from None
    if not edits:
        return f"{text}\n"
    packed = base64.b64encode(zlib.compress(json.dumps(edits).encode())).decode()
    return f"{text}\n{_MARK}{_digest(text + packed)} {packed}\n"


def _digest(text: str) -> str:
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]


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
    if isinstance(message, onnx.NodeProto):
        for attribute in [a for a in message.attribute if a.type not in _ALWAYS_PRINTABLE]:
            node = onnx.NodeProto(op_type="A", output=["a"], attribute=[attribute])
            if not _is_printable(onnx.GraphProto(name="g", node=[node])):
                message.attribute.remove(attribute)
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                _make_printable(child)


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
            yield route, name, base64.b64encode(part.SerializeToString()).decode()


def _same_data(wanted: onnx.TensorProto, found: Any) -> bool:
    if wanted.external_data:
        return False
    try:
        reader = TensorReader(Path())
        return reader.read(wanted) == reader.read(found)
    except ModelError:
        return False
