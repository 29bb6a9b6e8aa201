"""Random graphs through every pipeline. XREWRITE_RANDOM_GRAPHS=5000 tries that many."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx.printer import to_text
from random_graphs import random_model
from support import feeds, op_types, rewrite, session

SEEDS = range(int(os.environ.get("XREWRITE_RANDOM_GRAPHS", "100")))

PIPELINES = (
    ["--scale-fold"],
    ["--simplify"],
    ["--infer-shapes", "--simplify", "--scale-fold", "--simplify"],
    ["--slice-hoist", "--concat-fuse"],
    ["--concat-fuse=policy=strict", "--hardware", "h100-sxm", "--slice-hoist"],
    ["-O"],
    ["-O", "--runtime", "onnxruntime"],
    ["-p", "canonicalize,cse,dce"],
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


def check_pipelines(model):
    expected = list(runs(model))
    for flags in PIPELINES:
        after = rewrite(model, *flags)
        assert after.graph.input == model.graph.input
        assert [v.name for v in after.graph.output] == [v.name for v in model.graph.output]
        assert_computes(after, expected)


def check_fixed_point(model):
    once = rewrite(model, "--simplify")
    assert op_types(rewrite(once, "--simplify")) == op_types(once)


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
        after = rewrite(model, "--keep", node.name, "--simplify", "--scale-fold")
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


CHECKS = (
    *(check_pipelines, check_fixed_point, check_shapes),
    *(check_fixed_dimension, check_kept_node, check_round_trip),
)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed):
    model = random_model(seed)
    for check in CHECKS:
        check(model)
