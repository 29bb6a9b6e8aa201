"""A `ModelProto` as a module."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, SymbolRefAttr, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xrewrite.dialects.onnx import graphs, labels
from xrewrite.dialects.onnx.attributes import (
    ProtoAttr,
    SparseAttr,
    TensorAttr,
    constant_type,
    from_python,
    to_python,
)
from xrewrite.dialects.onnx.base import DEFAULT_OPSET, OPSETS, OnnxOp, producer
from xrewrite.dialects.onnx.catalog import BY_OP_TYPE, ONNX_MLIR, op_class
from xrewrite.dialects.onnx.graphs import Signature, set_signature
from xrewrite.dialects.onnx.history import KNOWN_OPSETS
from xrewrite.dialects.onnx.labels import Label, ValueInfo
from xrewrite.dialects.onnx.structure import (
    ConstantOp,
    CustomOp,
    EntryPointOp,
    NoValueOp,
    ReturnOp,
    Terminator,
    YieldOp,
)
from xrewrite.dialects.onnx.tensors import Strings
from xrewrite.dialects.onnx.types import NONE, UNKNOWN, without_shape
from xrewrite.errors import ModelError, located
from xrewrite.formats.protobuf import wire
from xrewrite.formats.protobuf.attributes import has_remainder, read_attribute
from xrewrite.formats.protobuf.messages import check_text, pb, remainder
from xrewrite.formats.protobuf.order import sort_nodes
from xrewrite.formats.protobuf.tensors import DATA_FIELDS, TensorReader
from xrewrite.formats.protobuf.types import read_element, read_value_info

_GRAPH_FIELDS = ("node", "name", "initializer", "sparse_initializer", "input", "output")
_NODE_FIELDS = ("input", "output", "name", "op_type", "attribute")


class _UndefinedValueError(ModelError): ...


def read_model(serialized: bytes, tensors: TensorReader) -> ModuleOp:
    try:
        return _ModelReader(_parse(serialized), tensors).read()
    except _UndefinedValueError:
        model = _parse(serialized)
        for graph in (model.graph, *model.functions):
            sort_nodes(graph)
        return _ModelReader(model, tensors).read()


def _parse(serialized: bytes) -> pb.ModelProto:
    try:
        model = pb.ModelProto.FromString(serialized)
    except DecodeError:
        limit = f"subgraphs nested more than {wire.MAX_GRAPH_DEPTH} deep"
        raise ModelError(f"not an ONNX model: it is damaged, or has {limit}") from None
    if not model.HasField("graph"):
        raise ModelError("not an ONNX model: it has no graph")
    if not model.opset_import:
        raise ModelError("it names no opset; is the file cut?")
    check_text(serialized)
    return model


@dataclass
class _Scope:
    """A graph being read."""

    outer: "_Scope | None"
    opset: int
    declared: dict[str, ValueInfo]
    block: Block = field(default_factory=Block)
    values: dict[str, SSAValue] = field(default_factory=dict)

    def define(self, name: str, value: SSAValue) -> None:
        if self.values.setdefault(name, value) is not value:
            raise ModelError(f"the value {name!r} is defined twice, in different ways")

    def has_constant(self, name: str, op: ConstantOp) -> bool:
        """Some exporters repeat a constant, which the standard forbids and runtimes allow."""
        if (earlier := producer(self.values.get(name), ConstantOp)) is None:
            return False
        old, new = earlier.tensor, op.tensor
        if old is None or new is None or isinstance(old, Strings):
            return earlier.properties == op.properties
        return old.type == new.type and old.array().tobytes() == new.array().tobytes()

    def find(self, name: str) -> SSAValue:
        if (value := self.values.get(name)) is not None:
            return value
        if not name:
            self.block.add_op(absent := NoValueOp.of())
            return self.values.setdefault(name, absent.output)
        if self.outer is None:
            raise _UndefinedValueError(f"nothing defines the value {name!r}")
        return self.outer.find(name)

    def info(self, name: str) -> ValueInfo:
        return self.declared.get(name) or ValueInfo(name)

    def take_arguments(self, inputs: Sequence[ValueInfo], *, trusted: bool) -> None:
        """A loop may carry values whose shapes change, whatever its body declares."""
        types = [info.type or UNKNOWN for info in inputs]
        self.block = Block(arg_types=types if trusted else map(without_shape, types))
        for info, argument in zip(inputs, self.block.args):
            self.define(info.name, argument)


class _ModelReader:
    """Takes the message apart as it reads, so that what is left can be carried along."""

    def __init__(self, model: pb.ModelProto, tensors: TensorReader) -> None:
        self.model, self.tensors = model, tensors
        self.local_functions = {(function.domain, function.name) for function in model.functions}
        self.known_attributes: dict[bytes, tuple[Attribute, bytes]] = {}

    def read(self) -> ModuleOp:
        model = self.model
        inputs = [value.name for value in model.graph.input]
        block, signature = self._graph(model.graph, None, _default_opset(model.opset_import), 0)
        main = _function("main_graph", block, signature)
        if len(inputs) > len(block.args):
            main.attributes[graphs.INPUT_ORDER] = from_python(inputs)
        ops: list[Operation] = [main]
        ops += (self._local_function(proto, i) for i, proto in enumerate(model.functions))
        ops.append(EntryPointOp(properties={"func": SymbolRefAttr("main_graph")}))
        attributes = {
            graphs.IR_VERSION: from_python(model.ir_version),
            OPSETS: _opsets(model.opset_import),
        }
        with located("training_info"):
            for training in model.training_info:
                self.tensors.embed(training)
        if self.tensors.data_files:
            attributes[graphs.EXTERNAL_DATA] = UnitAttr()
        if rest := remainder(model, "graph", "functions", "ir_version", "opset_import"):
            attributes[labels.PROTO] = Label(rest)
        return ModuleOp(ops, attributes)

    def _local_function(self, proto: pb.FunctionProto, index: int) -> FuncOp:
        scope = _Scope(None, _default_opset(proto.opset_import), _declared(proto.value_info))
        inputs, outputs = (list(map(scope.info, names)) for names in (proto.input, proto.output))
        scope.take_arguments(inputs, trusted=False)
        self._body(scope, proto.node, outputs, ReturnOp, 0)
        for default in proto.attribute_proto:
            with located(f"function {proto.name!r}: the default of {default.name!r}"):
                self.tensors.embed(default)
        identity = {"domain": proto.domain, "name": proto.name}
        attributes = {
            graphs.FUNCTION: DictionaryAttr({k: from_python(v) for k, v in identity.items()}),
            OPSETS: _opsets(proto.opset_import),
        }
        symbol = f"function_{index}"
        rest = remainder(proto, *identity, "node", "input", "output", "opset_import", "value_info")
        function = _function(symbol, scope.block, Signature(symbol, inputs, outputs, rest))
        function.attributes |= attributes
        return function

    def _graph(
        self, proto: pb.GraphProto, outer: _Scope | None, opset: int, depth: int
    ) -> tuple[Block, Signature]:
        if depth > wire.MAX_GRAPH_DEPTH:
            raise ModelError(f"subgraphs are nested more than {wire.MAX_GRAPH_DEPTH} deep")
        scope = _Scope(outer, opset, _declared(proto.value_info))
        initializers = self._initializers(proto)
        inputs = []
        for info in map(read_value_info, proto.input):
            if info.name in initializers:
                if self.model.ir_version < 4:  # all initializers had to be listed
                    continue
                info = info._replace(default=initializers.pop(info.name)[0])
            inputs.append(info)
        scope.take_arguments(inputs, trusted=outer is None)
        for name, (value, rest) in initializers.items():
            self._add_initializer(scope, name, value, rest)
        outputs = list(map(read_value_info, proto.output))
        self._body(scope, proto.node, outputs, YieldOp if outer else ReturnOp, depth)
        name = proto.name
        rest = remainder(proto, *_GRAPH_FIELDS, "value_info")
        return scope.block, Signature(name, inputs, outputs, rest)

    def _initializers(self, graph: pb.GraphProto) -> dict[str, tuple[Attribute, bytes]]:
        found = {}
        for proto in (*graph.initializer, *graph.sparse_initializer):
            dense = proto if isinstance(proto, pb.TensorProto) else proto.values
            name = dense.name
            with located(f"initializer {name!r}"):
                if isinstance(proto, pb.TensorProto):
                    value = TensorAttr(self.tensors.read(proto))
                else:
                    value = self.tensors.read_sparse(proto)
            found[name] = value, remainder(dense, "name", *DATA_FIELDS)
        return found

    def _add_initializer(self, scope: _Scope, name: str, value: Attribute, rest: bytes) -> None:
        attributes: dict[str, Attribute] = {labels.RESULTS: Label((scope.info(name),))}
        if rest:
            attributes[labels.PROTO] = Label(rest)
        key = "sparse_value" if type(value) is SparseAttr else "value"
        op = ConstantOp(
            result_types=[constant_type(value)], properties={key: value}, attributes=attributes
        )
        scope.block.add_op(op)
        scope.define(name, op.output)

    def _body(
        self,
        scope: _Scope,
        nodes: Iterable[pb.NodeProto],
        outputs: Sequence[ValueInfo],
        terminator: type[Terminator],
        depth: int,
    ) -> None:
        for node in nodes:
            try:
                self._node(scope, node, depth)
            except ModelError as error:
                name = node.name or next(iter(node.output), "")
                raise type(error)(f"{node.op_type} {name!r}: {error}") from None
        scope.block.add_op(terminator(operands=[scope.find(info.name) for info in outputs]))

    def _node(self, scope: _Scope, node: pb.NodeProto, depth: int) -> None:
        operands = [scope.find(name) for name in node.input]
        properties: dict[str, Attribute] = {}
        subgraphs: dict[str, list[pb.GraphProto]] = {}
        rest = b""
        for attribute in node.attribute:
            if attribute.HasField("g"):
                subgraphs[attribute.name] = [attribute.g]
            elif attribute.graphs:
                subgraphs[f"{attribute.name}[]"] = list(attribute.graphs)
            else:
                name = attribute.name
                properties[name], leftover = self._attribute(attribute)
                rest += leftover

        cls = self._class(node, properties, subgraphs, scope.opset)
        infos = tuple(map(scope.info, node.output))
        types = [self._declared_type(info) for info in infos]
        attributes: dict[str, Attribute] = {labels.RESULTS: Label(infos)}
        if node.name or cls is ConstantOp:
            attributes[labels.NODE_NAME] = Label(node.name)
        if cls is CustomOp:
            properties = CustomOp.wrap(node.domain, node.op_type, properties)
            if subgraphs:
                names = [name for name, protos in subgraphs.items() for _ in protos]
                attributes[CustomOp.REGIONS] = from_python(names)
        elif cls is ConstantOp and len(properties) == len(types) == 1:
            types = [constant_type(*properties.values())]
        elif cls.op_type == "Cast" and "to" in properties:
            properties["to"] = read_element(to_python(properties["to"])).type
        regions = [
            self._region(proto, scope, depth)
            for name in cls.region_names or subgraphs
            for proto in subgraphs[name]
        ]
        op = cls(operands=operands, result_types=types, properties=properties, regions=regions)
        if type(op) is ConstantOp and infos and scope.has_constant(infos[0].name, op):
            return
        scope.block.add_op(op)
        for info, result in zip(infos, op.results):
            if info.name:
                scope.define(info.name, result)
        if node.domain != "ai.onnx":
            node.ClearField("domain")
        if rest := rest + remainder(node, *_NODE_FIELDS):
            attributes[labels.PROTO] = Label(rest)
        op.attributes = attributes

    def _declared_type(self, info: ValueInfo) -> Attribute:
        if info.type is None:
            return UNKNOWN if info.name else NONE
        return without_shape(info.type)

    def _attribute(self, proto: pb.AttributeProto) -> tuple[Attribute, bytes]:
        """The value, and anything else it has as part of a serialized `NodeProto`."""
        key = proto.SerializeToString()
        if key not in self.known_attributes:
            value, rest = read_attribute(proto, self.tensors), b""
            if has_remainder(proto):
                self.tensors.embed(proto)
                rest = pb.NodeProto(attribute=[proto]).SerializeToString()
            self.known_attributes[key] = value, rest
        return self.known_attributes[key]

    def _class(
        self,
        node: pb.NodeProto,
        properties: dict[str, Attribute],
        subgraphs: Iterable[str],
        opset: int,
    ) -> type[OnnxOp]:
        domain, op_type = node.domain, node.op_type
        cls = BY_OP_TYPE.get(op_type)
        if (
            cls is None
            or cls.domain != ("" if domain == "ai.onnx" else domain)
            or domain == ONNX_MLIR
            or opset not in KNOWN_OPSETS
            or (domain, op_type) in self.local_functions
            or set(subgraphs) != set(cls.region_names)
            or ProtoAttr in map(type, properties.values())
        ):
            return CustomOp
        return op_class(op_type, opset)

    def _region(self, proto: pb.GraphProto, outer: _Scope, depth: int) -> Region:
        block, signature = self._graph(proto, outer, outer.opset, depth + 1)
        set_signature(block, signature)
        return Region(block)


def _function(symbol: str, block: Block, signature: Signature) -> FuncOp:
    function = FuncOp(symbol, ((), ()), Region(block))
    set_signature(block, signature)
    return function


def _declared(protos: Iterable[pb.ValueInfoProto]) -> dict[str, ValueInfo]:
    return {info.name: info for info in map(read_value_info, protos) if info.name}


def _opsets(imports: Iterable[pb.OperatorSetIdProto]) -> Attribute:
    return DictionaryAttr({entry.domain: from_python(entry.version) for entry in imports})


def _default_opset(imports: Iterable[pb.OperatorSetIdProto]) -> int:
    versions = {entry.domain: entry.version for entry in imports}
    return versions.get("", versions.get("ai.onnx", DEFAULT_OPSET))
