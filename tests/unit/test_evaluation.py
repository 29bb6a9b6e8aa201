"""Folding gives what onnxruntime computes, or else leaves the op alone."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support import op_types, parse, rewrite, session

INT64_MIN = -(2**63)


def results(model, feed):
    """With the runtime's optimizations off, and on."""
    optimizing = onnxruntime.InferenceSession(model.SerializeToString())
    return [runner.run(None, feed)[0] for runner in (session(model), optimizing)]


def scaling_by_cast(constant):
    model = parse("g (float16[n] x) => (float16[n] y) { h = Cast<to = 10>(c) y = Mul(x, h) }")
    model.graph.initializer.append(numpy_helper.from_array(constant, "c"))
    return model


@pytest.mark.parametrize(
    ("constant", "x"),
    [
        (np.float32(-3.4028235e38), [0, 0, 1, 1]),
        (np.full(1024, 7e4, np.float32), [0.5] * 1024),
        (np.int64(100_000), [0, 0.5]),
        (np.float32(1e-12), [6e4, np.inf]),
        (np.float32(1e-7), [6e4]),
        (np.float64(1 + 2**-11 + 2**-30), [1]),
    ],
    ids=["overflow", "large", "integer", "zero", "subnormal", "rounded twice"],
)
def test_a_cast_to_half_that_does_more_than_round_keeps_its_values(constant, x):
    model, feed = scaling_by_cast(np.asarray(constant)), {"x": np.array(x, np.float16)}
    simplified = rewrite(model, "--simplify")
    np.testing.assert_array_equal(results(simplified, feed), results(model, feed))


@pytest.mark.parametrize(
    "constant",
    [np.float32([0.1, 0, -np.inf, 1e-5]), np.int64([2049]), np.float32([0.1, 1e-12] * 512)],
    ids=["floats", "integer", "weight with tiny entries"],
)
def test_a_cast_to_half_that_only_rounds_is_folded(constant):
    model, feed = scaling_by_cast(constant), {"x": np.ones(constant.size, np.float16)}
    simplified = rewrite(model, "--simplify")
    assert op_types(simplified) == ["Mul"]
    np.testing.assert_array_equal(results(simplified, feed), results(model, feed))


def applied(op_type, *arrays, **attributes):
    names = [f"c{index}" for index in range(len(arrays))]
    node = helper.make_node(op_type, names, ["y"], **attributes)
    constants = list(map(numpy_helper.from_array, map(np.asarray, arrays), names))
    graph = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name="y")], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.mark.parametrize(
    "model",
    [
        applied("ReduceSum", np.int64([INT64_MIN, 2**63 - 2, 7])),
        applied("ReduceProd", np.int64([2**32, 2**32])),
        applied("ReduceProd", np.int32([2**30, 2**30, 2**30])),
        applied("ReduceProd", np.float32([3e9, 1e30, 0])),
        applied("ReduceL2", np.float32([1e30, 1])),
        applied("ReduceMean", np.float32([3e38, 3e38])),
        applied("CumSum", np.float32([3e38, 3e38, -3e38]), np.int64(0)),
        applied("Sum", *np.float32([3e38, 3e38, -3e38])),
        applied("MatMul", np.float32([[1e30, -1e30]]), np.float32([[1e30], [1e30]])),
        applied("Gemm", np.float32([[3e38]]), np.float32([[2]]), alpha=0.5),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_what_overflows_on_the_way_keeps_its_value(model):
    np.testing.assert_array_equal(results(rewrite(model, "--simplify"), {}), results(model, {}))


@pytest.mark.parametrize(
    "model",
    [
        applied("Div", np.int64(INT64_MIN), np.int64(-1)),
        applied("Mod", np.int32(-(2**31)), np.int32(-1)),
        applied("Mod", np.float32(3), np.float32(2)),
        applied("GatherElements", np.float32([[1, 2]]), np.int64([[0], [1]]), axis=1),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_what_fails_is_not_folded(model):
    assert op_types(rewrite(model, "--simplify")) == op_types(model)


@pytest.mark.parametrize(
    ("op_type", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1}), ("Mul", {})]
)
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32])
def test_integer_arithmetic_is_folded_exactly(op_type, attributes, dtype):
    limits = np.iinfo(dtype)
    numbers = [n for n in (limits.min + 1, -7, -1, 2, 7, limits.max) if n >= limits.min]
    model = applied(
        op_type, *np.array([*itertools.product(numbers, numbers)], dtype).T, **attributes
    )
    simplified = rewrite(model, "--simplify")
    assert not op_types(simplified)
    np.testing.assert_array_equal(results(simplified, {}), results(model, {}))
