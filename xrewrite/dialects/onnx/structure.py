"""Constants, terminators, control flow, and ops of other domains."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, OpTraits, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoMemoryEffect, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from xrewrite.dialects.onnx import literals
from xrewrite.dialects.onnx.attributes import (
    SparseAttr,
    TensorAttr,
    constant_type,
    from_python,
    parse_attribute,
    parse_dictionary,
)
from xrewrite.dialects.onnx.base import Attr, Input, OnnxOp, integers, string, traits
from xrewrite.dialects.onnx.elements import BY_TYPE
from xrewrite.dialects.onnx.families import ONE, Tensorial
from xrewrite.dialects.onnx.labels import NODE_NAME
from xrewrite.dialects.onnx.tensors import Tensor, tensor_of
from xrewrite.dialects.onnx.types import NONE, UNKNOWN, split_tensor_type

NOTHING = range(1)


def _print_dictionary(printer: Printer, entries: dict[str, Attribute]) -> None:
    def print_entry(entry: tuple[str, Attribute]) -> None:
        printer.print_identifier_or_string_literal(entry[0])
        printer.print_string(" = ")
        if isinstance(entry[1], TensorAttr):
            literals.print_tensor(printer, entry[1].data, own_syntax=True)
        else:
            printer.print_attribute(entry[1])

    if entries:
        printer.print_string(" ")
        with printer.in_braces():
            printer.print_list(entries.items(), print_entry)


class ConstantOp(OnnxOp):
    """A Constant node if it has a node name, even an empty one; otherwise an initializer."""

    input_count = NOTHING
    output_count = ONE

    _SHORT_FORMS = (
        ("value_int", np.int64),
        ("value_ints", np.int64),
        ("value_float", np.float32),
        ("value_floats", np.float32),
    )

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        return cls(result_types=[tensor.type], properties={"value": TensorAttr(tensor)})

    @property
    def tensor(self) -> Tensor | None:
        """The value, unless it is sparse, elided or a string attribute."""
        if type(value := self.properties.get("value")) is TensorAttr:
            return value.data
        for key, dtype in self._SHORT_FORMS:
            if key in self.properties:
                try:
                    return tensor_of(np.array(self.attr(key), dtype))
                except (TypeError, ValueError):
                    raise VerifyException(f"{key} can't be {self.properties[key]}") from None
        return None

    def verify_(self) -> None:
        super().verify_()
        if (tensor := self.tensor) is not None and self.output.type is not tensor.type:
            element, sizes = split_tensor_type(self.output.type) or (None, None)
            fits = sizes is None or (
                len(sizes) == len(tensor.shape)
                and all(size in (None, actual) for size, actual in zip(sizes, tensor.shape))
            )
            if not fits or BY_TYPE.get(element or UNKNOWN, tensor.element) is not tensor.element:
                raise VerifyException(f"a {tensor.type} is given as a {self.output.type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        entries = parse_dictionary(parser)
        if parser.parse_optional_punctuation(":"):
            return cls.create(result_types=[parser.parse_type()], attributes=entries)
        value = parse_attribute(parser)
        if (type := constant_type(value)) is UNKNOWN:
            parser.raise_error("expected a tensor")
        key = "sparse_value" if isinstance(value, SparseAttr) else "value"
        return cls.create(result_types=[type], attributes=entries | {key: value})

    def print(self, printer: Printer) -> None:
        tensor = self.tensor
        if tensor and list(self.properties) == ["value"] and tensor.type == self.output.type:
            printer.print_op_attributes(self.attributes)
            printer.print_string(" ")
            literals.print_tensor(printer, tensor, own_syntax=True)
        else:
            _print_dictionary(printer, self.attributes | self.properties)
            printer.print_string(" : ")
            printer.print_attribute(self.output.type)


class ConstantOfShapeOp(Tensorial):
    rounding = "never"
    input_count = ONE
    same_element = None

    value = Attr[Tensor](Tensor, tensor_of(np.zeros(1, np.float32)))

    def verify_(self) -> None:
        super().verify_()
        if self.value.size != 1:
            raise VerifyException("its value must have one element")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, arguments = parser.pos, parser.parse_op_args_list()
        entries = parse_dictionary(parser)
        parser.parse_punctuation(":")
        signature = parser.parse_function_type()
        operands = parser.resolve_operands(arguments, signature.inputs.data, start)
        return cls.create(
            operands=operands, result_types=signature.outputs.data, attributes=entries
        )

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.operands)
        _print_dictionary(printer, self.attributes | self.properties)
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)


class NoValueOp(OnnxOp):
    """Stands for an omitted input."""

    input_count = NOTHING
    output_count = ONE

    @classmethod
    def of(cls) -> Self:
        return cls(result_types=[NONE], properties={"value": UnitAttr()})


class Terminator(OnnxOp):
    traits = OpTraits(lambda: (IsTerminator(), NoMemoryEffect()))
    output_count = NOTHING

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, attributes = parser.pos, parse_dictionary(parser)
        names = parser.parse_optional_undelimited_comma_separated_list(
            parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
        )
        operands = ()
        if names:
            parser.parse_punctuation(":")
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            operands = parser.resolve_operands(names, types, start)
        return cls.create(operands=operands, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes | self.properties)
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_operand)
            printer.print_string(" : ")
            printer.print_list(self.operand_types, printer.print_attribute)


class ReturnOp(Terminator):
    """Unlike `func.return`, it may return types more or less precise than the signature's."""


class YieldOp(Terminator):
    """Ends a subgraph, and carries the subgraph's labels."""


class ControlFlow(OnnxOp):
    traits = traits(RecursiveMemoryEffect())
    region_names = ("body",)

    def verify_(self) -> None:
        super().verify_()
        for region in self.regions:
            if len(region.blocks) != 1 or not isinstance(region.block.last_op, Terminator):
                raise VerifyException("each region must be one block that ends in onnx.Yield")


class IfOp(ControlFlow):
    input_count = ONE
    region_names = ("then_branch", "else_branch")

    condition = Input(0)

    def verify_(self) -> None:
        super().verify_()
        for region in self.regions:
            if region.block.args or len(yielded(region.block)) != len(self.results):
                raise VerifyException("each branch takes nothing, and yields one value per output")


class LoopOp(ControlFlow): ...


class ScanOp(ControlFlow):
    scan_input_axes = integers()


class SequenceMapOp(ControlFlow): ...


def yielded(block: Block) -> Sequence[SSAValue]:
    return () if block.last_op is None else tuple(block.last_op.operands)


class CustomOp(OnnxOp):
    """A node that we only carry: of another domain, of an unknown opset, or a function call."""

    traits = OpTraits(tuple)  # it may have any effect

    REGIONS = "onnx.regions"
    """The attribute that each region stands for; `name[]` is an item of a list of graphs."""

    function_name = string()
    domain_name = string("")

    _OWN = ("function_name", "domain_name", NODE_NAME)
    _ESCAPE = "onnx.attribute."

    @classmethod
    def wrap(
        cls, domain: str, op_type: str, attributes: dict[str, Attribute]
    ) -> dict[str, Attribute]:
        """The properties for a node, whose attributes may happen to have the names of ours."""
        escaped = {cls._ESCAPE * (key in cls._OWN) + key: v for key, v in attributes.items()}
        return {"function_name": from_python(op_type), "domain_name": from_python(domain)} | escaped

    def unwrap(self) -> dict[str, Attribute]:
        entries = self.properties.items()
        return {k.removeprefix(self._ESCAPE): v for k, v in entries if k not in self._OWN}

    @property
    def standard_name(self) -> str | None:
        return self.function_name if self.domain_name in ("", "ai.onnx") else None

    @property
    def key(self) -> str:
        return f"{self.domain_name or 'ai.onnx'}.{self.attr('function_name', '')}"


class EntryPointOp(OnnxOp):
    """Names the function that is the model's main graph."""

    traits = OpTraits(tuple)
