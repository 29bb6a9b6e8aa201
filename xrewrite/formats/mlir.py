"""`.mlir` text, as onnx-mlir writes and reads it."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import (
    AnyFloat,
    ArrayAttr,
    Builtin,
    DenseIntOrFPElementsAttr,
    ModuleOp,
    StringAttr,
    TensorType,
    UnregisteredOp,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from xrewrite.analysis.value_types import fill_unknown_types
from xrewrite.dialects.onnx import literals
from xrewrite.dialects.onnx.attributes import SparseAttr, TensorAttr, to_python
from xrewrite.dialects.onnx.base import InvalidOpError, OnnxOp
from xrewrite.dialects.onnx.elements import INT64
from xrewrite.dialects.onnx.files import DataFile
from xrewrite.dialects.onnx.host_fixes import read_hexadecimal_floats
from xrewrite.dialects.onnx.tensors import LARGE_BYTES, Stored, Tensor, tensor_of
from xrewrite.dialects.onnx.types import tensor_type
from xrewrite.errors import ModelError, PlacedError
from xrewrite.formats.text import check_nesting

_TENSOR_TYPE = re.compile(r"tensor<[\w?*]+>")
_LOCATION_ALIAS = re.compile(r"^#loc\d* = loc\(.*", re.MULTILINE)


class _Lexer(MLIRLexer):
    # xDSL's pattern takes exponential time on a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """xDSL takes escaped UTF-8 for bytes, which can't be the name of an attribute."""
        token = super()._lex_string_literal(start_pos)
        if token.kind is MLIRTokenKind.BYTES_LIT:
            with suppress(UnicodeDecodeError):
                literals.unquote(token.text).decode()
                return MLIRToken(MLIRTokenKind.STRING_LIT, token.span)
        return token


class _Parser(Parser):
    def __init__(self, context: Context, text: str, name: str) -> None:
        super().__init__(context, "", name)
        self._parser_state.lexer = _Lexer(type(self.lexer.input)(text, name))
        self._resume_from(0)
        self.positions: dict[Operation, int] = {}
        self.data_files: set[DataFile] = set()
        self._tensor_types: dict[str, Any] = {}

    def parse_operation(self) -> Operation:
        start = self.pos
        try:
            op = super().parse_operation()
        except (DiagnosticException, ModelError) as error:
            self.raise_error(str(error), start)
        self.positions[op] = start
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if name.startswith("onnx.") and self.ctx.get_optional_op(name) is None:
            return UnregisteredOp.with_name(name)  # onnx-mlir gains ops all the time
        return super()._get_op_by_name(name)

    def _parse_optional_builtin_type(self) -> Any:
        """Build each tensor type once: that is most of the cost of parsing."""
        spelling = _TENSOR_TYPE.match(self.lexer.input.content, self.pos)
        if spelling is None:
            return super()._parse_optional_builtin_type()
        if spelling[0] in self._tensor_types:
            self._resume_from(spelling.end())
        else:
            self._tensor_types[spelling[0]] = super()._parse_optional_builtin_type()
        return self._tensor_types[spelling[0]]

    def parse_optional_attribute(self) -> Attribute | None:
        token = self._current_token
        if token.kind is MLIRTokenKind.BARE_IDENT and self._in_onnx_op():
            if self.parse_optional_keyword("dense"):
                return TensorAttr(literals.parse_dense(self))
            if self.parse_optional_keyword("sparse"):
                return self._parse_sparse()
        attribute = super().parse_optional_attribute()
        if type(attribute) is TensorAttr and isinstance(attribute.data, Stored):
            self.data_files.add(attribute.data.file)
        elif token.kind is MLIRTokenKind.STRING_LIT and self.parse_optional_punctuation(":"):
            self.parse_type()  # as in `"text" : !onnx.String`
        return attribute

    def _in_onnx_op(self) -> bool:
        # A function's signature counts, for the defaults of its arguments.
        return self._parser_state.dialect_stack[-1] in ("onnx", "xrw", "func")

    def _parse_sparse(self) -> Attribute:
        """MLIR's `sparse<indices, values> : type`."""
        start, body = self.pos, literals.parse_body(self)
        element, shape = literals.parse_static_type(self)
        listed = re.fullmatch(r"(\[\s*\[.*?\]\s*\]|\d+)\s*,(.*)|", body, re.DOTALL)
        try:
            if listed is None:
                raise ValueError("expected a list of coordinates and a list of values")
            _, coordinates = literals.decode_listed(listed[1] or "", INT64)
            count = coordinates.size // max(len(shape), 1) if coordinates.size != 1 else 1
            indices = np.resize(coordinates, (count, len(shape)))
            values = literals.decode_dense((listed[2] or "").strip(), element, (count,))
        except ValueError as error:
            self.raise_error(f"bad sparse literal: {error}", start)
        dense_type = tensor_type(element.type, shape)
        return SparseAttr(TensorAttr(values), TensorAttr(tensor_of(indices)), dense_type)

    def parse_location_aliases(self) -> None:
        """MLIR prints these after their uses, and xDSL needs them first."""
        for alias in _LOCATION_ALIAS.finditer(self.lexer.input.content):
            self._resume_from(alias.start())
            super()._parse_alias_def()
        self._resume_from(0)

    def _parse_alias_def(self) -> None:
        if alias := _LOCATION_ALIAS.match(self.lexer.input.content, self.pos):
            self._resume_from(alias.end())
        else:
            super()._parse_alias_def()


def parse(
    context: Context, text: str, name: str, first_line: int = 1
) -> tuple[ModuleOp, set[DataFile]]:
    """A verified module and the data files that it refers to. Errors start with `line:column`."""
    check_nesting(text, "//")
    read_hexadecimal_floats()

    def failure(position: int, cause: object) -> ModelError:
        line, column = text.count("\n", 0, position), position - text.rfind("\n", 0, position)
        return PlacedError(f"{first_line + line}:{column}", str(cause))

    try:
        parser = _Parser(context, text, name)
        if parser._current_token.kind is MLIRTokenKind.EOF:
            return ModuleOp([]), set()
        parser.parse_location_aliases()
        module = parser.parse_module()
    except ParseError as error:
        raise failure(error.span.start, error.msg) from None
    except (DiagnosticException, ValueError, OverflowError, NotImplementedError) as error:
        raise ModelError(f"can't be parsed: {error}") from None
    try:
        module.verify()
        _verify_order(module.body.block, set())
    except InvalidOpError as error:
        raise failure(parser.positions.get(error.op, 0), error) from None
    except DiagnosticException as error:
        raise ModelError(str(error)) from None
    return module, parser.data_files


def _verify_order(block: Block, defined: set[SSAValue]) -> None:
    """xDSL doesn't check that a value is defined before its use."""
    defined.update(block.args)
    for op in block.ops:
        if isinstance(op, OnnxOp) and not defined.issuperset(op.operands):
            raise InvalidOpError(op, "it reads a value before that is defined")
        for region in op.regions:
            for inner in region.blocks:
                _verify_order(inner, defined)
        defined.update(op.results)


class _Printer(literals.WeightPrinter):
    _spellings: dict[int, tuple[Attribute, str]]

    def print_identifier_or_string_literal(self, string: str | StringAttr) -> None:
        text = string if isinstance(string, str) else string.data
        if text.isascii() or not text.isprintable() or re.search(r'["\\]', text):
            super().print_identifier_or_string_literal(text)
        else:
            self.print_string(f'"{text}"')  # stock xDSL reads these only unescaped

    def print_attribute(self, attribute: Attribute) -> None:
        if type(attribute) is TensorType:  # spelling these is most of the cost of printing
            if id(attribute) not in self._spellings:
                self._spellings[id(attribute)] = attribute, str(attribute)
            self.print_string(self._spellings[id(attribute)][1])
        elif type(attribute) is DenseIntOrFPElementsAttr and (data := _as_bytes(attribute)):
            self.print_string(f'dense<"0x{data.hex().upper()}"> : ')
            self.print_attribute(attribute.type)
        elif type(attribute) is ArrayAttr and all(
            getattr(a, "type", None) == i64 for a in attribute
        ):
            self.print_string(str(list(to_python(attribute))))  # as MLIR does: [0, 2, 1]
        else:
            super().print_attribute(attribute)


def _as_bytes(dense: DenseIntOrFPElementsAttr[Any]) -> bytes | None:
    """The data, if xDSL would be slow to list the elements, or would misread its own list."""
    data, element = dense.data.data, dense.get_element_type()
    if len(data) >= LARGE_BYTES:
        return data
    if not isinstance(getattr(element, "element_type", element), AnyFloat):
        return None
    # It spells infinities, NaNs and large whole numbers as hexadecimal, and reads that as integers.
    # And it takes [0.0, -0.0] for one value, repeated.
    first = data[: element.compile_time_size]
    is_splat = data == first * len(dense)
    if "0x" in str(dense).partition(">")[0] or (not is_splat and dense.is_splat()):
        return first if is_splat else data
    return None


def write(
    module: ModuleOp,
    stream: IO[str],
    refer: Callable[[Tensor], str | None],
    **options: bool,
) -> None:
    """`options` are those of xDSL's printer."""
    fill_unknown_types(module)
    printer = _Printer(stream, **cast(Any, options))
    printer.refer, printer._spellings = refer, {}
    printer.print_op(module)
    printer.print_metadata([Builtin])
    stream.write("\n")
