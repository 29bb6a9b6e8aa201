"""A rewritten model declares only what is proven, and its names keep their meaning."""

import onnx
import pytest
from support import assert_same_on, normal, op_types, parse, rewrite

STALE = """g (float[B,64,T] x) => (float[B,32,?] y %s) <%s> {
    r = LeakyRelu(x) %s y = ConvTranspose<strides = [8], pads = [4, 4]>(r, w)
}"""


def upsampler(text):
    model = parse(text, opset=17)
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 32, 16), "w"))
    return model


@pytest.mark.parametrize(
    "text",
    [
        STALE % ("", "float[1,64,10] r", ""),
        STALE % (", float[1,64,10] r", "float unused = {0}", ""),
        STALE % (", float[1,64,10] o", "float unused = {0}", "o = Identity(r)"),
    ],
    ids=["value", "output", "behind an output"],
)
def test_a_new_shape_node_sees_no_stale_declaration(text):
    after = rewrite(model := upsampler(text), "-O", "--runtime", "onnxruntime")
    assert "ConvTranspose" not in op_types(after)
    assert after.graph.output == model.graph.output
    assert_same_on(model, after, {"x": normal(1, 64, 7)})
    assert rewrite(after, "-O") == after


@pytest.mark.parametrize("flags", ["--simplify", "-p canonicalize,cse,dce"])
@pytest.mark.parametrize(
    "text",
    [
        """g (float[1,S] x, float[1,P] p) => (float[1,S] present, float[1,?] z) {
            a = Sin(x) b = Cos(a) c = Tanh(b) t = Concat<axis = 1>(p, c)
            u = Exp(t) v = Neg(u) w = Mul(u, v) z = Sin(w) present = Identity(t)
        }""",
        """g (float[1,S] x, float[1,P] p) => (float[1,5] a, int64[2] s, float[1,S] y) {
            a = Relu(x) b = Relu(x) s = Shape(b) y = Neg(b)
        }""",
        """g (float[1,S] x, float[1,P] p) => (float[] y, int64[] z) <int64 twice = {2}> {
            y, z = Loop(twice, "", x) <body = b (int64 i, bool c, float[] s)
                => (bool on, float[1,2] o, int64[2] h) {
                on = Identity(c) t = Concat<axis = 1>(s, s) h = Shape(t) o = Identity(t)
            }>
        }""",
    ],
    ids=["name", "merged", "loop"],
)
def test_no_other_node_comes_to_read_a_stale_output(text, flags):
    after = rewrite(model := parse(text), *flags.split())
    assert_same_on(model, after, {"x": normal(1, 3), "p": normal(1, 2)})


def declared(model):
    return {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        for value in model.graph.value_info
    }


def test_only_what_is_proven_stays_declared():
    model = parse("""g (float[N,4] x) => (float[] y)
        <float[N,4] right, float[3,4] stale, float[N,N] misnamed, float[4] flat> {
        i = Identity(x) right = Neg(i) stale = Abs(right) misnamed = Exp(stale)
        flat = Sin(misnamed) y = Cos(flat)
    }""")
    assert declared(rewrite(model)) == declared(model)
    proven = {"right": ["N", 4], "stale": [0, 4], "misnamed": ["N", 0], "flat": []}
    assert declared(rewrite(model, "--simplify")) == proven


def test_a_value_that_changes_gets_a_new_name():
    model = parse("""g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}, float s = {2}>
        { p = MatMul(x, w) r = Relu(p) m = Mul(r, s) y = Tanh(m) }""")
    after = rewrite(model, "--scale-fold").graph
    names = [*(t.name for t in after.initializer), *(node.output[0] for node in after.node)]
    assert names == ["w_scaled", "p_scaled", "r_scaled", "y"]
