"""Ranges hold on any input, and attention is rewritten only as far as they prove."""

import itertools
from unittest import mock

import numpy as np
import onnx
import pytest
from generating import random_model
from support import (
    assert_same_on,
    feeds,
    normal,
    only_forms,
    op_types,
    parse,
    rewrite,
    session,
    with_arrays,
)

import xrewrite
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.ranges import Ranges
from xrewrite.dialects.onnx.graphs import main_graph
from xrewrite.rewrites.engine import trials
from xrewrite.targets.onnxruntime.attention import CPU_FORMS

EXTREMES = np.array([0, 1e-30, 1e19, -1e19, 3e38, -3e38, np.inf, -np.inf, np.nan], np.float32)


def ranges_by_name(model):
    module = xrewrite.load(model)
    ranges, nodes = Ranges(Facts()), list(main_graph(module).body.ops)[:-1]
    return {
        info.name: ranges[value]
        for op in nodes
        for info, value in zip(op.result_infos, op.results)
        if info.name and op.key != "Constant"
    }


def assert_ranges_hold(model, feeds):
    ranges = ranges_by_name(model)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ranges)
    runner, compared = session(model), 0
    for feed in feeds:
        try:
            arrays = runner.run(None, feed)
        except Exception:
            continue  # the model refuses these sizes
        for (name, found), array in zip(ranges.items(), arrays):
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size:
                numbers, compared = array.astype(float), compared + 1
                assert found.may_be_nan or not np.isnan(numbers).any(), name
                assert not ((numbers < found.low) | (numbers > found.high)).any(), name
                assert not (abs(np.atleast_1d(numbers)).sum(-1) > found.row_sum * 1.01).any(), name
    return compared


def from_bytes(model):
    """Each float input comes from an int8 one, so that there is something to bound."""
    for value in model.graph.input:
        if (element := value.type.tensor_type.elem_type) in (1, 10, 11):
            cast = onnx.helper.make_node("Cast", [f"{value.name}_8"], [value.name], to=element)
            model.graph.node.insert(0, cast)
            value.name, value.type.tensor_type.elem_type = cast.input[0], onnx.TensorProto.INT8
    return model


def spoiled(feed, chance):
    def spoil(array):
        extremes = EXTREMES if array.dtype.kind == "f" else np.array([-128, 0, 127])
        with np.errstate(over="ignore"):
            picks = chance.choice(extremes, array.shape).astype(array.dtype)
        return np.where(chance.random(array.shape) < chance.choice([0.05, 1]), picks, array)

    return {
        k: spoil(v) if v.dtype.kind == "f" or v.dtype == np.int8 else v for k, v in feed.items()
    }


@pytest.mark.parametrize("bounded", [False, True])
def test_ranges_hold_in_random_graphs(bounded):
    chance, compared = np.random.default_rng(0), 0
    for seed in range(60):
        model = from_bytes(random_model(seed)) if bounded else random_model(seed)
        inputs = [spoiled(feed, chance) for feed in itertools.islice(feeds(model), 8)]
        compared += assert_ranges_hold(model, inputs)
    assert compared > 2000


def test_a_norm_is_bounded_by_its_gain_and_a_product_by_its_weights():
    model = parse("""g (float[N,16] x) => (float[] y) <float two = {2}, float e = {1e-5}> {
        n = LayerNormalization(x, gain, gain) y = MatMul(n, w)
        p = Pow(x, two) m = ReduceMean<axes = [1]>(p) a = Add(m, e) r = Sqrt(a) d = Div(x, r)
        bare = Sqrt(m) unbounded = Div(x, bare)
    }""", opset=17)  # fmt: skip
    with_arrays(model, gain=np.full(16, 2, np.float32), w=np.full((16, 3), 0.5, np.float32))
    found = ranges_by_name(model)
    peaks = [found[name].peak for name in ("n", "y", "d", "unbounded")]
    assert peaks == pytest.approx([2 * 4 + 2, 16 * (2 + 2) * 0.5, 4, np.inf], rel=0.1)
    assert found["y"].may_be_nan
    one_hot = np.eye(16, dtype=np.float32) * 1e4
    assert assert_ranges_hold(model, [{"x": one_hot}, {"x": np.resize(EXTREMES, (9, 16))}])


SOURCES = {
    "floats": "x = Neg(h)",
    "tokens": "x = Gather(table, ids)",
    "large table": "t = Gather(table, ids) x = Mul(t, large)",
    "huge table": "t = Gather(table, ids) x = Mul(t, huge)",
    "divided by its norm": "t = Gather(table, ids) n = ReduceL2<axes = [2]>(t) x = Div(t, n)",
}
MASKS = {
    "none": "m = Identity(s)",
    "where -inf": "m = Where(keep, s, hidden)",
    "where lowest": "m = Where(keep, s, lowest)",
    "where -1e9": "m = Where(keep, s, low)",
    "add -inf": "b = Where(keep, zero, hidden) m = Add(s, b)",
    "add lowest": "b = Where(keep, zero, lowest) m = Add(s, b)",
    "both": "a = Add(s, half) m = Where(keep, a, lowest)",
}
GUARDS = {"guard": "bad = IsNaN(p) g = Where(bad, zero, p)", "no guard": "g = Identity(p)"}


def attention(source, mask, guard, values="x"):
    model = parse(
        f"""g (float[B,S,16] h, int64[B,S] ids, bool[B,1,1,S] keep) => (float[] y)
        <int64[4] heads = {{0, 0, 2, 8}}, int64[3] back = {{0, 0, 16}}, float zero = {{0}},
         float half = {{0.5}}, float hidden = {{-inf}}, float lowest = {{-3.4028235e38}},
         float low = {{-1e9}}, float large = {{65536}}, float huge = {{1.8446744e19}}> {{
          {SOURCES[source]} own = Gather(table, ids) minus = Neg(x)
          q2 = Reshape(x, heads) k2 = Reshape(minus, heads) v2 = Reshape({values}, heads)
          q = Transpose<perm = [0, 2, 1, 3]>(q2) k = Transpose<perm = [0, 2, 3, 1]>(k2)
          v = Transpose<perm = [0, 2, 1, 3]>(v2) s = MatMul(q, k)
          {MASKS[mask]} p = Softmax(m) {GUARDS[guard]}
          o = MatMul(g, v) u = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(u, back)
        }}""",
        opset=17,
    )
    table = np.round(abs(normal(4, 16)) * 4) + 1
    table[0] = 0
    return with_arrays(model, table=table)


def troubled_feeds():
    ids = np.array([[1, 2, 3, 0], [3, 3, 1, 0], [1, 2, 2, 1]])
    keep = np.array([[1, 1, 1, 0], [0, 0, 0, 0], [1, 1, 0, 1]], bool).reshape(3, 1, 1, 4)
    for trouble in 1, np.nan, np.inf:
        h = np.round(normal(3, 4, 16) * 2)
        h[:, 3, 0] *= trouble
        yield {"h": h, "ids": ids, "keep": keep}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("source", SOURCES)
def test_attention_keeps_its_meaning_in_each_form(source, mask, guard):
    for values, forms in itertools.product(("x", "own"), (CPU_FORMS, None)):
        model = attention(source, mask, guard, values)
        for form in forms or [None]:
            if form and (form.groups_queries or form.name.startswith("Group")):
                continue
            with only_forms([form] if form else CPU_FORMS):
                passes = "raise-opset{to=23},attention-fuse,lower-xrw" if form else "optimize"
                with mock.patch.object(trials, "pays", lambda *_: True):
                    after = xrewrite.optimize(model, passes, runtime="onnxruntime==1.28")
            before, runner = session(model), session(after)
            for feed in troubled_feeds():
                np.testing.assert_allclose(
                    runner.run(None, feed), before.run(None, feed), atol=1e-4, rtol=1e-4
                )


@pytest.mark.parametrize("mask", MASKS)
def test_bounded_scores_get_a_kernel_and_need_no_guard(mask):
    after = rewrite(
        model := attention("tokens", mask, "guard"),
        "-O",
        "--runtime",
        "onnxruntime==1.32",
        "--dim",
        "S=512",
    )
    assert not {"IsNaN", "Softmax"} & set(op_types(after))
    assert_same_on(model, after, next(troubled_feeds()))


def test_unbounded_scores_get_a_kernel_and_a_guard_on_its_output():
    model = attention("floats", "add -inf", "guard")
    after = rewrite(model, "-O", "--runtime", "onnxruntime==1.32", "--dim", "S=512")
    assert "Softmax" not in op_types(after) and "IsNaN" in op_types(after)
    for feed in troubled_feeds():
        assert_same_on(model, after, feed)


def test_a_kernel_gets_operands_that_are_scaled_already():
    """It multiplies first, which overflows."""
    model = parse("""g (float[1,4,256,32] q, float[1,4,32,256] k) => (float[1,4,256,32] y)
        <float c = {0.125}> { a = Mul(q, c) b = Mul(k, c) s = MatMul(a, b) p = Softmax(s)
        y = MatMul(p, q) }""")
    feed = {"q": normal(1, 4, 256, 32) * 5e18, "k": normal(1, 4, 32, 256) * 5e18}
    kernel = [form for form in CPU_FORMS if form.name == "Attention by head"]
    with (
        only_forms(kernel),
        mock.patch.object(trials, "pays", lambda *_: True),
    ):
        after = rewrite(model, "--attention-fuse=only-if-faster=true", "--opset", "23")
    assert "Attention" in op_types(after)
    assert np.isfinite(session(after).run(None, feed)).all()


def test_an_imported_attention_still_takes_a_row_of_the_lowest_number_for_hidden():
    model = parse(
        """g (float[1,2,3,8] x, float[1,1,3,3] mask) => (float[1,2,3,8] y)
        { y = Attention(x, x, x, mask) }""",
        opset=23,
    )
    mask = np.zeros((1, 1, 3, 3), np.float32)
    mask[:, :, 0] = np.finfo(np.float32).min
    after = rewrite(model, "--attention-fuse", "--attention-decompose")
    assert "Softmax" in op_types(after)
    assert_same_on(model, after, {"x": normal(1, 2, 3, 8), "mask": mask})
