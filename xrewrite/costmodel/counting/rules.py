"""The table of counting rules, and what they share."""

from collections.abc import Callable, Iterable
from typing import Any

from xdsl.dialects.builtin import NoneType
from xdsl.ir import SSAValue

from xrewrite.analysis.dims import Dim, product
from xrewrite.analysis.shapes import Known
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import Element
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.undecided import NotKnownError

WORK_RULES = OpTable[Callable[[Any, Known], Work[Dim]]]()
work_rule = WORK_RULES.register


def element_of(value: SSAValue | None, known: Known) -> Element:
    if (element := known.element(value)).kind == "string":
        raise NotKnownError
    return element


def size_of(value: SSAValue | None, known: Known) -> Dim:
    return product(known.shape(value))


def bytes_of(values: Iterable[SSAValue | None], known: Known) -> Dim:
    total: Dim = 0
    for value in values:
        if value is not None and type(value.type) is not NoneType:
            size, bits = size_of(value, known), element_of(value, known).bits
            total += size * bits // 8 if bits % 8 else size * (bits // 8)
    return total


def streaming(op: OnnxOp, known: Known, kind: Kind, flops: Dim, **more: Any) -> Work[Dim]:
    """The work of a kernel that reads each input and writes each used output, once."""
    outputs = [result for result in op.results if result.index == 0 or result.first_use]
    moved = bytes_of([*dict.fromkeys(op.inputs), *outputs], known)
    dtype = element_of(op.input(0) or op.output, known).name
    return Work(kind, dtype, flops, moved, elements=size_of(op.output, known), **more)


def microsoft(names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names.split()]
