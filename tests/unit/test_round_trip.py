"""Reading and writing lose nothing, by way of any format."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from support import HAZARDS, assert_same_values, parse, rewrite

from xrewrite.dialects.onnx import catalog
from xrewrite.dialects.onnx.elements import ELEMENTS

ROUTES = pytest.mark.parametrize("through", [(), ("mlir",), ("onnxtxt",)], ids=str)


def canonical(message):
    """Without the choices that carry no meaning: how data is encoded, order, explicit defaults."""
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                canonical(child)
        elif value == "":
            message.ClearField(field.name)
    if isinstance(message, TensorProto) and message.data_type != TensorProto.STRING:
        raw = numpy_helper.from_array(numpy_helper.to_array(message)).raw_data
        for name in ("float", "double", "int32", "int64", "uint64"):
            message.ClearField(f"{name}_data")
        message.ClearField("data_location")
        message.raw_data = raw
    for name in ("initializer", "value_info"):
        getattr(message, name, []).sort(key=lambda item: item.name)
    if isinstance(message, onnx.NodeProto):
        message.attribute.sort(key=lambda item: item.name)
    return message


def assert_round_trips(model, through):
    assert canonical(rewrite(model, through=through)) == canonical(model)


@ROUTES
def test_hazards(through):
    for path in HAZARDS:
        assert_round_trips(parse(path.read_text()), through)


@ROUTES
@pytest.mark.parametrize("count", [3, 5001])
def test_every_element_type_keeps_every_bit(through, count):
    random, tensors = np.random.default_rng(0), []
    for element in ELEMENTS:
        if element.kind == "string":
            array = np.array(["", 'a"\\\n', "é"], dtype=object)
        else:
            highest = 2 if element.kind == "bool" else 1 << min(element.bits, 8)
            raw = random.integers(0, highest, count * element.dtype.itemsize, np.uint8)
            array = raw.view(element.dtype)
        tensors.append(numpy_helper.from_array(array, element.name))
    outputs = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors]
    assert_round_trips(helper.make_model(helper.make_graph([], "g", [], outputs, tensors)), through)


@pytest.mark.parametrize("count", [3, 1001])
def test_typed_fields(count):
    tensors = [
        helper.make_tensor(e.name, e.code, [count], (np.arange(count) % 2 + 1).astype(e.dtype))
        for e in ELEMENTS
        if e.kind != "string"
    ]
    assert not any(tensor.raw_data for tensor in tensors)
    assert_round_trips(helper.make_model(helper.make_graph([], "g", [], [], tensors)), ())


def annotated(message, text):
    message.doc_string = f"about {text}, é"
    if hasattr(message, "metadata_props"):
        message.metadata_props.add(key="origin", value=text)
    return message


@ROUTES
def test_metadata_and_rare_features(through):
    tensor = annotated(numpy_helper.from_array(np.arange(600, dtype=np.float32), "t"), "tensor")
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([1, 2]), "sparse"),
        numpy_helper.from_array(np.int64([0, 3])),
        [2, 2],
    )
    body = helper.make_graph([], "inner", [], [onnx.ValueInfoProto(name="inner/out")])
    body.node.append(helper.make_node("Neg", ["in:0"], ["inner/out"]))
    custom = helper.make_node(
        "Mine", ["in:0", "", "t"], ["a", "", "b"], "näme", domain="org.example",
        function_name="clash", table=tensor, words=["x", "é"], raw=b"\xff", reals=[0.1, np.inf],
        tables=[tensor],
        body=body, bodies=[body, body], kind=helper.make_tensor_type_proto(1, [2]), holes=sparse,
    )  # fmt: skip
    custom.attribute.add(name="none", type=AttributeProto.FLOATS)
    custom.attribute.append(annotated(helper.make_attribute("count", 3), "attribute"))
    custom.overload = "second"
    image = helper.make_tensor_type_proto(1, ["a,1:b", None, -1, 0], ["DATA_BATCH", "", "", ""])
    items = helper.make_sequence_type_proto(helper.make_tensor_type_proto(7, ["größe"]))
    graph = helper.make_graph(
        [annotated(custom, "node"), helper.make_node("Constant", [], ["c"], value_strings=["s"])],
        "my graph",
        [
            annotated(helper.make_value_info("in:0", image), "input"),
            helper.make_value_info("maybe", helper.make_optional_type_proto(items)),
            helper.make_value_info("map", helper.make_map_type_proto(8, items)),
            helper.make_sparse_tensor_value_info("thin", 1, [2]),
        ],
        [helper.make_tensor_value_info("a", 1, None), helper.make_value_info("in:0", image)],
        [tensor],
        value_info=[annotated(helper.make_tensor_value_info("b", 9, ["n", 2]), "value")],
        sparse_initializer=[sparse],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("org.example", 4)]
    model = helper.make_model(annotated(graph, "graph"), opset_imports=opsets, producer_name="me")
    assert_round_trips(annotated(model, "model"), through)


@ROUTES
def test_initializers_listed_as_inputs_before_ir_4(through):
    model = parse("""<ir_version: 3, opset_import: ["" : 7]>
        g (float[2,1] w, float[3,2] x, float s) => (float[3,1] y)
        <float[2,1] w = {1, 2}, float s = {3}> { p = MatMul(x, w) y = Mul(p, s) }""")
    assert_round_trips(model, through)
    folded = rewrite(model, "--scale-fold", through=through)
    onnx.checker.check_model(folded, full_check=True)
    assert [value.name for value in folded.graph.input] == ["x", "w_scaled"]


def test_unsorted_nodes_are_sorted():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(t) t = Tanh(x) }")
    result = rewrite(model)
    onnx.checker.check_model(result)
    assert_same_values(model, result)


def test_an_unknown_opset_is_carried_and_not_rewritten():
    model = parse("g (float[2] x) => (float[2] y) <float s = {1}> { y = Mul(x, s) }", opset=99)
    assert canonical(rewrite(model, "--scale-fold")) == canonical(model)


def test_the_catalog_has_every_standard_op():
    schemas = onnx.defs.get_all_schemas()
    names = {s.name for s in schemas if s.domain in ("", "ai.onnx.ml") and s.since_version < 30}
    assert names <= catalog.BY_OP_TYPE.keys()
