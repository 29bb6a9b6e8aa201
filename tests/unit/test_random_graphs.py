"""Random graphs through every pass. `benchmarks/proof.py` runs the first test at length."""

import random
from unittest import mock

import numpy as np
import onnx
import pytest
from generating import model_from, random_model, recipes
from hypothesis import HealthCheck, given, settings
from onnx.printer import to_text
from onnx.reference import ReferenceEvaluator
from support import feeds, only_forms, op_types, rewrite, session

import xrewrite
from xrewrite.checking.baseline import Baseline
from xrewrite.rewrites.engine import trials
from xrewrite.targets.onnxruntime import OnnxRuntime
from xrewrite.targets.onnxruntime.attention import CPU_FORMS

PASSES = (
    *("simplify", "scale-fold", "slice-hoist", "concat-fuse", "concat-fuse{policy=strict}"),
    *("attention-fuse", "idiom-fuse", "bias-fold", "kernel-select", "infer-shapes"),
    "canonicalize,cse,dce",
)

_TOLERANCES = {"float64": 1e-6, "float32": 2e-4, "float16": 3e-2}


def runs(model, sizes=None):
    """The feeds that the model accepts, each with its outputs."""
    runner = session(model)
    for feed in feeds(model):
        if (sizes or {}).items() <= named_sizes(model, feed).items():
            try:
                yield feed, runner.run(None, feed)
            except Exception:
                continue


def named_sizes(model, feed):
    return {
        dim.dim_param: size
        for value in model.graph.input
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape)
        if dim.dim_param
    }


def joins_misfits(model, feed):
    """onnxruntime lets an empty piece of any shape into a Concat, and returns stale memory."""
    try:
        ReferenceEvaluator(model).run(None, feed)
    except Exception as error:
        return "except for the concatenation axis must match" in str(error)
    return False


def assert_computes(model, expected_runs, check=True):
    if check:
        onnx.checker.check_model(model, full_check=True)
    runner = session(model)
    for feed, outputs in expected_runs:
        for expected, found in zip(outputs, runner.run(None, feed), strict=True):
            # Sums cancel, so an error is judged beside the largest element.
            largest = abs(expected[np.isfinite(expected)]).max(initial=1)
            tolerance = _TOLERANCES.get(expected.dtype.name, 0) * float(largest)
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)


def assert_agrees(model, after, expected_runs):
    """Within the tolerance; or, for a graph that magnifies rounding, as `--check` has it."""
    try:
        assert_computes(after, expected_runs)
    except Exception:
        onnx.checker.check_model(after, full_check=True)
        for feed, _ in expected_runs:
            if not joins_misfits(model, feed):
                differences = Baseline(xrewrite.load(model), OnnxRuntime(), feed).compare(
                    xrewrite.load(after)
                )
                assert all(difference.agrees for difference in differences), differences


def check_recipe(recipe):
    """Through every pass in a random order, through -O, and through a round trip."""
    model, chance = model_from(recipe), random.Random(str(recipe))
    expected, passes = list(runs(model)), chance.sample(PASSES, len(PASSES))
    if chance.random() < 0.3:
        passes.insert(passes.index("attention-fuse") + 1, "attention-decompose")
    # On tensors this small few rewrites pay, and one form of attention would always win.
    eager = mock.patch.object(trials, "pays", chance.choice([trials.pays, lambda *_: True]))
    with eager, only_forms(chance.sample(CPU_FORMS, 3)):
        for pipeline in (passes, "optimize"):
            runtime = chance.choice(["portable", "onnxruntime", "onnxruntime==1.32", "openvino"])
            hardware = chance.choice(["cpu", "cpu", "h100-sxm"])
            after = xrewrite.optimize(model, pipeline, runtime=runtime, hardware=hardware)
            assert after.graph.input == model.graph.input
            assert [v.name for v in after.graph.output] == [v.name for v in model.graph.output]
            assert_agrees(model, after, expected)
    assert xrewrite.to_proto(after) == after


@settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(recipes)
def test_every_pass(recipe):
    check_recipe(recipe)


def check_fixed_point(model):
    for flag in ("--simplify", "-O"):
        once = rewrite(model, flag)
        assert op_types(rewrite(once, flag)) == op_types(once)


def check_shapes(model):
    """Each number is right, and each name stands for one size."""
    inferred = rewrite(model, "--infer-shapes").graph
    described = [*inferred.output, *inferred.value_info]
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    probe.graph.output.extend(onnx.ValueInfoProto(name=v.name) for v in inferred.value_info)
    for feed, arrays in runs(probe):
        sizes = named_sizes(model, feed)
        for value, array in zip(described, arrays, strict=True):
            if value.type.tensor_type.HasField("shape"):
                for dim, size in zip(value.type.tensor_type.shape.dim, array.shape, strict=True):
                    if dim.HasField("dim_value"):
                        assert dim.dim_value == size, value.name
                    elif dim.dim_param:
                        assert sizes.setdefault(dim.dim_param, size) == size, value.name


def check_fixed_dimension(model):
    if names := sorted(named_sizes(model, next(feeds(model)))):
        size = len(model.graph.node) % 3
        if expected := list(runs(model, {names[0]: size})):
            flags = ["--fix-dim", f"{names[0]}={size}", "--simplify", "--scale-fold"]
            assert_computes(rewrite(model, *flags), expected)


def check_kept_node(model):
    """It stays, and so do its results."""
    if nodes := [node for node in model.graph.node if node.op_type != "Constant"]:
        node = random.Random(len(nodes)).choice(nodes)
        after = rewrite(model, "--keep", node.name, "-O")
        kept = [(n.op_type, n.output) for n in after.graph.node if n.name == node.name]
        assert kept == [(node.op_type, node.output)]
        probe = onnx.ModelProto.FromString(model.SerializeToString())
        for graph in (probe.graph, after.graph):
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output)
        assert_computes(after, runs(probe), check=False)


def check_round_trip(model):
    direct = rewrite(model)
    assert rewrite(model, through=["mlir"]) == direct
    assert to_text(rewrite(model, through=["onnxtxt"])) == to_text(direct)


@pytest.mark.parametrize("seed", range(80))
def test_other_properties(seed):
    model = random_model(seed)
    check_fixed_point(model)
    check_shapes(model)
    check_fixed_dimension(model)
    check_kept_node(model)
    check_round_trip(model)
