"""The data files that a model names, found without loading it or reading its weights."""

import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from xrewrite.errors import ModelError

MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".mlir")

_MODEL_NAME = re.compile(r"\.(onnx|onnxtxt|mlir)\b(?!.*\.data$)", re.IGNORECASE)
_BINARY_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")
"""The IR version, and the tag of a field that may follow it."""
_TEXT_MARK = re.compile(rb"ir_version|func\.func|onnx\.[A-Za-z]")
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_MLIR_REFERENCE = re.compile(rb"#onnx\.stored\s*<\s*(%s)" % _STRING, re.DOTALL)
# `value` stands between them in the JSON and protobuf text that `onnx.save` can write.
_TEXT_REFERENCE = re.compile(rb'"location"[\s:,]*(?:"?value"?\s*:\s*)?(%s)' % _STRING, re.DOTALL)


def data_locations(path: Path) -> set[str] | None:
    """The format is told by the contents. None for what seems a model, but can't be read."""
    has_model_name = _MODEL_NAME.search(path.name) is not None
    try:
        with open(path, "rb") as stream:
            head, suffix = stream.read(4096), path.suffix.lower()
            is_text = b"\0" not in head
            if _BINARY_START.match(head):
                found = _in_binary(stream)
            elif is_text and (_TEXT_MARK.search(head) or (has_model_name and suffix != ".onnx")):
                found = _in_text(stream) if head else ()
            else:
                found = _in_binary(stream) if suffix in MODEL_SUFFIXES else ()
            return {location.decode(errors="replace") for location in found if 0 not in location}
    except OSError:
        return None if has_model_name else set()
    except (ModelError, ValueError):
        return None


def _in_binary(stream: BinaryIO) -> Iterator[bytes]:
    from xrewrite.formats.protobuf import wire

    if not (size := stream.seek(0, os.SEEK_END)):
        raise ModelError("the file is empty")
    stream.seek(0)
    return wire.data_locations(stream, size)


def _in_text(stream: BinaryIO) -> Iterator[bytes]:
    from xrewrite.dialects.onnx.literals import unquote
    from xrewrite.formats import remainders
    from xrewrite.formats.protobuf import wire

    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        stored, listed = _MLIR_REFERENCE.findall(text), _TEXT_REFERENCE.findall(text)
        has_remainder = not stored and text.rfind(remainders.MARK.encode()) >= 0
        edits = remainders.split(text[:].decode())[1] if has_remainder else []
    yield from (unquote(token.decode()) for token in set(stored))
    yield from (re.sub(rb"\\(.)", rb"\1", token[1:-1]) for token in set(listed))
    yield from (location for edit in edits for location in wire.locations_in(edit.serialized))
