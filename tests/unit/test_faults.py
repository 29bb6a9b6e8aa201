"""Small graphs that go wrong only on particular inputs. Each file's comment names its trap."""

import numpy as np
import onnx
import pytest
from support import EVERY_PASS, TESTS, assert_same_on, normal, op_types, parse, rewrite, with_arrays


def one_huge_row():
    x = normal(1, 4, 16)
    x[0, 3] *= 1e19
    return {"x": x, "mask": np.ones((1, 1, 1, 4), bool)}


def masked(query, key):
    mask = np.array([1, 1, 1, 0, 0], bool).reshape(1, 1, 1, 5)
    return {"q": query, "k": key, "v": normal(1, 4, 5, 32), "mask": mask}


def zero_keys():
    key = normal(1, 4, 5, 32)
    key[:, :, 3:] = 0
    return masked(normal(1, 4, 3, 32), key)


FEEDS = {
    "attention-guard-overflow": one_huge_row(),
    "attention-scores-below-fill": masked(normal(1, 4, 3, 32) + 3e4, normal(1, 4, 5, 32) - 3e4),
    "attention-where-hides-nan": zero_keys(),
    "concat-clip-vector-bounds": {"x": normal(3, 12)},
    "concat-empty-past-other-batch": {"past": normal(1, 0, 4), "x": normal(3, 2, 4)},
    "cse-sequence-identity": {"x": normal(2), "c": np.array(False)},
    "dim-minus-one": {"x": normal(2, 3, 4, 5)},
    "fold-log-before-floor": {"u": normal(1)},
    "norm-int16-casts": {"x": (normal(1, 3, 64) * 100).astype(np.int16)},
    "old-ort-hoist-empty-reduce": {"x": normal(900, 80), "keep": np.zeros(0, np.int64)},
    "old-ort-layernorm-offset": {"x": normal(1, 3, 768) + 1000},
    "reciprocal-before-floor-resize": {"x": normal(1, 1, 375, 640)},
    "same-name-batch-broadcast-attention": {
        "xq": normal(2, 3, 768),
        "xk": normal(1, 3, 768),
        "xv": -normal(1, 3, 768),
    },
    "same-name-two-inputs": {"ids": np.ones((1, 1), np.int64), "mask": np.ones((1, 6), np.int64)},
    "scale-into-qdq-gemm-bias": {"x": np.arange(100, 196, 8, dtype=np.uint8).reshape(3, 4)},
    "scales-merged-before-floor": {"i": np.arange(600)},
    "transpose-default-perm-lower-rank": {"x": normal(32, 32, 32), "z": normal(32, 32)},
}


def fault(name):
    return parse((TESTS / "faults" / f"{name}.onnxtxt").read_text())


@pytest.mark.parametrize("flags", EVERY_PASS)
@pytest.mark.parametrize("name", sorted(path.stem for path in (TESTS / "faults").iterdir()))
def test_fault(name, flags):
    after = rewrite(model := fault(name), *flags.split())
    onnx.checker.check_model(after, full_check=True)
    # Its inputs break their declared shapes, on an axis that the graph combines.
    may_fail = name == "same-name-batch-broadcast-attention"
    tolerance = 1e-3 if name == "old-ort-layernorm-offset" else 1e-4
    assert_same_on(model, after, FEEDS[name], tolerance, may_fail)


def test_a_hoisted_reduction_counts_its_axes_from_the_front():
    """onnxruntime 1.20 to 1.24 doesn't reduce a negative axis of an empty tensor."""
    after = rewrite(fault("old-ort-hoist-empty-reduce"), "--slice-hoist")
    assert op_types(after) == ["Gather", "Sigmoid", "ReduceMax"]
    assert {a.name: a.ints for a in after.graph.node[-1].attribute}["axes"] == [1]


@pytest.mark.parametrize("square", ["Mul(c, c)", "Pow(c, two)"])
def test_a_norm_that_no_runtime_would_fuse_is_centered_first(square):
    """The kernel of onnxruntime 1.22 and 1.24 loses the variance under a large mean."""
    model = parse(f"""g (float[8,768] x) => (float[8,768] y) <float e = {{1}}, float two = {{2}}> {{
        m = ReduceMean<axes = [1]>(x) c = Sub(x, m) p = {square} v = ReduceMean<axes = [1]>(p)
        a = Add(v, e) s = Sqrt(a) r = Reciprocal(s) n = Mul(c, r) g = Mul(n, w) y = Add(g, w)
    }}""", opset=17)  # fmt: skip
    after = rewrite(with_arrays(model, w=normal(768)), "-O")
    assert op_types(after) == ["ReduceMean", "Sub", "LayerNormalization"]
    assert_same_on(model, after, {"x": normal(8, 768)})


QUANTIZED = """g (uint8[1,2,3,3] x) => (float[1,2,3,3] y)
<float sx = {0.02}, uint8 zx = {128}, float sy = {0.001}, uint8 zy = {128}, float c = {0.25},
 int8[2,2,1,1] q = {-8, 99, 60, 96}, float sw = {0.001}, int8 zw = {0}, int32[2] b = {500, -700},
 float sb = {0.00002}, float odd = {0.00005}, int32 zb = {0},
 float[2,2,1,1] w = {0.001, 0.002, 9, -9.001}>
{
  d = DequantizeLinear(x, sx, zx)
  %s
  zq = QuantizeLinear(z, sy, zy)
  y = DequantizeLinear(zq, sy, zy)
}"""
WEIGHT = "k = DequantizeLinear(q, sw, zw)"


@pytest.mark.parametrize("flags", ["--scale-fold", "-O", "-O --runtime onnxruntime"])
@pytest.mark.parametrize(
    "body",
    [
        f"{WEIGHT} e = DequantizeLinear(b, sb, zb) s = Div(d, c) z = Conv(s, k, e)",
        f"{WEIGHT} e = DequantizeLinear(b, sb, zb) s = Mul(k, c) z = Conv(d, s, e)",
        f"{WEIGHT} e = DequantizeLinear(b, sb, zb) s = Mul(e, c) z = Conv(d, k, s)",
        f"{WEIGHT} e = DequantizeLinear(b, odd, zb) s = Conv(d, k, e) z = Mul(s, c)",
        "s = Conv(d, w) t = Relu(s) z = Mul(t, c)",
        "s = Mul(d, c) z = Conv(s, w)",
    ],
)
def test_a_scale_completes_no_quantized_layer(body, flags):
    """The runtime would ignore the scale of its bias, or quantize its weight."""
    model = parse(QUANTIZED % body, opset=13)
    x = np.random.default_rng(0).integers(120, 136, (1, 2, 3, 3)).astype(np.uint8)
    assert_same_on(model, rewrite(model, *flags.split()), {"x": x})


@pytest.mark.parametrize("flags", EVERY_PASS)
@pytest.mark.parametrize(
    ("opset", "kind", "op"), [(13, "seq", "SequenceConstruct"), (15, "optional", "Optional")]
)
def test_outputs_that_no_identity_takes_stay_apart(opset, kind, op, flags):
    outputs = f"{kind}(float[2]) a, {kind}(float[2]) b"
    model = parse(f"g (float[2] x) => ({outputs}) {{ a = {op}(x) b = {op}(x) }}", opset)
    assert_same_on(model, rewrite(model, *flags.split()), {"x": normal(2)})


@pytest.mark.parametrize("flags", ["--simplify", "-O"])
@pytest.mark.parametrize("no_op", ["Pad(d, none)", "Concat<axis = 0>(d)"])
@pytest.mark.parametrize(
    "layer", [f"{WEIGHT} e = DequantizeLinear(b, odd, zb) z = Conv(n, k, e)", "z = Conv(n, w)"]
)
def test_a_no_op_completes_no_quantized_layer(layer, no_op, flags):
    model = parse(QUANTIZED % f"n = {no_op} {layer}", opset=13)
    with_arrays(model, none=np.zeros(8, np.int64))
    x = np.random.default_rng(0).integers(120, 136, (1, 2, 3, 3)).astype(np.uint8)
    assert_same_on(model, rewrite(model, flags), {"x": x})


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv(d, w)",
        "f = Flatten(d) r = Reshape(f, rows) y = Sin(r)",
        "m = Mul(d, s) r = Reshape(m, rows) y = MatMul(r, v)",
    ],
)
def test_signed_values_of_opset_21_get_no_reshape(body):
    """A default session would requantize its result, and fail to load."""
    model = parse(
        f"""g (float[1,64,50] x) => (float[] y)
        <float s = {{0.05}}, int8 z = {{0}}, int64[2] rows = {{-1, 50}}>
        {{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {body} }}""",
        opset=21,
    )
    with_arrays(model, w=normal(64, 64, 3), v=normal(50, 8))
    assert_same_on(model, rewrite(model, "--scale-fold", "-O"), {"x": normal(1, 64, 50)})


def test_a_product_of_halves_that_overflows_is_not_folded():
    model = parse("g (float16[2] x) => (float16[2] y) { k = Mul(low, two) y = Mul(x, k) }")
    with_arrays(model, low=np.array(-60000, np.float16), two=np.array(2, np.float16))
    assert_same_on(model, rewrite(model, "--simplify"), {"x": np.array([0, 0.25], np.float16)})
