"""A raised model runs as the original does, with and without onnxruntime's own optimizations."""

import itertools
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_opkernel_def
from support import assert_close, feeds, rewrite, session

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.opsets import highest_opset
from xrewrite.dialects.onnx.history import CHANGES, KNOWN_OPSETS, first_opset_of
from xrewrite.formats import loading
from xrewrite.targets.onnxruntime import OnnxRuntime


class Case(NamedTuple):
    opset: int
    body: str
    x: str = "float[A,B,4]"
    y: str = "float[?,?,?]"
    constants: str = ""
    functions: str = ""

    def model(self):
        domains = '"ai.onnx.ml" : 1, "local" : 1'
        header = f'<ir_version: 10, opset_import: ["" : {self.opset}, {domains}]>'
        constants = f"<{self.constants}>" if self.constants else ""
        graph = f"main ({self.x} x) => ({self.y} y) {constants} {{ {self.body} }}"
        return onnx.parser.parse_model(header + graph + self.functions)


def function(opset, text, domain="local"):
    return f'<domain: "{domain}", opset_import: ["" : {opset}]> {text}'


def of_type(element, opset, body, constants=""):
    return Case(opset, body, f"{element}[A,B,4]", f"{element}[?,?,?]", constants)


def image(opset, body, constants="", element="float"):
    return Case(opset, body, f"{element}[1,2,4,4]", f"{element}[?,?,?,?]", constants)


def unknown_type(opset, body, element="float"):
    """`a` is of a type that we can't tell."""
    body = f"a = ai.onnx.ml.ArrayFeatureExtractor(x, i) {body} y = Neg(b)"
    return Case(opset, body, f"{element}[2,4]", f"{element}[?,?]", "int64[2] i = {0, 2}")


def quantized(body, element="int8", scale="float s = {0.02}", zeros="{3}"):
    zero_point = f"{element}{'[4]' if ',' in zeros else ''} z = {zeros}"
    constants = f"{scale}, {zero_point}, float one = {{1}}, float[4,4] w = {{{'1, ' * 15}2}}"
    body = f"q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {body}"
    return Case(13, body, "float[2,4,4]", constants=f"{constants}, {GAIN}")


def weights(body):
    constants = f"int8[4,4] q = {{{'1, ' * 15}2}}, float s = {{0.5}}, int8 z = {{0}}"
    return Case(13, f"{body} y = MatMul(x, t)", "float[2,3,4]", constants=constants)


def norm(before, after, x="float16", y="float16", opset=12):
    """From `c` to `n`."""
    body = f"""{before} m = ReduceMean<axes = [-1]>(c) d = Sub(c, m) p = Pow(d, two)
        v = ReduceMean<axes = [-1]>(p) e = Add(v, two) r = Sqrt(e) n = Div(d, r) {after}"""
    constants = f"float two = {{2}}, {GAIN}, {HALF_GAIN}"
    return Case(opset, body, f"{x}[2,3,4]", f"{y}[?,?,?]", constants)


GAIN = "float[4] g = {1.4, 0.7, 0.6, 1}"
HALF_GAIN = "float16[4] h = {15360, 16384, 14336, 15360}"
WIDENED = "c = Cast<to = 1>(x)"
WIDE_GAIN = "k = Mul(n, g) y = Add(k, g)"
NARROW_GAIN = "j = Cast<to = 10>(n) k = Mul(j, h) y = Add(k, h)"
REQUANTIZED = "u = QuantizeLinear(t, s, z) y = DequantizeLinear(u, s, z)"
STATISTICS = "float[2] s = {1, 2}"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
TF_RESIZE = 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, e, s)'
SCALES = "float[0] e = {}, float[4] s = {1, 1, 2, 2}"
BY_REFERENCE = "f <a> (x) => (y) { y = LogSoftmax<axis : int = @a>(x) }"

RESPELLED = {
    **{op: Case(11, f"y = {op}(x)", "float[A,B,C]") for op in ("Softmax", "LogSoftmax", "Hardmax")},
    **{
        f"Reduce{kind}": Case(11, f"a = Exp(x) y = Reduce{kind}<axes = [2]>(a)")
        for kind in REDUCTIONS.split()
    },
    "squeeze": Case(11, "u = Unsqueeze<axes = [0]>(x) y = Squeeze<axes = [0]>(u)"),
    "split": Case(11, "a, b = Split<axis = 2, split = [1, 3]>(x) y, c = Split(b)"),
    "slice": Case(9, "y = Slice<starts = [1], ends = [3], axes = [2]>(x)"),
    "top-k": Case(9, "y, i = TopK<k = 2>(x)"),
    "scatter": Case(10, "i = ArgMax<axis = 2>(x) u = Cast<to = 1>(i) y = Scatter<axis=2>(x, i, u)"),
    "dropout": Case(7, "y, mask = Dropout<ratio = 0.5>(x)"),
    "pad": of_type("double", 10, "y = Pad<pads = [0, 0, 1, 0, 0, 1], value = 0.1>(x)"),
    "pad-by-zero": unknown_type(10, "b = Pad<pads = [0, 1, 0, 1], value = 0.0>(a)", "double"),
    "pad-by-edge": unknown_type(10, 'b = Pad<pads = [0, 1, 0, 1], mode = "edge", value = 1.0>(a)'),
    "clip": Case(10, "y = Clip<min = 0.5>(x)"),
    "half-clip-of-infinity": of_type(
        "float16", 11, "y = Clip(infinity, z)", "float16 z = {0}, float16[1,1,1] infinity = {31744}"
    ),
    "batch-norm": image(7, "y = BatchNormalization<spatial = 1>(x, s, s, s, s)", STATISTICS),
    "mean-variance": image(8, "y = MeanVarianceNormalization<across_channels = 1>(x)"),
    "mean-only": image(8, "y = MeanVarianceNormalization<normalize_variance = 0>(x)"),
    "default-axes": image(9, "y = MeanVarianceNormalization(x)"),
    "half-input": Case(12, "y = LayerNormalization(x, g)", "float16[A,3,4]", constants=GAIN),
    "half-gain": Case(
        12, "y, m = LayerNormalization(x, h, h)", "float[A,3,4]", "float16[?,?,?]", HALF_GAIN
    ),
    "simplified-norm": Case(12, "y = SimplifiedLayerNormalization(x, g)", constants=GAIN),
    "thresholded-relu": Case(9, "y = ThresholdedRelu<alpha = 0.5>(x)"),
    "upsample": image(7, "y = Upsample<scales = [1.0, 1.0, 2.0, 2.5]>(x)"),
    "resize": image(10, "y = Resize(x, s)", SCALES),
    "resize-by-sizes": image(
        11, "f = Neg(e) y = Resize(x, e, f, n)", "float[0] e = {}, int64[4] n = {1, 2, 6, 6}"
    ),
    "removed-mode-that-runs": image(13, TF_RESIZE, SCALES),
    "grid": image(16, 't = Transpose<perm = [0, 2, 3, 1]>(x) y = GridSample<mode="bicubic">(x, t)'),
    "fourier": Case(17, "y = DFT(x)", "float[2,4,1]"),
    "window-inside": image(10, "y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(x)"),
    "norm-between-casts": norm(WIDENED, NARROW_GAIN),
    "norm-without-bias": norm(WIDENED, "y = Mul(n, g)", y="float"),
    "norm-of-a-shared-cast": norm(WIDENED, "k = Mul(n, g) b = Add(k, g) y = Add(b, c)", y="float"),
    "unsigned": quantized("t = Transpose(d) y = Softmax(t)", "uint8"),
    "per-channel": quantized(
        "y = Transpose(d)", scale="float[4] s = {1, 2, 1, 1}", zeros="{0, 0, 0, 0}"
    ),
    "weights-with-a-zero-point": weights("d = DequantizeLinear(q, s, z) t = Transpose(d)"),
    "weights-as-they-are": weights("t = DequantizeLinear(q, s)"),
    "branch": Case(
        11,
        """y = If(c)<then_branch = a () => (float[?,?,?] t) { t = LogSoftmax(x) },
            else_branch = b () => (float[?,?,?] e) { e = ReduceSum<axes = [0]>(x) }>""",
        constants="bool c = {1}",
    ),
    "function": Case(
        11,
        "y = local.f(x)",
        functions=function(11, "f (x) => (y) { s = Hardmax(x) y = ReduceSum<axes = [2]>(s) }"),
    ),
    "reference-past-the-change": Case(
        13, "y = local.f<a = 1>(x)", functions=function(13, BY_REFERENCE)
    ),
    "float-activation": Case(18, "y = Elu(x)"),
    "double-with-a-kernel": of_type("double", 14, "y = Relu(x)"),
}

SCAN = """y = Scan<num_scan_inputs = 1, body = b (float[4] r) => (float[4] t) { t = Neg(r) }>
    ("", x)"""
PADDED_WINDOW = "kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1"

REFUSED = {
    "scan": (Case(8, SCAN, "float[1,3,4]"), 9, "batch axis"),
    "not-spatial": (
        Case(
            7,
            "y = BatchNormalization<spatial = 0>(x, g, g, g, g)",
            "float[2,4]",
            "float[?,?]",
            GAIN,
        ),
        *(9, "not spatial"),
    ),
    "training": (
        image(9, "y, a, b, c, d = BatchNormalization(x, s, s, s, s)", STATISTICS),
        *(14, "training"),
    ),
    "group-norm": (
        image(18, "y = GroupNormalization<num_groups = 2>(x, s, s)", STATISTICS),
        *(21, "by group"),
    ),
    "float-mask": (Case(7, "d, y = Dropout(x)"), 10, "change its type"),
    "false-mask": (Case(10, "d, y = Dropout(x)", y="bool[?,?,?]"), 12, "all true"),
    "pad-value": (unknown_type(10, "b = Pad<pads = [0,1,0,1], value = 1.0>(a)"), 11, "not known"),
    "clip-bounds": (unknown_type(10, "b = Clip<min = 0.0>(a)"), 11, "not known"),
    "clip-limits": (unknown_type(11, "b = Clip(a)"), 12, "lacks a bound"),
    "norm-types": (unknown_type(12, "b = LayerNormalization(a, a)"), 17, "may differ"),
    "norm-statistics": (
        Case(12, "y, m = LayerNormalization<stash_type = 11>(x, g)", constants=GAIN),
        *(17, "statistics"),
    ),
    "centering": (Case(8, "y = MeanVarianceNormalization<normalize_variance=0>(x)"), 9, "four"),
    "half-mean-variance": (
        image(11, "y = MeanVarianceNormalization(x)", element="float16"),
        *(13, "for float32"),
    ),
    "shrinking": (image(10, "y = Resize(x, s)", "float[4] s = {1, 1, 0.6, 1}"), 11, "shrink"),
    "removed-mode": (image(11, TF_RESIZE, SCALES), 13, "was removed"),
    "experimental": (Case(8, "y = Affine<alpha = 2.0, beta = 1.0>(x)"), 10, "was removed"),
    "symbolic-slice": (Case(9, "y = Slice<starts = [1], ends = [3]>(x)"), 10, "wrong size"),
    "average": (image(18, f"y = AveragePool<{PADDED_WINDOW}>(x)"), 19, "count the padding"),
    **{
        f"window-of-{op}": (image(19, f"y = {op}<{PADDED_WINDOW}>(x)"), 22, "start in the padding")
        for op in ("AveragePool", "LpPool", "MaxPool")
    },
    **{
        f"integer-{op}": (of_type("int32", opset, f"y = {op}(x)"), since, "no integers")
        for op, opset, since in (
            ("Erf", 12, 13),
            ("ReduceLogSum", 27, 28),
            ("ReduceLogSumExp", 27, 28),
        )
    },
    "saturation": (Case(23, "f = Cast<to = 18>(x) y = CastLike(f, x)"), 24, "saturate"),
    "saturation-like": (
        Case(23, "f = Cast<to = 18, saturate = 0>(x) l = CastLike(x, f) y = Cast<to = 1>(l)"),
        *(24, "saturate"),
    ),
    "reference": (
        Case(11, "y = local.f<a = 1>(x)", functions=function(11, BY_REFERENCE)),
        *(13, "attributes are not known"),
    ),
    "function-named-as-an-op": (
        Case(18, "y = Gelu(x)", functions=function(18, "Gelu (x) => (y) { y = Neg(x) }", "")),
        *(20, "has its name"),
    ),
    "unknown-opset": (Case(6, "y = Relu(x)"), 7, "opset 6 is not known"),
    "wide-gain": (norm(WIDENED, WIDE_GAIN, y="float"), 17, "mixed"),
    "narrow-gain": (norm("c = Neg(x)", NARROW_GAIN, x="float"), 17, "mixed"),
    "signed-transpose": (quantized("t = Transpose(d) y = Softmax(t)"), 21, "requantize"),
    "signed-no-op": (quantized("t = Mul(d, one) y = Transpose(t)"), 21, "requantize"),
    "signed-product": (quantized(f"m = MatMul(d, w) t = Add(m, g) {REQUANTIZED}"), 21, "requant"),
    "transposed-weights": (weights("d = DequantizeLinear(q, s) t = Transpose(d)"), 21, "coarser"),
    "signed-argument": (
        quantized("y = local.f(d)")._replace(
            functions=function(13, "f (x) => (y) { y = Transpose(x) }")
        ),
        *(21, "requantize"),
    ),
}

ONLY_ON_REQUEST = {
    "regions": (
        image(10, "y = RoiAlign(x, b, i)", "float[1,4] b = {0, 0, 2, 3}, int64[1] i = {0}"),
        22,
    ),
    "double-leaky-relu": (of_type("double", 16, "y = LeakyRelu(x)"), 19),
    "double-elu": (of_type("double", 18, "y = Elu(x)"), 19),
    "whole-group": (quantized(f"t = Transpose(d) {REQUANTIZED}"), 21),
    "signed-softmax": (quantized("y = Softmax(d)"), 21),
    "signed-product": (quantized("y = MatMul(d, w)"), 21),
    "norm-of-an-argument": (
        Case(
            15,
            "y = local.f(x, g)",
            constants=GAIN,
            functions=function(
                15,
                """f (x, g) => (y) { m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Mul(d, d)
                v = ReduceMean<axes = [-1]>(p) r = Sqrt(v) n = Div(d, r) k = Mul(n, g)
                y = Add(k, g) }""",
            ),
        ),
        17,
    ),
}


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def runs(runner, model):
    for feed in feeds(model):
        try:
            yield feed, runner.run(None, feed)
        except Exception:
            continue  # the original refuses these sizes


def assert_raises_to(model, opsets):
    expected = {
        start: list(runs(start(model), model))
        for start in (session, partial(session, optimized=True))
    }
    assert all(expected.values())
    for opset in opsets:
        raised = rewrite(model, "--opset", str(opset))
        assert raised.opset_import[0].version == opset
        assert is_valid(raised) or not is_valid(model)
        for start, results in expected.items():
            runner = start(raised)
            for feed, outputs in results:
                assert_close(outputs, runner.run(None, feed))


def highest(model):
    module = loading.deserialize(model.SerializeToString(), Path()).module
    return highest_opset(module, 23, Facts(), OnnxRuntime().obstacles)


@pytest.mark.parametrize("name", RESPELLED)
def test_respelled(name):
    case = RESPELLED[name]
    model = case.model()
    assert highest(model) == 23
    assert_raises_to(model, range(case.opset + 1, 24))


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name, command, tmp_path):
    case, opset, cause = REFUSED[name]
    onnx.save(model := case.model(), source := tmp_path / "model.onnx")
    status, message = command(source, "--opset", opset, "-o", tmp_path / "refused.onnx")
    assert status == 1
    assert f"can't go to opset {opset}" in message and cause in message
    if opset - 1 in KNOWN_OPSETS:
        assert command(source, "--opset", opset - 1, "-o", tmp_path / "last.onnx")[0] == 0
    assert highest(model) == opset - 1


@pytest.mark.parametrize("name", ONLY_ON_REQUEST)
def test_only_on_request(name):
    case, opset = ONLY_ON_REQUEST[name]
    model = case.model()
    assert highest(model) == opset - 1
    assert_raises_to(model, range(case.opset, opset))
    assert is_valid(rewrite(model, "--opset", str(opset)))


@pytest.mark.parametrize(
    ("name", "opset"),
    [("pad-value", 15), ("clip-bounds", 15), ("symbolic-slice", 11), ("half-mean-variance", 14)],
)
def test_past_the_obstacle(name, opset):
    assert_raises_to(REFUSED[name][0].model(), [opset, 23])


def test_ops_of_the_new_opset_are_accepted():
    body = "n = LayerNormalization(x, g) r = RMSNormalization(n, g) y = Gelu(r)"
    model = Case(11, body, constants=GAIN).model()
    assert highest(model) == 23
    assert is_valid(rewrite(model, "--opset", "23"))


def test_a_model_that_imports_only_its_functions():
    text = function(11, "f (x) => (y) { y = Softmax(x) }")
    model = Case(11, "y = local.f(x)", functions=text).model()
    del model.opset_import[0]
    raised = rewrite(model, "--opset", "23")
    assert {entry.domain: entry.version for entry in raised.opset_import}[""] == 23
    assert is_valid(raised)


# Against the definitions of ONNX and the kernels of onnxruntime


def histories():
    schemas = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            schemas[schema.name].append(schema)
    return {name: sorted(found, key=lambda s: s.since_version) for name, found in schemas.items()}


def test_first_opsets():
    for name, (first, *_) in histories().items():
        assert first_opset_of(name) == first.since_version, name


@pytest.mark.parametrize(
    ("op_type", "key", "opset"),
    [
        ("Reshape", "allowzero", 14),
        ("Shape", "start", 15),
        ("Shape", "end", 15),
    ],
)
def test_first_opset_of_an_attribute(op_type, key, opset):
    assert first_opset_of(op_type, [key]) == opset


NEUTRAL_ATTRIBUTES = """allowzero alpha antialias axes axis batch_dims beta block_size ceil_mode
    dilation dilations end epsilon keep_aspect_ratio_policy largest layout left_window_size mode
    output_dtype precision reduction right_window_size round_mode saturate select_last_index sorted
    sparse_value start stash_type storage_order v_num_heads value_float value_floats value_int
    value_ints value_string value_strings"""
"""Those that some op gained with a default that means what the op meant before."""


def allowed_types(schema, parameter):
    constraints = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    return set(constraints.get(parameter.type_str, [parameter.type_str]))


def may_break_a_node(old, new):
    for key, attribute in old.attributes.items():
        if key not in new.attributes or new.attributes[key].type != attribute.type:
            return True
        if new.attributes[key].default_value != attribute.default_value:
            return True
    for key, attribute in new.attributes.items():
        if key not in old.attributes and key not in NEUTRAL_ATTRIBUTES.split():
            return True
        if attribute.required and not (key in old.attributes and old.attributes[key].required):
            return True
    for before, after in ((old.inputs, new.inputs), (old.outputs, new.outputs)):
        if len(after) < len(before):
            return True
        if any(allowed_types(old, a) - allowed_types(new, b) for a, b in zip(before, after)):
            return True
    return new.min_input > old.min_input or new.deprecated


def test_every_change_of_a_definition_is_known():
    changes = {
        (new.since_version, name)
        for name, schemas in histories().items()
        for old, new in itertools.pairwise(schemas)
        if new.since_version in KNOWN_OPSETS[1:] and may_break_a_node(old, new)
    }
    assert changes
    assert {(opset, name) for opset, name in changes if name not in CHANGES.get(opset, ())} == set()


def test_every_known_change_is_respelled_or_refused_above():
    spans = [(case, 23) for case in RESPELLED.values()]
    spans += [(case, opset) for case, opset, _ in REFUSED.values()]
    spans += ONLY_ON_REQUEST.values()
    crossed = {
        (opset, node.op_type)
        for case, last in spans
        for node in case.model().graph.node
        for opset in range(case.opset + 1, last + 1)
    }
    assert {(opset, name) for opset, names in CHANGES.items() for name in names} - crossed == set()


def test_no_op_is_raised_past_its_kernels():
    """A kernel with no last opset serves only the version of the op that it starts at."""
    served = defaultdict(set)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            first, last = kernel.version_range
            served[kernel.op_name].update(range(first, last + 1) if last < 100 else [first])
    lost = {
        (name, new.since_version): new
        for name, schemas in histories().items()
        for old, new in itertools.pairwise(schemas)
        if old.since_version in served[name] and new.since_version not in served[name]
        if new.since_version <= 23 and not new.deprecated
    }
    assert lost
    for (name, opset), schema in lost.items():
        inputs = ", ".join(["x"] * schema.min_input)
        assert highest(Case(opset - 1, f"y = {name}({inputs})").model()) == opset - 1, name
