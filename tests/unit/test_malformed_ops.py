"""A malformed op is carried or refused, and a bug in a rule is never taken for one."""

import json
import os
import random
from pathlib import Path

import onnx
import pytest
from generating import random_model
from mutating import mutated
from support import HAZARDS, TESTS, feeds, parse, session
from xdsl.context import Context
from xdsl.rewriter import Rewriter

import xrewrite
from xrewrite.analysis.axes import INDEXING_RULES, indexing_of
from xrewrite.analysis.element_types import ELEMENT_RULES
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.shapes import SHAPE_RULES
from xrewrite.analysis.value_types import inner_values, type_of
from xrewrite.costmodel.counting import WORK_RULES
from xrewrite.costmodel.timings import read_timings
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.evaluation import KERNELS
from xrewrite.dialects.onnx.graphs import main_graph
from xrewrite.dialects.undecided import MalformedOpError, NotKnownError
from xrewrite.formats import loading

ROUNDS = int(os.environ.get("XREWRITE_MALFORMED_OPS", "2"))
"""How many mutants each model has. From 10 on, ONNX's operator cases join in: they load slowly."""


def well_formed_models():
    text = (TESTS / "unit/data/well_formed_ops.onnxtxt").read_text()
    return [parse(graph) for graph in text.split("\n\n")]


def hazards():
    return [onnx.parser.parse_model(path.read_text()) for path in HAZARDS]


def random_models():
    return [random_model(seed) for seed in range(15 * ROUNDS)]


def operator_cases():
    from test_operator_cases import collect_testcases, with_constant_inputs

    cases = [case for case in collect_testcases(None) if case.model and case.data_sets]
    return [model for case in cases for model in (case.model, with_constant_inputs(case))]


SOURCES = [well_formed_models, hazards, random_models, *[operator_cases] * (ROUNDS >= 10)]


def module_of(model):
    return loading.deserialize(model.SerializeToString(), Path()).module


def nodes(module):
    return [op for op in module.walk() if isinstance(op, OnnxOp)]


def malformed_ops(module):
    """Among those that always run: a valid model may have one in a branch that it doesn't take."""
    known, found = Facts().known, []
    for op in main_graph(module).body.ops:
        try:
            (SHAPE_RULES.get(op) or (lambda *_: None))(op, known)
        except MalformedOpError:
            found.append(op.key)
        except NotKnownError:
            pass
    return found


def declare_types(module, original):
    """Text may give results the shapes that they had before an edit, and rules then get those."""

    def named_results(module):
        inner = set(inner_values(module))
        pairs = (pair for op in nodes(module) for pair in zip(op.result_infos, op.results))
        return {info.name: value for info, value in pairs if info.name and value in inner}

    facts, before = Facts(), named_results(original)
    for name, value in named_results(module).items():
        if name in before and value.op.key != "Constant":
            Rewriter.replace_value_with_new_type(value, type_of(facts[before[name]]))


def analyse(module):
    facts = Facts()
    for op in nodes(module):
        for value in (*op.operands, *op.results):
            facts[value]
        indexing_of(op, facts)
    xrewrite.cost(module)
    xrewrite.InferShapesPass().apply(Context(), module)


def is_analysed(mutant, original=None):
    """False if it is refused."""
    try:
        module = module_of(mutant)
        if original:
            declare_types(module, original)
        analyse(module)
    except xrewrite.ModelError as error:
        assert "\n" not in str(error)
        return False
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", SOURCES)
def test_mutants_are_carried_or_refused(source):
    outcomes, rounds = [], ROUNDS * (10 if source is well_formed_models else 1)
    for index, model in enumerate(source()):
        original, chance = module_of(model), random.Random(index)
        for round in range(rounds):
            mutant, change = mutated(model, chance)
            try:
                outcomes.append(is_analysed(mutant, original if round % 2 else None))
            except Exception as error:
                error.add_note(f"model {index}, {change}")
                raise
    assert sum(outcomes) > len(outcomes) / 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", SOURCES)
def test_valid_ops_are_not_malformed(source):
    assert not [key for model in source() for key in malformed_ops(module_of(model))]


def test_the_well_formed_models_have_the_shapes_that_we_infer():
    for model in well_formed_models():
        *_, end = nodes(module := module_of(model))[:-1]
        facts = Facts()
        for value, array in zip(end.operands, session(model).run(None, next(feeds(model)))):
            for dim, size in zip(facts.shape(value) or array.shape, array.shape, strict=True):
                assert dim == size or not isinstance(dim, int)
        assert not xrewrite.cost(module).unknown


@pytest.mark.parametrize(
    "node",
    [
        "Add(matrix, image)",
        'Sum(matrix, "")',
        "Clip(matrix, vector)",
        "MatMul(matrix, matrix)",
        "MatMul(matrix, scalar)",
        "Gemm(image, image)",
        "Gemm<transB = 1>(matrix, matrix, vector)",
        "Conv(matrix, filters)",
        "Conv(filters, filters, vector)",
        "Conv<group = 0>(image, filters)",
        "Conv<group = 2>(image, filters)",
        "Conv<strides = [0, 1]>(image, filters)",
        "Conv<pads = [1, 1]>(image, filters)",
        "Conv<kernel_shape = [1, 1]>(image, filters)",
        "ConvTranspose(image, filters)",
        "ConvTranspose<output_padding = [0]>(filters, image)",
        "MaxPool(image)",
        "LayerNormalization<axis = 2>(matrix, vector)",
        "LayerNormalization(image, vector)",
        "BatchNormalization(image, vector, vector, vector, vector)",
        "InstanceNormalization(matrix, vector)",
        "Softmax<axis = -3>(matrix)",
        "ReduceSum(vector, one)",
        "Transpose<perm = [1, 0]>(image)",
        "Slice(matrix, zero, one, zero, zero)",
        "Slice(matrix, zeros, one)",
        "Slice(matrix, zeros, zeros, zeros)",
        "Gather<axis = 2>(matrix, zero)",
        "Gather(image, one)",
        "Split(matrix, one)",
        "Split<num_outputs = 2>(matrix)",
        "Pad(matrix, zeros)",
        "Squeeze(matrix, zero)",
        "Unsqueeze(matrix, zeros)",
        "Expand(matrix, negative)",
        "Flatten<axis = 3>(matrix)",
        "DequantizeLinear(image, vector)",
        'ArgMax<axis = "last">(matrix)',
        "Attention(tokens, tokens, tokens)",
        "Attention(image, image, tokens)",
        "Attention(image, filters, filters)",
        "com.microsoft.Attention<num_heads = 1>(tokens, matrix)",
        "com.microsoft.MultiHeadAttention<num_heads = 4>(tokens, tokens, tokens)",
        "com.microsoft.GroupQueryAttention<num_heads = 3, kv_num_heads = 2>(tokens)",
    ],
)
def test_a_malformed_op_is_told_and_has_no_shape(node):
    module = module_of(
        parse(
            f"""g (float scalar, float[3] vector, float[2,3] matrix, float[1,5,6] tokens,
                   float[1,2,5,5] image, float[4,2,3,3] filters) => (y)
            <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[2] zeros = {{0, 0}},
             int64[2] negative = {{-1, 1}}> {{ y = {node} }}""",
            opset=24,
        )
    )
    *_, op, _, _ = nodes(module)
    assert malformed_ops(module) == [op.key]
    assert Facts().shape(op.output) is None


@pytest.mark.parametrize(
    "graph",
    [
        f"(float[{','.join([str(2**62)] * 20)}] x) => (y) {{ y = Relu(x) }}",
        f"(float[{2**62},4] x) => (y) {{ y = Size(x) }}",
        f"() => (y) <int32[1] a = {{1}}, int64[1] b = {{{2**62}}}> "
        "{ c = Identity(a) y = Concat<axis = 0>(c, b) }",
    ],
    ids=["work", "size", "mixed types"],
)
def test_numbers_that_fit_no_type_are_carried(graph):
    assert is_analysed(parse(f"g {graph}"))


def test_strings_on_their_way_to_a_convolution_have_no_cost():
    graph = """g (string[1,5,5,2] x, w) => (y) {
        t = Transpose<perm = [0, 3, 1, 2]>(x)
        y = Conv(t, w)
    }"""
    assert [item.op for item in xrewrite.cost(parse(graph)).unknown] == ["Transpose", "Conv"]


@pytest.mark.parametrize(
    "row",
    [
        {"op": "Gather", "inputs": [[2, 3]]},
        {"op": "choice:one-gather", "inputs": [[2]]},
        {"op": "Cast", "inputs": [[2]]},
        {"op": "Softmax", "inputs": [[2]], "axis": None},
        {"op": "Softmax", "inputs": [[2]], "axis": 2**70},
        {"op": "NonZero", "inputs": [[2]]},
    ],
)
def test_a_malformed_timing_is_refused(row, tmp_path):
    (tmp_path / "t.jsonl").write_text(json.dumps(row | {"dtype": "f32", "us": 1}))
    with pytest.raises(xrewrite.ModelError, match="can't count"):
        read_timings(tmp_path / "t.jsonl")


def test_attributes_of_every_base_class_are_verified():
    with pytest.raises(xrewrite.ModelError, match="the attribute axes can't be"):
        module_of(parse("g (float[1] x) => (y) { y = Squeeze<axes = 0.5>(x) }", opset=11))


@pytest.mark.parametrize(
    "table",
    [SHAPE_RULES, ELEMENT_RULES, INDEXING_RULES, KERNELS, WORK_RULES],
    ids=["shape", "element", "indexing", "kernel", "work"],
)
@pytest.mark.parametrize("error", [TypeError, ValueError, IndexError, ZeroDivisionError])
def test_a_bug_in_a_rule_surfaces(table, error, monkeypatch):
    monkeypatch.setattr(table, "_entries", dict(table._entries))
    monkeypatch.setattr(table, "_by_class", {})

    @table.register("Neg")
    def faulty(*_):
        raise error("planted")

    with pytest.raises(error, match="planted"):
        analyse(module_of(parse("g () => (y) <float[1] c = {1}> { y = Neg(c) }")))
