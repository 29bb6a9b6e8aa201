"""What the driver promises for any rule, and what xDSL's passes are held to."""

import random

import numpy as np
import pytest
from mutating import mutated
from support import assert_same_on, normal, op_types, parse, rewrite, with_arrays
from test_malformed_ops import ROUNDS, SOURCES
from xdsl.context import Context

import xrewrite
from xrewrite.dialects.onnx.attributes import TensorAttr
from xrewrite.dialects.onnx.structure import ConstantOp, IfOp
from xrewrite.dialects.onnx.tensors import tensor_of
from xrewrite.extending import Declined, ops, producer, rule

BRANCHING = """g (float[N] x, float[] unranked, bool c) => (float[N] y, float[] z) {
    t = Tanh(x)
    b = If(c) <then_branch = p () => (float[N] u) { u = Neg(t) },
               else_branch = q () => (float[N] v) { v = Abs(t) }>
    y = Relu(b)
    z = Sin(unranked)
}"""


@pytest.mark.parametrize("error", [TypeError, IndexError, ValueError, ZeroDivisionError])
def test_a_bug_in_a_rule_surfaces(error):
    @rule(ops.ReluOp)
    def faulty(op, editor):
        raise error("planted")

    with pytest.raises(error, match="planted"):
        xrewrite.optimize(parse(BRANCHING), rules=[faulty])


@pytest.mark.parametrize("ending", ["lacks a fact", "declines", "doesn't match"])
@pytest.mark.parametrize("change", ["builds", "sets inputs", "replaces"])
def test_a_rule_that_gives_up_leaves_nothing_behind(change, ending):
    @rule(ops.ReluOp)
    def fickle(op, editor):
        assert producer(op.x, IfOp)
        x, unranked, _ = editor.inputs
        new = editor.build("Add", editor.build("RandomNormalLike", x), editor.number(1, x))
        if change == "sets inputs":
            editor.set_inputs(op, {0: new})
        elif change == "replaces":
            editor.replace(op, [new])
        if ending == "lacks a fact":
            editor.facts.known.shape(unranked)
        return Declined("on second thought") if ending == "declines" else None

    model = parse(BRANCHING)
    others = ["simplify"]  # which would clear dead nodes away
    assert xrewrite.optimize(model, rules=[fickle], skip=others) == xrewrite.to_proto(model)


def test_a_constant_that_another_pass_changes_is_read_anew():
    model = parse("""g (float[1,1] x) => (float[1,1] y) <float[1,1] w = {2}, float s = {3}>
        { p = MatMul(x, w) y = Mul(p, s) }""")
    module = xrewrite.load(model)
    weight = next(op for op in module.walk() if isinstance(op, ConstantOp))
    assert weight.tensor.array() == 2
    weight.properties["value"] = TensorAttr(tensor_of(np.full((1, 1), 5, np.float32)))
    xrewrite.ScaleFoldPass().apply(Context(), module)
    assert xrewrite.to_proto(module).graph.initializer[0].raw_data == np.float32(15).tobytes()


TWICE = """g (float[2] x) => (float[2] y) {
    a = Neg(x) b = Neg(a) first = Tanh(b) second = Tanh(b) dead = Sin(x) y = Add(first, second)
}"""


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ("", "Tanh Add"),
        ("--skip double-negation", "Neg Neg Tanh Add"),
        ("--keep b", "Neg Neg Tanh Add"),
        ("--keep second", "Tanh Tanh Add"),
        ("--keep dead", "Tanh Sin Add"),
    ],
)
def test_the_passes_of_xdsl_obey_keep_and_skip(flags, left):
    after = rewrite(parse(TWICE), "-p", "canonicalize,cse,dce", *flags.split())
    assert op_types(after) == left.split()


def encoder(opset, body, width=64):
    model = parse(
        f"""g (float[1,8,{width}] x) => (float[] y)
        <float two = {{2}}, float e = {{1e-5}}> {{ {body} }}""",
        opset,
    )
    return with_arrays(model, gain=normal(width), w=normal(width, width) / 32)


SQUARES = "p = Pow(c, two) v = ReduceMean<axes = [-1]>(p) a = Add(v, e) r = Sqrt(a) n = Div(c, r)"
NORM = f"m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) {SQUARES} g = Mul(n, gain) y = Add(g, gain)"
UNUSUAL_NORM = NORM.replace("Pow(c, two)", "Mul(c, c)")
RMS = f"c = Neg(x) {SQUARES} y = Mul(n, gain)"


@pytest.mark.parametrize(
    ("model", "flags", "opset"),
    [
        (encoder(11, "y = Softmax(x)"), [], 11),
        (encoder(11, NORM), [], 11),
        (encoder(11, UNUSUAL_NORM), [], 17),
        (encoder(11, "y = MatMul(x, w)", 2048), [], 14),
        (encoder(11, UNUSUAL_NORM), ["--skip", "fuse-norm"], 11),
        (encoder(11, UNUSUAL_NORM), ["--skip", "raise-opset"], 11),
        (encoder(11, UNUSUAL_NORM), ["--runtime", "portable"], 11),
        (encoder(11, UNUSUAL_NORM), ["--opset", "13"], 13),
        (encoder(11, NORM), ["--opset", "13", "--skip", "raise-opset"], 13),
        (encoder(11, RMS), [], 11),
        (encoder(11, RMS), ["--runtime", "onnxruntime==1.22"], 11),
        (encoder(11, RMS), ["--runtime", "onnxruntime==1.23"], 23),
    ],
)
def test_the_opset_rises_as_far_as_a_kept_rewrite_needs(model, flags, opset):
    after = rewrite(model, "-O", "--runtime", "onnxruntime", *flags)
    assert after.opset_import[0].version == opset
    width = model.graph.input[0].type.tensor_type.shape.dim[2].dim_value
    assert_same_on(model, after, {"x": normal(1, 8, width)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", SOURCES)
def test_every_pass_copes_with_malformed_ops(source):
    pipelines = (
        "optimize",
        "attention-fuse,concat-fuse,slice-hoist,bias-fold,idiom-fuse,kernel-select,scale-fold",
    )
    outcomes = []
    for index, model in enumerate(source()):
        chance = random.Random(index)
        for round in range(ROUNDS):
            mutant, change = mutated(model, chance)
            try:
                xrewrite.optimize(mutant, pipelines[round % 2], runtime="onnxruntime")
                outcomes.append(True)
            except xrewrite.ModelError:
                outcomes.append(False)
            except Exception as error:
                error.add_note(f"model {index}, {change}")
                raise
    assert sum(outcomes) > len(outcomes) / 2
