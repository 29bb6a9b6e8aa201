"""A module as a serialized `ModelProto`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp, NoneType, UnregisteredOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xrewrite.dialects.onnx import graphs, labels
from xrewrite.dialects.onnx.attributes import (
    SparseAttr,
    TensorAttr,
    constant_type,
    from_python,
    text_of,
    to_python,
)
from xrewrite.dialects.onnx.base import OnnxOp, opset_of, opsets_of
from xrewrite.dialects.onnx.catalog import ONNX_MLIR
from xrewrite.dialects.onnx.graphs import signature_of
from xrewrite.dialects.onnx.labels import ValueInfo
from xrewrite.dialects.onnx.structure import ConstantOp, CustomOp, NoValueOp, yielded
from xrewrite.dialects.onnx.types import UNKNOWN
from xrewrite.dialects.xrw import XrwOp
from xrewrite.errors import ModelError
from xrewrite.formats.protobuf import wire
from xrewrite.formats.protobuf.attributes import write_attribute
from xrewrite.formats.protobuf.messages import carried, pb, remainder
from xrewrite.formats.protobuf.names import Names
from xrewrite.formats.protobuf.tensors import Store, write_sparse, write_tensor
from xrewrite.formats.protobuf.types import write_value_info
from xrewrite.formats.protobuf.wire import Parts

Graph, Function, Node, Attr = pb.GraphProto, pb.FunctionProto, pb.NodeProto, pb.AttributeProto

_NO_REST = Attr()
_DOMAIN_VERSIONS = {"ai.onnx.ml": 3}


def write_model(module: ModuleOp, store: Store | None = None) -> Parts:
    """With a `store`, large tensors go there."""
    main = graphs.main_graph(module)
    ir_version = graphs.ir_version(module)
    writer = _Writer(main, store, lists_initializers=ir_version < 4)
    parts: Parts = [pb.ModelProto(ir_version=ir_version).SerializeToString()]
    parts.append(carried(pb.ModelProto, labels.label(module, labels.PROTO, b"")))
    parts += wire.field(pb.ModelProto.GRAPH_FIELD_NUMBER, writer.graph(main.body.block))
    for function in graphs.functions(module):
        if graphs.FUNCTION in function.attributes:
            local = _Writer(function, store, lists_initializers=False).function()
            parts += wire.field(pb.ModelProto.FUNCTIONS_FIELD_NUMBER, local)
    # Last, so that a file cut anywhere lacks it and is refused.
    return [*parts, pb.ModelProto(opset_import=writer.imports()).SerializeToString()]


@dataclass
class _Body:
    """The serialized contents of one graph or function."""

    nodes: list[Parts] = field(default_factory=list)
    initializers: Parts = field(default_factory=list)
    inputs: list[ValueInfo] = field(default_factory=list)
    outputs: list[ValueInfo] = field(default_factory=list)
    declared: list[ValueInfo] = field(default_factory=list)
    node_names: set[str] = field(default_factory=set)


class _Writer:
    """Writes the main graph or one local function, with its subgraphs."""

    def __init__(self, function: FuncOp, store: Store | None, *, lists_initializers: bool) -> None:
        if len(function.body.blocks) != 1:
            raise ModelError(f"@{function.sym_name.data} must have a single block")
        self.root, self.store, self.lists_initializers = function, store, lists_initializers
        self.names = Names(function.body.block)
        self.domains: dict[str, None] = {}
        self.opset = opset_of(function)

    def imports(self) -> list[pb.OperatorSetIdProto]:
        versions = opsets_of(self.root) or {"": self.opset}
        for domain in self.domains:
            versions.setdefault(domain, _DOMAIN_VERSIONS.get(domain, 1) if domain else self.opset)
        return [pb.OperatorSetIdProto(domain=d, version=v) for d, v in versions.items()]

    def graph(self, block: Block) -> Parts:
        signature = signature_of(block)
        is_main = block.parent_op() is self.root
        body = self._body(block, signature, has_initializers=is_main or not self.lists_initializers)
        if is_main and graphs.INPUT_ORDER in self.root.attributes:
            order = {
                n: i for i, n in enumerate(to_python(self.root.attributes[graphs.INPUT_ORDER]))
            }
            body.inputs.sort(key=lambda info: order.get(info.name, len(order)))
        return [
            *(part for node in body.nodes for part in wire.field(Graph.NODE_FIELD_NUMBER, node)),
            Graph(name=signature.name).SerializeToString(),
            *body.initializers,
            *_value_infos(Graph.INPUT_FIELD_NUMBER, body.inputs),
            *_value_infos(Graph.OUTPUT_FIELD_NUMBER, body.outputs),
            *_value_infos(Graph.VALUE_INFO_FIELD_NUMBER, body.declared),
            carried(Graph, signature.proto),
        ]

    def function(self) -> Parts:
        block, identity = self.root.body.block, self.root.attributes[graphs.FUNCTION]
        if not isinstance(identity, DictionaryAttr) or set(identity.data) != {"domain", "name"}:
            raise ModelError(f"{graphs.FUNCTION} must have a domain and a name")
        signature = signature_of(block)
        body = self._body(block, signature, has_initializers=False)
        head = Function(
            name=text_of(identity.data["name"]),
            domain=text_of(identity.data["domain"]),
            input=[info.name for info in body.inputs],
            output=[info.name for info in body.outputs],
            opset_import=self.imports(),
        )
        infos = (*body.inputs, *body.declared, *body.outputs)
        typed = {info.name: info for info in infos if info.type != UNKNOWN}
        return [
            head.SerializeToString(),
            *(part for node in body.nodes for part in wire.field(Function.NODE_FIELD_NUMBER, node)),
            *_value_infos(Function.VALUE_INFO_FIELD_NUMBER, list(typed.values())),
            carried(Function, signature.proto),
        ]

    def _body(self, block: Block, signature: graphs.Signature, *, has_initializers: bool) -> _Body:
        body, names = _Body(), self.names
        names.enter(block)
        for argument, info in zip(block.args, signature.inputs):
            name = names.claim_input(argument, info.name, argument.name_hint or "input")
            names.of[argument] = name
            body.inputs.append(info._replace(name=name, type=info.type or argument.type))
            if info.default is not None:
                body.initializers += self._initializer(info.default, name, b"")
        copies = self._name_outputs(block, signature.outputs, body)
        ops = [self._checked(op) for op in block.ops if op is not block.last_op]
        nodes = []
        for op in ops:  # initializers first: every subgraph sees them
            value = _initializer_value(op) if has_initializers else None
            if value is not None:
                (name,) = self._name_results(op, body)
                body.initializers += self._initializer(
                    value, name, labels.label(op, labels.PROTO, b"")
                )
                if self.lists_initializers:
                    body.inputs.append(ValueInfo(name, constant_type(value)))
            elif type(op) is not NoValueOp:
                nodes.append(op)
        for op in nodes:
            try:
                body.nodes.append(self._node(op, body))
            except (ModelError, ValueError) as error:
                raise ModelError(f"{op.describe()}: {error}") from None
        for value, name in copies:
            self._copy(value, name, body)
        names.leave()
        return body

    def _copy(self, value: SSAValue, name: str, body: _Body) -> None:
        self.domains[""] = None
        copy = Node(op_type="Identity", input=[self._name(value)], output=[name])
        body.nodes.append([copy.SerializeToString()])

    def _name_outputs(
        self, block: Block, infos: Sequence[ValueInfo], body: _Body
    ) -> list[tuple[SSAValue, str]]:
        """Give outputs their names. Returns those that need an Identity for it."""
        copies, names, claimed = [], self.names, {}
        for value, info in zip(yielded(block), infos):
            owner = value.owner
            is_local = block is (owner if isinstance(owner, Block) else owner.parent)
            if is_local and value in names.of and info.name == names.of[value]:
                name = info.name
            elif (value, info.name) in claimed and info.name:
                name = claimed[value, info.name]
            else:
                name = claimed[value, info.name] = names.claim_output(value, info.name)
                if is_local and value not in names.of:
                    names.of[value] = name
                else:
                    copies.append((value, name))
            body.outputs.append(info._replace(name=name, type=info.type or value.type))
        return copies

    def _checked(self, op: Operation) -> OnnxOp:
        if not isinstance(op, OnnxOp):
            name = op.op_name.data if isinstance(op, UnregisteredOp) else op.name
            raise ModelError(f"ONNX has no op {name}")
        if op.domain in (ONNX_MLIR, XrwOp.domain) and type(op) not in (CustomOp, NoValueOp):
            raise ModelError(f"{op.describe()}: ONNX has no such op")
        if op.spelled_opsets is not None and self.opset not in op.spelled_opsets:
            raise ModelError(f"{op.describe()}: {op.name} is not an op of opset {self.opset}")
        return op

    def _name(self, value: SSAValue) -> str:
        if type(value.type) is NoneType:
            return ""
        if value not in self.names.of:
            raise ModelError("it reads a value before that is defined")
        return self.names.of[value]

    def _name_results(self, op: OnnxOp, body: _Body) -> list[str]:
        names = self.names
        for result, info in zip(op.results, op.result_infos):
            if type(result.type) is NoneType:
                continue
            if result not in names.of:
                stem = result.name_hint or op.op_type.lower()
                names.of[result] = names.claim(result, info.name, stem)
            if info.type is not None and info.name in ("", names.of[result]):
                body.declared.append(info._replace(name=names.of[result]))
        return [self._name(result) for result in op.results]

    def _initializer(self, value: Attribute, name: str, rest: bytes) -> Parts:
        rest = carried(pb.TensorProto, rest)
        if isinstance(value, SparseAttr):
            sparse = write_sparse(value, name, rest)
            return wire.field(Graph.SPARSE_INITIALIZER_FIELD_NUMBER, sparse)
        if not isinstance(value, TensorAttr):
            raise ModelError(f"the default of {name!r} is not a tensor")
        tensor = [rest, *write_tensor(value.data, name, self.store)]
        return wire.field(Graph.INITIALIZER_FIELD_NUMBER, tensor)

    def _node(self, op: OnnxOp, body: _Body) -> Parts:
        op_type, domain, properties, regions = op.op_type, op.domain, op.properties, op.region_names
        if type(op) is CustomOp:
            op_type, domain, properties = op.function_name, op.domain_name, op.unwrap()
            regions = to_python(op.attributes.get(CustomOp.REGIONS, from_python([])))
        if len(regions) != len(op.regions):
            raise ModelError("its regions have no names")
        self.domains[domain] = None

        rest, attribute_rests = carried(Node, labels.label(op, labels.PROTO, b"")), {}
        if rest and properties:
            node = Node.FromString(rest)
            attribute_rests = {proto.name: proto for proto in list(node.attribute)}
            rest = remainder(node, "attribute")
        attributes = [
            write_attribute(key, value, attribute_rests.get(key, _NO_REST), self.store)
            for key, value in properties.items()
        ]
        for key in dict.fromkeys(regions):
            blocks = [region.block for name, region in zip(regions, op.regions) if name == key]
            attributes.append(self._graph_attribute(key, blocks, body))

        head = Node(
            input=[self._name(operand) for operand in op.operands],
            output=self._name_results(op, body),
            name=_unique(op.node_name, body.node_names),
            op_type=op_type,
            domain=domain or None,
        )
        parts: Parts = [head.SerializeToString(), rest]
        for attribute in attributes:
            parts += wire.field(Node.ATTRIBUTE_FIELD_NUMBER, attribute)
        return parts

    def _graph_attribute(self, key: str, blocks: Sequence[Block], body: _Body) -> Parts:
        is_list = key.endswith("[]")
        head = Attr(name=key.removesuffix("[]"), type=Attr.GRAPHS if is_list else Attr.GRAPH)
        number = Attr.GRAPHS_FIELD_NUMBER if is_list else Attr.G_FIELD_NUMBER
        parts = (
            part for block in blocks for part in wire.field(number, self._subgraph(block, body))
        )
        return [head.SerializeToString(), *parts]

    def _subgraph(self, block: Block, outer: _Body) -> Parts:
        """It reads the values that its inputs shadow through copies of other names."""
        shadowed = {value: self._name(value) for value in self.names.shadowed_in(block)}
        for value in shadowed:
            self._copy(value, alias := self.names.alias(value), outer)
            self.names.of[value] = alias
        parts = self.graph(block)
        self.names.of |= shadowed
        return parts


def _initializer_value(op: OnnxOp) -> Attribute | None:
    if type(op) is not ConstantOp or labels.NODE_NAME in op.attributes:
        return None
    value = op.properties.get("value") or op.properties.get("sparse_value")
    return value if type(value) in (TensorAttr, SparseAttr) else None


def _unique(name: str, taken: set[str]) -> str | None:
    """onnxruntime refuses two nodes of one name."""
    if not name:
        return None
    while name in taken:
        name = f"{name}_{len(taken)}"
    taken.add(name)
    return name


def _value_infos(number: int, infos: Sequence[ValueInfo]) -> Parts:
    return [part for info in infos for part in wire.field(number, [write_value_info(info)])]
