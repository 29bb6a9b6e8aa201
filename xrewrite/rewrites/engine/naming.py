"""The names of new and changed values. A value that keeps its name keeps its meaning."""

from typing import cast

from xdsl.ir import OpResult, SSAValue

from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.structure import ConstantOp


def inherit_names(new: OpResult, old: OpResult, info: labels.ValueInfo) -> None:
    """A new value takes the name of the one that it replaces, and so does a nameless node."""
    heir = cast(OnnxOp, new.op)
    if info != labels.UNNAMED:
        labels.set_info(new, info)
    if (type(heir) is ConstantOp) != (type(old.op) is ConstantOp):
        return
    is_same_op = type(heir) is type(old.op)
    for key in (labels.NODE_NAME, labels.PROTO) if is_same_op else (labels.NODE_NAME,):
        if key in old.op.attributes:
            heir.attributes.setdefault(key, old.op.attributes[key])


def named_after(op: OnnxOp, value: SSAValue) -> SSAValue:
    """`value`, whose new node takes the name and the other labels of `op`."""
    kept = {key: label for key, label in op.attributes.items() if key != labels.RESULTS}
    cast(OpResult, value).op.attributes = kept
    return value


def name_as_initializer(new: OpResult, old: OpResult) -> None:
    """Even if `old` was a Constant node: quantizers refuse a bias beside a weight in one."""
    dropped = (labels.NODE_NAME, labels.PROTO) if is_constant_node(old) else ()
    new.op.attributes = {key: v for key, v in old.op.attributes.items() if key not in dropped}
    new.name_hint = old.name_hint


def is_constant_node(value: SSAValue) -> bool:
    return type(op := value.owner) is ConstantOp and labels.NODE_NAME in op.attributes


def add_suffix(value: SSAValue, suffix: str) -> None:
    if isinstance(value, OpResult) and (info := labels.info_of(value)).name:
        labels.set_info(value, info._replace(name=f"{info.name}_{suffix}"))
