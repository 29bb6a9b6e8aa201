"""Axes of one name may differ. Where the graph combines them, the run may fail instead."""

import itertools

import pytest
from support import EVERY_PASS, assert_same_on, normal, op_types, parse, rewrite, session

import xrewrite
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.namesakes import CHECK_NAME
from xrewrite.dialects.onnx.graphs import main_graph
from xrewrite.rewrites.engine.rules import RuleSet, rule
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.engine.ties import run_with_ties

CONSTANTS = "<int64 i0 = {0}, int64 i1 = {1}, int64[1] v0 = {0}, int64[1] v1 = {1}>"
GRAPHS = {
    "difference": "s = Shape(a) t = Shape(b) d = Sub(s, t) y = Cast<to = 1>(d)",
    "height and width": """s = Shape(a) h = Gather(s, i0) w = Gather(s, i1) d = Sub(h, w)
        y = Cast<to = 1>(d)""",
    "reshape": "s = Shape(b) y = Reshape(a, s)",
    "expand": "s = Shape(b) y = Expand(a, s)",
    "slice": "s = Shape<end = 1>(b) y = Slice(a, v0, s, v0)",
    "branch": """s = Size(a) t = Size(b) c = Equal(s, t) y = If(c)
        <then_branch = p () => (float[] u) { u = Neg(a) },
         else_branch = q () => (float[] w) { w = Abs(b) }>""",
    "broadcast": "z = Add(a, b) s = Shape(z) t = Shape(a) d = Sub(s, t) y = Cast<to = 1>(d)",
    "concat": "z = Concat<axis = 1>(a, b) s = Shape(z) y = Cast<to = 1>(s)",
}


def runs(model, feed):
    try:
        return session(model).run(None, feed) and session(model, optimized=True).run(None, feed)
    except Exception:
        return False


@pytest.mark.parametrize("flags", EVERY_PASS)
@pytest.mark.parametrize("name", GRAPHS)
def test_small_graphs_stay_right(name, flags):
    model = parse(f"g (float[N,N] a, float[N,N] b) => (float[] y) {CONSTANTS} {{ {GRAPHS[name]} }}")
    after = rewrite(model, *flags.split())
    shapes = ((1, 1), (1, 6), (2, 3), (3, 0))
    feeds = [{"a": normal(*a), "b": normal(*b)} for a, b in itertools.product(shapes, repeat=2)]
    feeds = [feed for feed in feeds if runs(model, feed)]
    assert len(feeds) >= 3
    for feed in feeds:
        assert_same_on(model, after, feed)


def heads(combined, opset=18):
    """As dynamo exports it: the length of the mask cuts the tokens into heads."""
    layers = "".join(
        f"r{i} = Reshape(h{i}, target) h{i + 1} = Reshape(r{i}, back)" for i in range(3)
    )
    return parse(
        f"""g (float[B,S,8] x, float[B,S,1] mask, float[B] other) => (float[] y, float[] z)
        <int64[2] tail = {{-1, 4}}, int64[1] rest = {{-1}}, int64[2] first = {{0, 1}}> {{
          s = Shape(mask) lead = Gather(s, first)
          target = Concat<axis = 0>(lead, tail) back = Concat<axis = 0>(lead, rest)
          h0 = {"Mul(x, mask)" if combined else "Neg(x)"} {layers} y = Tanh(r2) z = Neg(other)
        }}""",
        opset,
    )


def feed_of(x, mask):
    return {"x": normal(*x, 8), "mask": normal(*mask, 1), "other": normal(7)}


def checks(model):
    return [node for node in model.graph.node if node.name.startswith(f"{CHECK_NAME}Tile")]


@pytest.mark.parametrize("opset", [7, 11, 18])
@pytest.mark.parametrize(
    "flags",
    [
        "--simplify",
        "-O --runtime onnxruntime",
        "--simplify -p canonicalize,cse,dce",
        "--simplify --opset 20",
    ],
)
def test_a_check_fails_where_combined_axes_differ(flags, opset):
    after = rewrite(model := heads(True, opset), *flags.split())
    assert len(checks(after)) == 1
    assert_same_on(model, after, feed_of((2, 3), (2, 3)))
    for feed in feed_of((2, 3), (1, 3)), feed_of((2, 3), (2, 1)), feed_of((6, 1), (1, 6)):
        assert runs(model, feed)
        for optimized in (False, True):
            with pytest.raises(Exception, match=CHECK_NAME):
                session(after, optimized).run(None, feed)


@pytest.mark.parametrize("through", [(), ("mlir",), ("onnxtxt",)])
def test_a_second_run_finds_the_check(through):
    once = rewrite(heads(True), "--simplify")
    assert op_types(rewrite(once, "--simplify", through=through)) == op_types(once)


def test_a_check_that_was_tampered_with_proves_nothing():
    def lengths(model):
        block = main_graph(xrewrite.load(model)).body.block
        return {Facts().known.shape(x)[1] for x in block.args[:2]}

    once = rewrite(heads(True), "--simplify")
    assert len(lengths(once)) == 1
    next(node for node in once.graph.node if node.op_type == "Abs").op_type = "Relu"
    assert len(lengths(once)) == 2


@pytest.mark.parametrize(("combined", "flags"), [(False, []), (True, ["--skip", "tie-axes"])])
def test_without_a_check_every_size_still_works(combined, flags):
    after = rewrite(model := heads(combined), "-O", *flags)
    assert not checks(after)
    assert_same_on(model, after, feed_of((2, 3), (1, 3)))


def test_an_empty_cache_may_have_another_batch():
    model = parse("""g (float[B,P,4] past, float[B,2,4] x) => (float[] y) <int64[1] rest = {-1}> {
        k = Concat<axis = 1>(past, x) n = Shape<end = 1>(k)
        t = Concat<axis = 0>(n, rest) y = Reshape(x, t)
    }""")
    assert_same_on(model, rewrite(model, "-O"), {"past": normal(1, 0, 4), "x": normal(3, 2, 4)})


@pytest.mark.parametrize("name", ["seq", "unk"])
def test_values_of_unrelated_axes_share_no_buffer(name):
    """onnxruntime reuses the memory of a value for one whose shape is spelled alike."""
    model = parse(f"""g (float[{name},4] a, float[{name},4] b) => (float[?,4] y)
        <int64[2] rows = {{-1, 4}}> {{
        p = Cos(a) q = Sin(a) r = Cos(b) s = Neg(q) t = Reshape(r, rows)
        y = Concat<axis = 0>(p, s, t)
    }}""")
    assert_same_on(model, rewrite(model, "-O"), {"a": normal(3, 4), "b": normal(5, 4)})


def test_a_check_of_many_axes_hides_no_shape():
    caches = ", ".join(f"float[1,1,P,4] c{i}" for i in range(40))
    body = " ".join(f"s{i + 1} = Add(s{i}, c{i})" for i in range(40))
    model = parse(f"""g (float[1,1,P,4] s0, {caches}) => (float[] y)
        <int64[2] tail = {{-1, 2}}> {{ {body}
        lead = Shape<end = 3>(c0) t = Concat<axis = 0>(lead, tail)
        a = Reshape(s1, t) b = Reshape(s2, t) c = Reshape(s3, t) d = Reshape(s40, t)
        y = Sum(a, b, c, d)
    }}""")
    assert checks(after := rewrite(model, "--simplify"))
    assert list(xrewrite.cost(after).sizes) == ["P"]


def test_a_check_stays_when_the_rewrites_leave_its_input_unread():
    @rule("Expand")
    def needless_expand(op, editor):
        before, after = editor.facts.shape(op.x), editor.facts.shape(op.output)
        return op.x if before == after else editor.doubt(before, after)

    model = parse("""g (float[N] x, float[N] like) => (float[] y) {
        n = Abs(like) s = Shape(n) e = Expand(x, s) y = Neg(e)
    }""")
    run_with_ties(RuleSet([needless_expand]), PassState(module := xrewrite.load(model)))
    after = rewrite(xrewrite.to_proto(module), "-O")
    assert "Expand" not in op_types(after)
    assert_same_on(model, after, {"x": normal(3), "like": normal(3)})
    feed = {"x": normal(1), "like": normal(3)}
    assert runs(model, feed)
    for optimized in (False, True):
        with pytest.raises(Exception, match=CHECK_NAME):
            session(after, optimized).run(None, feed)


def test_the_batches_of_many_caches_hide_no_length():
    """Each cache may decide the batch if no token is new, which soon takes long to spell."""
    layers = range(12)
    caches = ", ".join(f"float[B,P,4] c{i}" for i in layers)
    body = " ".join(
        f"""k{i} = Concat<axis = 1>(c{i}, h{i}) t{i} = Transpose<perm = [0, 2, 1]>(k{i})
        s{i} = MatMul(h{i}, t{i}) w{i} = Softmax(s{i}) h{i + 1} = MatMul(w{i}, k{i})"""
        for i in layers
    )
    model = parse(f"g (float[B,S,4] h0, {caches}) => (float[] y) {{ {body} y = Neg(h12) }}")
    block = main_graph(xrewrite.load(model)).body.block
    facts = Facts()
    assert facts.known.shape(block.last_op.operands[0])[1:] == facts.known.shape(block.args[0])[1:]
    feed = {"h0": normal(2, 3, 4)} | {f"c{i}": normal(2, i, 4) for i in layers}
    assert_same_on(model, rewrite(model, "-O", "--skip", "tie-axes"), feed)
