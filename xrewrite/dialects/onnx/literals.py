"""Tensors in text: `dense<...> : type`, and `#onnx.stored<"file", offset> : type`.

xDSL's own literals expand splats, read `0xFF800000` as an integer rather than -inf, lose the sign
of a zero, and know no strings. These keep every bit.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xrewrite.dialects.onnx.elements import BOOL, BY_TYPE, STRING, Array, Element
from xrewrite.dialects.onnx.files import data_file
from xrewrite.dialects.onnx.tensors import (
    LARGE_BYTES,
    Splat,
    Stored,
    Strings,
    Tensor,
    check_shape,
    tensor_of,
)
from xrewrite.dialects.onnx.types import split_tensor_type
from xrewrite.errors import ModelError

_MAX_LISTED = 100
"""Longer tensors are printed as one hexadecimal string, as MLIR does."""

STRING_PATTERN = r'"(?:[^"\\\n]++|\\.)*+"'
_BODY = re.compile(rf'(?:[^">/]++|{STRING_PATTERN}|//.*+)*+')
_TOKEN = re.compile(rf"{STRING_PATTERN}|[-+\w.]+")
_COMMENT = re.compile(rf"({STRING_PATTERN})|//.*")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_ESCAPED = {byte: f"\\{byte:02X}" for byte in (*range(32), 34, *range(127, 256))} | {92: "\\\\"}


def quote(data: bytes) -> str:
    return f'"{data.decode("latin-1").translate(_ESCAPED)}"'


def unquote(token: str) -> bytes:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return (
            bytes([int(code, 16)]) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)
        )

    if not token.startswith('"'):
        raise ValueError(f"{token} is not a string")
    return _ESCAPE.sub(unescape, token[1:-1].encode())


class WeightPrinter(Printer):
    """A printer that lets `refer` spell each large tensor, or return None to have it in line."""

    refer: Callable[[Tensor], str | None] = staticmethod(lambda _: None)

    def print_bytes_literal(self, bytestring: bytes) -> None:
        self.print_string(quote(bytestring))  # xDSL prints a byte at a time


ELIDED = "dense_resource<__elided__>"


def stored_reference(location: str, offset: int) -> str:
    return f"#onnx.stored<{quote(location.encode())}, {offset}>"


def print_tensor(printer: Printer, tensor: Tensor, *, own_syntax: bool = False) -> None:
    """Outside an op's `own_syntax` xDSL may be the reader, so avoid what it gets wrong."""
    reference = None
    if tensor.nbytes >= LARGE_BYTES and not isinstance(tensor, Splat):
        if printer.diagnostic.op_messages:
            reference = ELIDED
        elif isinstance(printer, WeightPrinter):
            reference = printer.refer(tensor)
    if reference is not None:
        printer.print_string(reference)
    elif (listed := _listed(tensor)) is not None and (
        own_syntax or tensor.element is STRING or "0x" not in listed
    ):
        printer.print_string(f"dense<{listed}>")
    else:
        printer.print_string('dense<"0x')
        for _, block in (tensor.reshaped(()) if isinstance(tensor, Splat) else tensor).blocks():
            printer.print_string(block.tobytes().hex().upper())
        printer.print_string('">')
    printer.print_string(" : ")
    printer.print_attribute(tensor.type)


def _listed(tensor: Tensor) -> str | None:
    """The elements in nested brackets, or once if all are equal. None if they are too many."""
    if tensor.size == 0:
        return ""
    if isinstance(tensor, Splat):
        tensor = tensor.reshaped(())
    if tensor.size > _MAX_LISTED and tensor.element is not STRING:
        return None
    words = _words(tensor.array().reshape(-1), tensor.element)
    if len(set(words)) == 1:
        return words[0]
    for size in reversed(tensor.shape):
        words = [f"[{', '.join(words[i : i + size])}]" for i in range(0, len(words), size)]
    return words[0]


def _words(flat: Array, element: Element) -> list[str]:
    match element.kind:
        case "string":
            return [quote(item) for item in flat]
        case "bool":
            return ["true" if item else "false" for item in flat]
        case "float":
            return [_float_word(item) for item in flat]
        case "complex":
            return [f"({_float_word(item.real)},{_float_word(item.imag)})" for item in flat]
        case _:
            return [str(int(item)) for item in flat]


def _float_word(number: Any) -> str:
    value = float(number)
    if not math.isfinite(value):
        return "0x" + np.asarray(number).tobytes()[::-1].hex().upper()
    if type(number)(float(short := f"{value:.6e}")) == number:
        return short
    digits = 17 if isinstance(number, np.float64) else 9
    exact = f"{value:.{digits}g}"
    return exact if "." in exact else f"{value:.{digits - 1}e}"


def parse_dense(parser: AttrParser) -> Tensor:
    """Parse what follows the keyword `dense`."""
    start = parser.pos
    body = parse_body(parser)
    element, shape = parse_static_type(parser)
    try:
        return decode_dense(body, element, shape)
    except (ValueError, OverflowError) as error:
        parser.raise_error(f"bad tensor literal: {error}", start)


def parse_body(parser: AttrParser) -> str:
    """The text between angle brackets, taken whole: lexing each element is slow."""
    parser.parse_punctuation("<")
    text, start = parser.lexer.input.content, parser.pos
    end = cast(re.Match[str], _BODY.match(text, start)).end()
    parser._resume_from(end)
    parser.parse_punctuation(">")
    body = text[start:end]
    return (_COMMENT.sub(r"\1", body) if "//" in body else body).strip()


def parse_static_type(parser: AttrParser) -> tuple[Element, tuple[int, ...]]:
    parser.parse_punctuation(":")
    start = parser.pos
    element_type, sizes = split_tensor_type(parser.parse_type()) or (None, None)
    if element_type not in BY_TYPE or sizes is None or None in sizes:
        parser.raise_error("expected a tensor type with a static shape and ONNX elements", start)
    shape = cast(tuple[int, ...], sizes)
    check_shape(shape)
    return BY_TYPE[element_type], shape


def parse_stored(parser: AttrParser) -> Tensor:
    """Parse what follows `#onnx.stored`. The file is named relative to the text being read."""
    with parser.in_angle_brackets():
        location = parser.parse_optional_bytes_literal() or parser.parse_str_literal().encode()
        parser.parse_punctuation(",")
        offset = parser.parse_integer(allow_boolean=False, allow_negative=False)
    element, shape = parse_static_type(parser)
    if element is STRING:
        raise ModelError("strings can't be stored in a data file")
    file = data_file(Path(parser.lexer.input.name), location.decode(errors="replace"))
    return Stored(element, shape, file, offset)


def decode_dense(body: str, element: Element, shape: tuple[int, ...]) -> Tensor:
    size = math.prod(shape)
    if element is not STRING and body.startswith('"0x'):
        flat = decode_bytes(bytes.fromhex(body[3:-1]), element, size)
    else:
        nesting, flat = decode_listed(body, element)
        if nesting not in ((), shape) and (size or flat.size):
            raise ValueError(f"it has the shape {list(nesting)}, but its type has {list(shape)}")
    if flat.size == size:
        return tensor_of(flat.reshape(shape))
    if flat.size != 1:
        raise ValueError(f"it has {flat.size} elements, but its type has {size}")
    if element is not STRING:
        return Splat(element, shape, flat.tobytes())
    if size > 1 << 24:
        raise ValueError("it has more than 2^24 strings")
    return Strings(element, shape, (flat[0],) * size)


def decode_bytes(data: bytes, element: Element, size: int) -> Array:
    """MLIR's layout: at least a byte for each element, though booleans may be packed."""
    raw = np.frombuffer(data, np.uint8)
    if element is BOOL:
        if len(data) == (size + 7) // 8 != size:
            return np.unpackbits(raw, count=size, bitorder="little") != 0
        return raw != 0
    return (raw & (1 << element.bits) - 1 if element.bits < 8 else raw).view(element.dtype)


def decode_listed(body: str, element: Element) -> tuple[tuple[int, ...], Array]:
    """The shape that the brackets give, and the elements."""
    skeleton = _TOKEN.sub("0", body)
    if element.kind == "complex":
        skeleton = re.sub(r"\(\s*0\s*,\s*0\s*\)", "0", skeleton)
    try:
        nesting = np.shape(json.loads(skeleton or "[]"))
    except ValueError:
        raise ValueError("its brackets or commas don't form a tensor") from None
    tokens = _TOKEN.findall(body)
    match element.kind:
        case "string":
            return nesting, np.array([unquote(token) for token in tokens], dtype=object)
        case "float":
            return nesting, _floats(tokens, element.dtype)
        case "complex":
            return nesting, _floats(tokens, element.limits.dtype).view(element.dtype)
        case _:
            return nesting, _integers(tokens, element)


def _floats(tokens: Sequence[str], dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore"):
        flat = np.array([0.0 if "x" in t else float(t) for t in tokens]).astype(dtype)
    bits = flat.view(f"u{dtype.itemsize}")
    for i, token in enumerate(tokens):
        if "x" in token:
            bits[i] = int(token, 16)
    return flat


def _integers(tokens: Sequence[str], element: Element) -> Array:
    truth = {"true": 1, "false": 0}
    values = [truth[t] if t in truth else int(t, 16 if "x" in t else 10) for t in tokens]
    width = 1 if element is BOOL else element.bits
    # MLIR's integers are signless: 255 and -1 are the same i8.
    lowest = 0 if element.kind == "uint" else -(1 << width - 1)
    if values and not (lowest <= min(values) and max(values) < 1 << width):
        raise ValueError(f"an element is out of range for {element.type}")
    mask = (1 << width) - 1
    unsigned = np.array([value & mask for value in values], f"u{element.dtype.itemsize}")
    return unsigned.view(element.dtype)
