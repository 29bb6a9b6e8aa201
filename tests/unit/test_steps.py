"""Float arithmetic that ends in a step keeps every bit, and other arithmetic is still rewritten."""

import numpy as np
import pytest
from support import EVERY_PASS, assert_same_on, normal, op_types, parse, rewrite, with_arrays

CONSTANTS = """float a = {25}, float b = {60}, float one = {1}, float two = {2}, float zero = {0},
    float[1,1] w = {25}, int64[2] column = {-1, 1}, int64[1] flat = {-1}, int64 once = {1},
    bool yes = {1}, float n = {8192}, float fifteen = {15}"""
FUNCTIONS = """
    <domain: "local", opset_import: ["" : 18]> floored (x) => (y) { y = Floor(x) }
    <domain: "local", opset_import: ["" : 18]> scaled (x) => (y) {
        a = Constant<value_float = 25.0>() b = Constant<value_float = 60.0>()
        m = Mul(x, a) y = Div(m, b)
    }"""
SCALED = "m = Mul(f, a) d = Div(m, b)"

ARITHMETIC = {
    "two scales": SCALED,
    "reciprocal": "z = Mul(f, zero) s = Add(z, b) t = Reciprocal(s) m = Mul(f, a) d = Mul(m, t)",
    "product": "c = Reshape(f, column) p = MatMul(c, w) q = Div(p, b) d = Reshape(q, flat)",
    "lookup": "g = Gather(table, i) m = Mul(g, a) d = Div(m, b)",
    "constant logarithm": "l = Log(n) k = Log(two) q = Div(l, k) z = Mul(f, zero) d = Add(z, q)",
    "branch": """d = If(go) <then_branch = t () => (float[] u) { m = Mul(f, a) u = Div(m, b) },
        else_branch = e () => (float[] v) { v = Neg(f) }>""",
    "function": "d = local.scaled(f)",
    "hidden reciprocal": """s = Add(f, one) r = Div(one, s) u = Unsqueeze(r, flat)
        v = Squeeze(u, flat) m = Mul(v, n) k = Mul(m, a) d = Mul(k, s)""",
    "power": """s = Shape(f) k = Add(one, two) e = Expand(k, s) q = Div(f, a) p = Pow(q, e)
        m = Mul(p, a) l = Mul(m, a) d = Mul(l, a)""",
    "float input": "m = Mul(x, a) d = Div(m, b)",
}
STEPS = {
    "Floor": "y = Floor(d)",
    "Ceil": "e = Neg(d) y = Ceil(e)",
    "Cast": "e = Cast<to = 7>(d) y = Cast<to = 1>(e)",
    "CastLike": "e = CastLike(d, i) y = Cast<to = 1>(e)",
    "comparison": "e = Less(d, fifteen) y = Cast<to = 1>(e)",
    "Mod": "y = Mod<fmod = 1>(d, one)",
    "QuantizeLinear": "e = QuantizeLinear(d, one) y = Cast<to = 1>(e)",
    "Sign": "e = Sub(d, fifteen) y = Sign(e)",
    "in a function": "y = local.floored(d)",
    "in a loop": """y = Loop(once, yes, d)
        <body = l (int64 j, bool c, float[] s) => (bool o, float[] t)
        { o = Identity(c) t = Floor(s) }>""",
}
FEED = {"i": np.arange(600), "x": np.arange(600, dtype=np.float32), "go": np.array(True)}


def graph(body):
    model = parse(f"""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (int64[N] i, float[M] x, bool go) => (float[] y) <{CONSTANTS}>
        {{ f = Cast<to = 1>(i) {body} }} {FUNCTIONS}""")
    return with_arrays(model, table=FEED["x"])


@pytest.mark.parametrize("flags", EVERY_PASS)
@pytest.mark.parametrize("arithmetic", ARITHMETIC)
def test_arithmetic_before_a_floor(arithmetic, flags):
    model = graph(f"{ARITHMETIC[arithmetic]} y = Floor(d)")
    assert_same_on(model, rewrite(model, *flags.split()), FEED, tolerance=0)


@pytest.mark.parametrize("step", STEPS)
def test_each_kind_of_step(step):
    model = graph(f"{SCALED} {STEPS[step]}")
    assert_same_on(model, rewrite(model, "-O"), FEED, tolerance=0)


def test_a_size_that_rests_on_a_rounded_constant_is_not_known():
    model = graph("l = Log(n) k = Log(two) q = Div(l, k) e = Floor(q) r = Range(zero, e, one)"
                  "s = Shape(r) y = Cast<to = 1>(s)")  # fmt: skip
    after = rewrite(model, "--simplify")
    assert "Range" in op_types(after)
    assert_same_on(model, after, FEED, tolerance=0)


def test_what_all_runtimes_round_alike_is_still_folded():
    model = graph("q = Div(n, a) r = Sqrt(q) p = Pow(a, two) s = Add(r, p) y = Floor(s)")
    after = rewrite(model, "--simplify")
    assert op_types(after) == []
    assert_same_on(model, after, FEED, tolerance=0)


def test_arithmetic_that_reaches_no_step_is_still_rewritten():
    after = rewrite(graph(f"{SCALED} e = Floor(f) y = Add(d, e)"), "--scale-fold")
    assert op_types(after) == ["Cast", "Div", "Floor", "Add"]


SIZE = "s = Shape<end = 1>(l) f = Cast<to = 1>(s)"


@pytest.mark.parametrize(
    "body",
    [
        f"j = ArgMax<axis = 1>(l) f = Cast<to = 1>(j) {SCALED} y = Floor(d)",
        f"g = Greater(l, half) h = Cast<to = 1>(g) f = ReduceSum(h) {SCALED} y = Floor(d)",
        f"{SIZE} {SCALED} p = ReduceMax(l) q = Mul(p, b) e = Min(d, q) y = Floor(e)",
        f"""f = If(go) <then_branch = t () => (float[] u) {{ s = Shape(l) u = Cast<to = 1>(s) }},
            else_branch = e () => (float[] v) {{ v = Neg(l) }}> {SCALED} y = Floor(d)""",
        f"{SIZE} q = SequenceConstruct(f) z = SequenceAt(q, first) m = Mul(z, a) d = Div(m, b)"
        " y = Floor(d)",
    ],
    ids=["index", "count", "minimum", "branch", "sequence"],
)
def test_whole_numbers_after_a_learned_layer(body):
    model = parse(f"""g (float[N,64] x, bool go) => (float[] y)
        <float a = {{25}}, float b = {{60}}, float half = {{0.5}}, int64 first = {{0}}>
        {{ l = MatMul(x, w) {body} }}""")
    with_arrays(model, w=np.eye(64, dtype=np.float32) * 0.9 + 0.001)
    feed = {"x": np.eye(64, dtype=np.float32)[1:37], "go": np.array(True)}
    assert_same_on(model, rewrite(model, "--scale-fold", "-O"), feed, tolerance=0)


def test_a_learned_layer_ends_it():
    model = parse("""g (float[N,64] x) => (bool[N,64] y) <float s = {0.3}, float zero = {0}>
        { p = MatMul(x, w) m = Mul(p, s) y = Greater(m, zero) }""")
    after = rewrite(with_arrays(model, w=normal(64, 64)), "--scale-fold")
    assert op_types(after) == ["MatMul", "Greater"]
