"""Blocks as ONNX graphs: the main graph, local functions and subgraphs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, ModuleOp, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation

from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.attributes import to_python
from xrewrite.dialects.onnx.base import opset_of
from xrewrite.dialects.onnx.history import least_ir_version
from xrewrite.dialects.onnx.labels import UNNAMED, Label, ValueInfo
from xrewrite.dialects.onnx.structure import (
    ConstantOp,
    EntryPointOp,
    NoValueOp,
    Terminator,
    yielded,
)
from xrewrite.dialects.onnx.types import UNKNOWN
from xrewrite.errors import ModelError

IR_VERSION = "onnx.ir_version"
EXTERNAL_DATA = "onnx.external_data"
"""On the module: the model kept its weights in a separate file."""
FUNCTION = "onnx.function"
"""On a local function: its domain, name and overload."""
INPUT_ORDER = "onnx.input_order"
"""On the main graph before IR version 4, where each initializer is listed among the inputs."""


class Signature(NamedTuple):
    name: str
    inputs: Sequence[ValueInfo]
    outputs: Sequence[ValueInfo]
    proto: bytes = b""


def signature_of(block: Block) -> Signature:
    """A function has its labels where onnx-mlir puts them; a subgraph, on its terminator."""
    holder = block.parent_op()
    if isinstance(holder, FuncOp):
        name = labels.label(holder, labels.GRAPH_NAME, holder.sym_name.data)
        inputs = _read(holder.arg_attrs, block.arg_types)
        outputs = _read(holder.res_attrs, holder.function_type.outputs.data)
    elif (holder := block.last_op) is not None:
        name = labels.label(holder, labels.GRAPH_NAME, "body")
        inputs = labels.value_infos(holder, labels.ARGUMENTS, len(block.args))
        outputs = labels.value_infos(holder, labels.RESULTS, len(yielded(block)))
    else:
        raise ModelError("a graph is empty")
    return Signature(name, inputs, outputs, labels.label(holder, labels.PROTO, b""))


def input_info(argument: BlockArgument) -> ValueInfo:
    """What `signature_of` says of one input, without reading the others."""
    holder = argument.block.parent_op()
    if isinstance(holder, FuncOp):
        attrs = holder.arg_attrs.data[argument.index :][:1] if holder.arg_attrs else ()
        return _read(ArrayAttr(attrs), [argument.type])[0]
    return (
        signature_of(argument.block).inputs[argument.index] if argument.block.last_op else UNNAMED
    )


def _read(attrs: ArrayAttr[DictionaryAttr] | None, types: Sequence[Attribute]) -> list[ValueInfo]:
    infos = [*map(ValueInfo.from_attribute, attrs or ()), *[UNNAMED] * len(types)]
    return [info._replace(type=type) for info, type in zip(infos, types)]


def _write(old: ArrayAttr[DictionaryAttr] | None, infos: Sequence[ValueInfo]) -> Attribute:
    previous = [*(attrs.data for attrs in old or ()), *[{}] * len(infos)]
    return ArrayAttr(
        DictionaryAttr(
            {key: value for key, value in entries.items() if not key.startswith("onnx.")}
            | info._replace(type=None).entries()
        )
        for entries, info in zip(previous, infos)
    )


def set_signature(block: Block, signature: Signature) -> None:
    holder = block.parent_op()
    if isinstance(holder, FuncOp):
        outputs = [info.type or UNKNOWN for info in signature.outputs]
        holder.function_type = FunctionType.from_lists(block.arg_types, outputs)
        for key, old, infos in (
            ("arg_attrs", holder.arg_attrs, signature.inputs),
            ("res_attrs", holder.res_attrs, signature.outputs),
        ):
            if old or any(info._replace(type=None) != UNNAMED for info in infos):
                holder.properties[key] = _write(old, infos)
        if signature.name != holder.sym_name.data:
            holder.attributes[labels.GRAPH_NAME] = Label(signature.name)
    else:
        holder = block.last_op
        assert holder is not None
        holder.attributes[labels.GRAPH_NAME] = Label(signature.name)
        holder.attributes[labels.RESULTS] = Label(tuple(signature.outputs))
        if signature.inputs:
            holder.attributes[labels.ARGUMENTS] = Label(tuple(signature.inputs))
    if signature.proto:
        holder.attributes[labels.PROTO] = Label(signature.proto)


def ir_version(module: ModuleOp) -> int:
    if (stated := module.attributes.get(IR_VERSION)) is None:
        return least_ir_version(opset_of(module))
    if not isinstance(version := to_python(stated), int):
        raise ModelError(f"{IR_VERSION} must be an integer")
    return version


def functions(module: ModuleOp) -> Iterator[FuncOp]:
    return (op for op in module.ops if isinstance(op, FuncOp) and not op.is_declaration)


def top_level_graphs(module: ModuleOp) -> list[FuncOp]:
    """The functions that are not a model's local ones."""
    return [op for op in functions(module) if FUNCTION not in op.attributes]


def main_graph(module: ModuleOp) -> FuncOp:
    graphs = {op.sym_name.data: op for op in top_level_graphs(module)}
    if len(graphs) == 1:
        return next(iter(graphs.values()))
    entries = [op.attr("func") for op in module.ops if isinstance(op, EntryPointOp)]
    named = [entry.root_reference.data for entry in entries if isinstance(entry, SymbolRefAttr)]
    for name in named or ("main_graph", "main"):
        if name in graphs:
            return graphs[name]
    raise ModelError(
        f"an ONNX model has one main graph, but the module has {len(graphs)} functions; "
        "call one @main_graph, or name it in an onnx.EntryPoint"
    )


def is_node(op: Operation) -> bool:
    """Whether `op` does work when the model runs."""
    return op.name.startswith(("onnx.", "xrw.")) and not isinstance(
        op, ConstantOp | Terminator | EntryPointOp | NoValueOp
    )


def all_ops(root: Operation) -> list[Operation]:
    """As `list(root.walk())`, in a third of the time."""
    found = [root]
    for block in (block for region in root.regions for block in region.blocks):
        op = block.first_op
        while op is not None:
            if op.regions:
                found += all_ops(op)
            else:
                found.append(op)
            op = op._next_op
    return found
