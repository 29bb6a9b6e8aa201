"""ONNX's own operator tests, which the installed `onnx` package generates."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from support import rewrite, session

from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.structure import yielded
from xrewrite.formats import loading

PIPELINES = ["--simplify", "-O", "-O --runtime onnxruntime"]


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if case.model and case.data_sets]


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def with_constant_inputs(case):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = max(model.ir_version, 4)
    for info, value in zip(case.model.graph.input, map(as_array, case.data_sets[0][0])):
        if isinstance(value, np.ndarray) and info.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, info.name))
            model.graph.input.remove(info)
    return model


def matches(expected, found, case):
    if isinstance(expected, list):
        return len(expected) == len(found) and all(
            matches(a, b, case) for a, b in zip(expected, found)
        )
    expected = as_array(expected)
    if not isinstance(expected, np.ndarray) or not isinstance(found, np.ndarray):
        return expected is found
    if expected.shape != found.shape or expected.dtype.kind in "OU":
        return np.array_equal(expected, found)
    return expected.dtype == found.dtype and np.allclose(
        found.astype(complex),
        expected.astype(complex),
        case.rtol,
        max(case.atol, 1e-6),
        equal_nan=True,
    )


def passes(model, case, runner):
    inputs, outputs = case.data_sets[0]
    given = dict(zip((info.name for info in case.model.graph.input), map(as_array, inputs)))
    try:
        with np.errstate(all="ignore"):
            found = runner(model).run(None, {i.name: given[i.name] for i in model.graph.input})
    except Exception:
        return False
    return matches(list(outputs), found, case)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("flags", PIPELINES)
@pytest.mark.parametrize("constant", [False, True], ids=["inputs", "constants"])
def test_values(cases, constant, flags):
    failures, compared = [], 0
    for case in cases:
        model = with_constant_inputs(case) if constant else case.model
        result = rewrite(model, *flags.split())
        if result.graph.node == model.graph.node:
            continue
        runners = (session, onnx.reference.ReferenceEvaluator)
        if runner := next((r for r in runners if passes(model, case, r)), None):
            compared += 1
            failures += [] if passes(result, case, runner) else [case.name]
    assert not failures
    assert compared > 200


def test_shapes_and_types(cases):
    wrong, known = [], 0
    for case in cases:
        module = loading.deserialize(with_constant_inputs(case).SerializeToString(), Path()).module
        facts = Facts()
        for value, expected in zip(
            yielded(graphs.main_graph(module).body.block), case.data_sets[0][1]
        ):
            fact, expected = facts[value], as_array(expected)
            if isinstance(expected, np.ndarray) and fact.shape is not None:
                known += all(isinstance(dim, int) for dim in fact.shape)
                pairs = zip(fact.shape, expected.shape)
                if len(fact.shape) != expected.ndim or any(
                    isinstance(a, int) and a != b for a, b in pairs
                ):
                    wrong.append((case.name, fact.shape, expected.shape))
                if (
                    fact.element
                    and fact.element.kind != "string"
                    and fact.element.dtype != expected.dtype
                ):
                    wrong.append((case.name, fact.element.name, expected.dtype))
    assert not wrong
    assert known > 0.9 * len(cases)
