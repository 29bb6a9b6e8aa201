"""What we write reads back, whatever the model holds. So does what a release has written."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper
from support import TESTS, parse, rewrite, session
from test_round_trip import ROUTES, assert_round_trips
from xdsl.dialects import arith

import xrewrite
from xrewrite.costmodel.hardware import load_hardware, save_hardware
from xrewrite.costmodel.work import Kind

RELEASED = TESTS / "unit/data/release-0.1.0"
"""Written by that release. Never regenerate them."""


@pytest.mark.parametrize("name", ["model.mlir", "model.onnxtxt"])
def test_a_model_of_the_first_release(name):
    model, x = xrewrite.to_proto(RELEASED / name), np.eye(16, dtype=np.float32)
    product = (np.arange(512) % 7).reshape(16, 32) @ (np.arange(512) % 3).reshape(32, 16) / 2
    for flag, expected in (True, product + np.arange(16)), (False, -product):
        y, masked = session(model).run(["y", "masked"], {"x": x, "flag": np.array(flag)})
        assert np.array_equal(y, expected)
        assert masked.tobytes() == np.float32([-np.inf, -0.0]).tobytes()
    assert (model.graph.node[0].name, model.graph.node[0].doc_string) == ("project", "première")
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert model.metadata_props[0].value == "tests"


def test_a_profile_of_the_first_release():
    chip = load_hardware(str(RELEASED / "chip.toml"))
    assert (chip.name, chip.bandwidth, chip.cache_bytes) == ("chip", 3352e9, 50 << 20)
    assert chip.peak("float16", matrix=True) == pytest.approx(989.4e12)
    half, single = (chip.kernel(Kind.MATRIX, dtype) for dtype in ("float16", "float32"))
    assert (half.floor_us, half.tile_columns, single.compute_efficiency) == (2.351, 256, 0.8364)
    assert (chip.device, chip.timed_in) == ("gpu", ("pytorch",))


@pytest.mark.parametrize(
    ("lines", "timed_in", "device", "threads"),
    [
        ("", (), "cpu", 1),
        ("runtime_fuses = true\nstrided_views = true", ("onnxruntime", "pytorch"), "cpu", 1),
        ('borrows = "cpu"', ("onnxruntime",), "cpu", 1),
        ('borrows = "cpu"\nruntime_fuses = false', (), "cpu", 1),
        ('borrows = "h100-sxm"', ("pytorch",), "gpu", 1),
        ('sources = ["Fitted to 9 kernels timed in x (CPU, 4 threads, arm64)."]', (), "cpu", 4),
        ('sources = ["Fitted to 9 kernels timed in x (CUDA, 1 thread, arm64)."]', (), "gpu", 1),
    ],
)
def test_what_format_1_said_of_its_runtime(tmp_path, lines, timed_in, device, threads):
    path = tmp_path / "old.toml"
    path.write_text(f"format = 1\nbandwidth_gb_per_s = 9\nvector_tflops.float32 = 1\n{lines}")
    old = load_hardware(str(path))
    assert (old.timed_in, old.device, old.threads) == (timed_in, device, threads)
    save_hardware(old, path)
    assert load_hardware(str(path)) == old


# Odd names

NAMES = ["größe", 'a"\\é', "a\n# xrewrite.remainder 0 0\n", "\x1b[2J\x9b\r\0", "a b#", "a.b", "1"]


@ROUTES
@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_any_name_in_any_place(through, name):
    inner = helper.make_node("Neg", [name], ["inner"])
    body = helper.make_graph([inner], name, [], [onnx.ValueInfoProto(name="inner")])
    attributes = {name: 1, f"{name}s": name, f"{name}g": body}
    nodes = [
        helper.make_node("Relu", [name], ["y"], name),
        helper.make_node(name, [name], [f"{name}2"], domain=name, **attributes),
    ]
    values = [helper.make_tensor_value_info(each, 1, [name]) for each in (name, "y")]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(name, 1)]
    graph = helper.make_graph(nodes, name, values[:1], values[1:])
    model = helper.make_model(graph, opset_imports=opsets, producer_name=name)
    model.functions.append(helper.make_function(name, name, [name], [name], [], opsets, [name]))
    assert_round_trips(model, through)


def test_the_mark_in_a_name_is_no_remainder():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].name = NAMES[2]
    assert_round_trips(model, ["onnxtxt"])


@pytest.mark.parametrize("format", ["onnxtxt", "mlir"])
def test_text_cannot_steer_a_terminal(tmp_path, format):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].name = model.doc_string = "\x1b[2J\x9b\x07\u202e"
    xrewrite.save(model, path := tmp_path / f"m.{format}")
    assert path.read_text().replace("\n", "").isprintable()


def stock_xdsl(path):
    program = Path(sys.executable).with_name("xdsl-opt")
    return subprocess.run([program, path], capture_output=True, text=True, check=True).stdout


def test_stock_xdsl_reads_an_attribute_name_that_is_not_ascii(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = com.microsoft.Mine<a = 1>(x) }")
    model.graph.node[0].attribute[0].name = "größe"
    xrewrite.save(model, path := tmp_path / "m.mlir")
    path.write_text(stock_xdsl(path))
    assert xrewrite.to_proto(path).graph.node == model.graph.node


# Special floats outside the onnx dialect

READ_BY_STOCK_XDSL = """
import sys
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func
from xdsl.parser import Parser

context = Context()
for dialect in (arith.Arith, builtin.Builtin, func.Func):
    context.load_dialect(dialect)
for op in Parser(context, sys.stdin.read()).parse_module().walk():
    if isinstance(op, arith.ConstantOp):
        print(op.value.data.data.hex())
"""


def constants(module):
    return [op.value.data.data.hex() for op in module.walk() if isinstance(op, arith.ConstantOp)]


def test_special_floats_in_linalg_output(tmp_path):
    lists = [-np.inf, np.nan, -0.0, [-np.inf] * 3, [1, np.inf, np.nan], [0.0, -0.0], [1.5, 2]]
    arrays = [
        np.array(values, dtype)
        for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)
        for values in lists
    ] + [np.float32([123456792, 1]), np.float64([12345678901234568, 1])]
    tensors = [numpy_helper.from_array(array, f"t{i}") for i, array in enumerate(arrays)]
    outputs = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors]
    model = helper.make_model(helper.make_graph([], "g", [], outputs, tensors))
    module = xrewrite.optimize(xrewrite.load(model), "convert-onnx-to-linalg")
    xrewrite.save(module, path := tmp_path / "m.mlir")

    expected, text = [array.tobytes().hex() for array in arrays], path.read_text()
    assert constants(xrewrite.load(path)) == expected
    words = [sys.executable, "-c", READ_BY_STOCK_XDSL]
    assert subprocess.check_output(words, input=text, text=True).split() == expected
    assert "dense<[1.500000e+00, 2.000000e+00]>" in text


def test_minus_infinity_as_mlir_and_the_first_release_spell_it(tmp_path):
    (path := tmp_path / "m.mlir").write_text("arith.constant dense<[0xff800000]> : tensor<1xf32>")
    words = [Path(sys.executable).with_name("xrewrite-opt"), path]
    assert '"0x000080FF"' in subprocess.check_output(words, text=True)


# Tensors outside the graphs

VALUES = np.arange(600, dtype=np.float32)


def hide_in_default(model):
    function = model.functions.add(name="F", domain="com.microsoft", input=["a"], output=["a"])
    return function.attribute_proto.add(name="d", type=AttributeProto.TENSOR).t


def hide_in_default_graph(model):
    hide_in_default(model)
    default = model.functions[0].attribute_proto.add(name="g", type=AttributeProto.GRAPH)
    return default.g.initializer.add()


def hide_in_attribute(model, kind):
    node = model.graph.node.add(op_type="Mine", domain="com.microsoft", output=["z"])
    return node.attribute.add(name="a", type=kind)


HIDING_PLACES = {
    "default": hide_in_default,
    "default graph": hide_in_default_graph,
    "initialization": lambda m: m.training_info.add().initialization.initializer.add(),
    "algorithm": lambda m: m.training_info.add().algorithm.node.add().attribute.add().t,
    "sparse list": lambda m: (
        hide_in_attribute(m, AttributeProto.SPARSE_TENSORS).sparse_tensors.add().values
    ),
    "untyped": lambda m: hide_in_attribute(m, AttributeProto.UNDEFINED).t,
}


def hiding(place, location):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    tensor = HIDING_PLACES[place](model)
    tensor.CopyFrom(numpy_helper.from_array(VALUES, "hidden"))
    if location:
        onnx.external_data_helper.set_external_data(tensor, location)
        tensor.ClearField("raw_data")
    return model


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_hidden_tensor_is_moved_and_checked(command, tmp_path, place):
    (folder := tmp_path / "in").mkdir()
    VALUES.tofile(folder / "w"), VALUES.tofile(tmp_path / "secret")
    (source := folder / "m.onnx").write_bytes(hiding(place, "w").SerializeToString())
    assert command(source, "-o", tmp_path / "m.mlir")[0] == 0
    assert xrewrite.to_proto(tmp_path / "m.mlir") == xrewrite.to_proto(hiding(place, None))

    source.write_bytes(hiding(place, "../secret").SerializeToString())
    status, message = command(source)
    assert status == 1 and "not inside the model's folder" in message


def test_a_large_tensor_in_an_untyped_attribute_survives():
    model = hiding("untyped", None)
    model.graph.node[1].doc_string = "long" * 4096
    assert rewrite(model).graph.node[1] == model.graph.node[1]


def test_a_hidden_tensor_in_mlir_of_the_first_release(tmp_path):
    rest = onnx.ModelProto(training_info=hiding("initialization", "w").training_info)
    escaped = re.sub(rb"[^a-z]", lambda c: b"\\%02X" % c[0][0], rest.SerializeToString()).decode()
    (path := tmp_path / "m.mlir").write_text(
        f'module attributes {{onnx.proto = "{escaped}"}} {{ func.func @f() {{ onnx.Return }} }}'
    )
    VALUES.tofile(tmp_path / "w")
    assert xrewrite.to_proto(path).training_info == hiding("initialization", None).training_info
