"""Writing facts into the types of values."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp, UnrankedTensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import Rewriter

from xrewrite.analysis.fact import Fact
from xrewrite.dialects.onnx.base import OPSETS, OnnxOp
from xrewrite.dialects.onnx.types import UNKNOWN, UnknownType, tensor_type


def type_of(fact: Fact) -> Attribute:
    if fact.element is None:
        return UNKNOWN
    sizes = fact.shape and tuple(dim if type(dim) is int else None for dim in fact.shape)
    return tensor_type(fact.element.type, sizes)


def inner_values(module: ModuleOp) -> Iterator[SSAValue]:
    """The values whose types may change: only ONNX ops define and read them."""
    for op in module.walk():
        if isinstance(op, OnnxOp):
            arguments = (arg for region in op.regions for b in region.blocks for arg in b.args)
            for value in (*arguments, *op.results):
                if all(isinstance(use.operation, OnnxOp) for use in value.uses):
                    yield value


def fill_unknown_types(module: ModuleOp) -> None:
    """Give a model that came from ONNX, where inner values need no types, those that follow."""
    if OPSETS not in module.attributes:
        return
    values = [v for v in inner_values(module) if type(v.type) in (UnknownType, UnrankedTensorType)]
    if values:
        from xrewrite.analysis.facts import Facts

        facts = Facts()
        for value, type_ in [(value, type_of(facts[value])) for value in values]:
            if type_ is not UNKNOWN:
                Rewriter.replace_value_with_new_type(value, type_)
