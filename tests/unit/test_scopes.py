"""The inputs and outputs of subgraphs keep their names, and each name still finds its value."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_equivalent, parse, rewrite, session

import xrewrite


def interfaces(graph):
    found = {graph.name: [value.name for value in (*graph.input, *graph.output)]}
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        found |= interfaces(attribute.g)
    return found


def loop(name, body, result="y"):
    return f"""{result} = Loop(two, yes, x) <body = {name} (int64 i, bool yes, float[2] a)
        => (bool yes, float[2] {result}) {{ {body} }}>"""


def branches(result, name):
    return f"""{result} = If(c) <
        then_branch = first () => (float[2] {name}) {{ {name} = Abs(q) }},
        else_branch = second () => (float[2] {name}) {{ {name} = Neg(q) }}>"""


BODIES = {
    "an input shadows a value": f"a = Neg(x) {loop('f', 'z = Add(a, a)', 'z')} y = Mul(z, a)",
    "it comes to be read": f"a = Neg(x) b = Identity(a) {loop('f', 'y = Mul(a, b)')}",
    "the same, for an input": "b = Identity(x) "
    + loop("f", "y = Add(a, b)").replace("] a", "] x").replace("(a,", "(x,"),
    "the same, two deep": "a = Neg(x) b = Identity(a) "
    + loop("f", "d = Identity(a) " + loop("h", "t = Mul(a, b) y = Add(t, d)")),
    "an output is named as its node's": f"q = Neg(x) {branches('y', 'y')}",
    "an output is named as a later value": f"q = Neg(x) {branches('z', 'k')} k = Neg(z) y = Exp(k)",
    "the later value comes to be constant": f"""q = Neg(x) {branches("z", "k")} s = Shape(z)
        k = Cast<to = 1>(s) y = Mul(z, k)""",
}


@pytest.mark.parametrize("flags", [(), ("-O",)], ids=str)
@pytest.mark.parametrize("through", [(), ("mlir",)], ids=str)
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_interfaces_survive(body, through, flags):
    model = parse(
        f"g (float[2] x, bool c) => (float[2] y) <int64 two = {{2}}, bool yes = {{1}}> {{ {body} }}"
    )
    after = rewrite(model, *flags, through=through)
    assert interfaces(after.graph) == interfaces(model.graph)
    assert_equivalent(model, after)
    feed = {"x": np.float32([1, -2]), "c": np.array(True)}
    optimizing = onnxruntime.InferenceSession(after.SerializeToString())
    assert np.allclose(optimizing.run(None, feed), session(model).run(None, feed))
    if not flags:
        assert [n.output for n in after.graph.node] == [n.output for n in model.graph.node]


GREEDY_SEARCH = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
main (int32[B,S] input_ids) => (int32[B,6] sequences) <int32[1] most = {6}> {
  sequences = com.microsoft.GreedySearch(input_ids, most) <eos_token_id = 3, pad_token_id = 3,
    decoder = step (int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
                    float[2,B,1,P,4] past_0) => (float[B,S,4] logits, float[2,B,1,T,4] present_0)
    <float[4,4] table = {0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 1}, int64[2] axes = {0, 2}> {
      logits = Gather(table, input_ids)
      u = Unsqueeze(logits, axes)
      kv = Concat<axis = 0>(u, u)
      present_0 = Concat<axis = 3>(past_0, kv)
    }>
}"""


@pytest.mark.parametrize("flags", [(), ("-O",)], ids=str)
def test_greedy_search_finds_its_inputs_by_name(flags):
    after = session(rewrite(parse(GREEDY_SEARCH), *flags))
    assert after.run(None, {"input_ids": np.int32([[0]])})[0].tolist() == [[0, 1, 2, 0, 1, 2]]


def twice(initializer, second):
    return parse(f"""g (float[2] x) => (float[2] y) {initializer} {{
        k = Constant<value = float {{2}}>() a = Mul(x, k) k = {second} y = Mul(a, k) }}""")


@pytest.mark.parametrize("initializer", ["", "<float k = {2}>"])
@pytest.mark.parametrize("value", ["value = float {2}", "value_float = 2.0"])
def test_a_constant_may_be_repeated(initializer, value):
    after = rewrite(twice(initializer, f"Constant<{value}>()"))
    onnx.checker.check_model(after)
    assert session(after).run(None, {"x": np.float32([1, 2])})[0].tolist() == [4, 8]


@pytest.mark.parametrize(
    "second", ["Constant<value = float {3}>()", "Constant<value = float[1] {2}>()", "Neg(x)"]
)
def test_definitions_that_differ_are_refused(second):
    with pytest.raises(xrewrite.ModelError, match="'k' is defined twice"):
        xrewrite.load(twice("", second))
