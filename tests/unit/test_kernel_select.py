"""The kernels that `-O` picks, with weights that tell each element from the others."""

import itertools
import json

import numpy as np
import onnx
import pytest
from support import assert_equivalent, op_types, parse, rewrite

RANDOM = np.random.default_rng(0)
ONNXRUNTIME = "-O", "--runtime", "onnxruntime"


def with_weights(text, opset=18, **shapes):
    model = parse(text, opset)
    for name, shape in shapes.items():
        array = (RANDOM.normal(size=shape) * 0.05).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize(
    "attributes",
    ["strides = [2]", "dilations = [3], pads = [1, 5]", 'auto_pad = "SAME_LOWER", strides = [2]'],
)
def test_convolution_in_two_dimensions(attributes):
    text = f"g (float[N,32,900] x) => (float[N,64,L] y) {{ y = Conv<{attributes}>(x, w, b) }}"
    model = with_weights(text, w=(64, 32, 4), b=(64,))
    after = rewrite(model, "-O")
    assert op_types(after) == ["Unsqueeze", "Conv", "Squeeze"]
    assert_equivalent(model, after)


@pytest.mark.parametrize(("window", "pads"), [(4, [0, 0]), (8, [2, 2]), (12, [8, 0])])
def test_transposed_convolution(window, pads, monkeypatch):
    monkeypatch.setattr("xrewrite.rewrites.engine.trials.pays", lambda *_: True)
    text = f"""g (float[N,128,L] x) => (float[N,16,M] y) {{
        y = ConvTranspose<strides = [4], pads = {pads}>(x, w, b)
    }}"""
    model = with_weights(text, w=(128, 16, window), b=(16,))
    after = rewrite(model, "-O")
    assert "ConvTranspose" not in op_types(after)
    assert_equivalent(model, after, spare_bytes=1024)


def feed_forward():
    text = """g (float[B,S,1024] x) => (float[B,S,1024] y) {
        p = MatMul(x, up)
        a = Add(p, b)
        s = Sigmoid(a)
        g = Mul(a, s)
        y = MatMul(g, down)
    }"""
    return with_weights(text, up=(1024, 2048), b=(2048,), down=(2048, 1024))


def test_products_as_convolutions_take_empty_inputs():
    after = rewrite(model := feed_forward(), *ONNXRUNTIME)
    assert [op for op in op_types(after) if op in ("Conv", "Transpose")] == [
        *("Transpose", "Conv", "Conv", "Transpose")
    ]
    assert_equivalent(model, after)
    assert rewrite(after, *ONNXRUNTIME) == after


@pytest.mark.parametrize("flags", [["-O"], [*ONNXRUNTIME, "--hardware", "h100-sxm"]])
def test_products_stay_elsewhere(flags):
    assert "Conv" not in op_types(rewrite(feed_forward(), *flags))


def test_gemm_with_a_transposed_weight():
    text = "g (float[4,2048] x) => (float[4,2048] y) { y = Gemm<transB = 1>(x, w, b) }"
    after = rewrite(model := with_weights(text, w=(2048, 2048), b=(2048,)), *ONNXRUNTIME)
    assert "Conv" in op_types(after)
    assert_equivalent(model, after)


def test_report(tmp_path):
    rewrite(feed_forward(), *ONNXRUNTIME, "--dim", "S=8", "--report", str(tmp_path / "r.json"))
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["after"]["predicted_seconds"] < report["before"]["predicted_seconds"]
    assert report["before"]["dims"] == {"B": 1, "S": 8}
    gains = [r["predicted_seconds_saved"] for r in report["rewrites"] if "conv" in r["rule"]]
    assert len(gains) == 2 and min(gains) > 0


@pytest.mark.parametrize(("seconds", "op"), [(0.5, "MatMul"), (2.0, "Conv")])
def test_measuring_overrules_close_choices(monkeypatch, seconds, op):
    """The clock is a stand-in, on which each alternative takes these seconds against one."""

    def clock(runs, rounds):
        assert all(run() for run in runs)
        return [[1.0] * rounds, [seconds] * rounds]

    monkeypatch.setattr("xrewrite.tools.tuning.interleaved", clock)
    after = rewrite(model := feed_forward(), *ONNXRUNTIME, "--measure")
    assert op_types(after).count(op) == 2
    assert_equivalent(model, after)


def test_siblings_whose_biases_come_later():
    text = """g (float[4,2048] x) => (float[4,1024] q, float[4,1024] k) {
        p = MatMul(x, a)
        k = MatMul(x, b)
        q = Add(p, c)
    }"""
    model = with_weights(text, a=(2048, 1024), b=(2048, 1024), c=(1024,))
    after = rewrite(model, "--kernel-select", "--runtime", "onnxruntime")
    assert op_types(after).count("Conv") == 2
    assert_equivalent(model, after)


def test_a_loss_at_large_batches_needs_a_named_size():
    """Stacking the pairs saves many launches, and copies each row many times."""
    pairs = list(itertools.combinations(range(12), 2))
    inputs = ", ".join(f"float[N,16] x{i}" for i in range(12))
    body = "".join(
        f"m{a}_{b} = Mul(x{a}, x{b}) s{a}_{b} = ReduceSum(m{a}_{b}, one) " for a, b in pairs
    )
    joined = ", ".join(f"s{a}_{b}" for a, b in pairs)
    model = parse(f"""g ({inputs}) => (float[N,66] y) <int64[1] one = {{1}}>
        {{ {body} y = Concat<axis = 1>({joined}) }}""")
    choices = ["-O"], ["-O", "--dim", "N=1"], ["--concat-fuse"]
    assert [op_types(rewrite(model, *flags)).count("Mul") for flags in choices] == [66, 1, 1]
