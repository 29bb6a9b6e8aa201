"""What each runtime gets, what is said of it, and running a model in it."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic
from support import (
    assert_same_on,
    normal,
    only_forms,
    op_types,
    parse,
    rewrite,
    session,
    with_arrays,
)
from test_kernel_select import feed_forward, with_weights
from test_ranges import attention, troubled_feeds

import xrewrite
from xrewrite.checking import kernel_timings
from xrewrite.costmodel import hardware
from xrewrite.costmodel.hardware import load_hardware
from xrewrite.dialects.onnx.tensors import Tensor
from xrewrite.extending import ops, rule
from xrewrite.targets.onnxruntime import releases
from xrewrite.targets.onnxruntime.attention import CPU_FORMS
from xrewrite.targets.openvino import OpenVino
from xrewrite.tools import cost
from xrewrite.tools.cost import calibrate

BIN = Path(sys.executable).parent


def saved(model, folder, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name


def encoder(opset=11, ir_version=6):
    """One layer as old exporters write it, with weights too large for the cache."""
    model = with_weights(
        """g (float[B,S,1024] x, float[B,1,1,S] mask) => (float[B,S,1024] y)
        <int64[4] heads = {0, 0, 16, 64}, int64[3] back = {0, 0, 1024}, float eight = {8},
         float two = {2}, float e = {1e-5}> {
            p = MatMul(x, wq) r = Reshape(p, heads) q = Transpose<perm = [0, 2, 1, 3]>(r)
            h = Reshape(x, heads) v = Transpose<perm = [0, 2, 1, 3]>(h)
            k = Transpose<perm = [0, 2, 3, 1]>(h)
            s = MatMul(q, k) d = Div(s, eight) a = Add(d, mask) w = Softmax<axis = 3>(a)
            o = MatMul(w, v) t = Transpose<perm = [0, 2, 1, 3]>(o) j = Reshape(t, back)
            u = MatMul(j, up) f = Relu(u) n = MatMul(f, down) z = Add(n, x)
            m = ReduceMean<axes = [-1]>(z) c = Sub(z, m) sq = Pow(c, two)
            var = ReduceMean<axes = [-1]>(sq) ve = Add(var, e) root = Sqrt(ve) unit = Div(c, root)
            g = Mul(unit, gain) y = Add(g, gain)
        }""",
        opset,
        wq=(1024, 1024),
        up=(1024, 2048),
        down=(2048, 1024),
        gain=(1024,),
    )
    del model.opset_import[1:]
    model.ir_version = ir_version
    return model


def encoder_feed(batch=2, length=5):
    mask = np.zeros((batch, 1, 1, length), np.float32)
    mask[1:] = np.finfo(np.float32).min
    return {"x": normal(batch, length, 1024), "mask": mask}


def keys(model):
    graphs = [model.graph, *(a.g for node in model.graph.node for a in node.attribute)]
    return {node.op_type for graph in graphs for node in graph.node}


# Versions


@pytest.mark.parametrize(("version", "opset", "ir"), [("1.17", 20, 9), ("1.20.1", 21, 10)])
def test_a_pinned_version_gets_what_it_loads(version, opset, ir):
    model = encoder()
    after = rewrite(model, "-O", "--runtime", f"onnxruntime=={version}", "--dim", "S=512")
    assert after.opset_import[0].version <= opset and after.ir_version <= ir
    assert not keys(after) & {"Attention", "MultiHeadAttention", "LayerNormalization"}
    assert "Sum" in keys(after)
    assert_same_on(model, after, encoder_feed())


@pytest.mark.parametrize(
    ("runtime", "mask", "expected"),
    [
        ("onnxruntime==1.20", "none", set()),
        ("onnxruntime==1.21", "add -inf", {"MultiHeadAttention", "If"}),
        ("onnxruntime", "add -inf", set()),
        ("onnxruntime", "none", {"MultiHeadAttention", "If"}),
        ("onnxruntime==1.29", "add -inf", {"MultiHeadAttention"}),
    ],
)
def test_the_faults_of_multi_head_attention(runtime, mask, expected):
    model = attention("tokens", mask, "no guard")
    with only_forms([form for form in CPU_FORMS if form.name == "MultiHeadAttention"]):
        after = xrewrite.optimize(model, "attention-fuse", runtime=runtime)
    assert keys(after) & {"MultiHeadAttention", "If"} == expected
    feed = next(troubled_feeds())
    assert_same_on(model, after, feed)
    assert_same_on(model, after, {name: array[:0] for name, array in feed.items()})


@pytest.mark.parametrize(("version", "is_fused"), [("1.24", False), ("1.25", True)])
def test_no_norm_for_a_kernel_that_loses_the_variance(version, is_fused):
    after = rewrite(encoder(17, 8), "--idiom-fuse", "--runtime", f"onnxruntime=={version}")
    assert ("LayerNormalization" in op_types(after)) == is_fused


@pytest.mark.parametrize(("version", "left"), [("1.25", 3), ("1.26", 2)])
def test_no_transpose_meets_a_float64_product_in_old_versions(version, left):
    model = parse("""g (double[2,3,3] x) => (double[2,3,3] y) <double one = {1}>
        { t = Transpose<perm = [0, 2, 1]>(x) m = Mul(t, one) y = MatMul(m, x) }""")
    after = rewrite(model, "-O", "--runtime", f"onnxruntime=={version}")
    assert len(op_types(after)) == left


def test_the_ceilings_of_the_installed_release():
    installed = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
    text = "g (float[1] x) => (float[1] y) { y = Relu(x) }"
    session(parse(text, opset := releases.max_opset(installed)))
    if installed <= releases.NEWEST:
        with pytest.raises(Exception, match=r"(?i)opset"):
            session(parse(text, opset + 1))


RUN_IN_OLD = """
import sys, numpy as np, onnxruntime
print(onnxruntime.__version__)
before, after = (onnxruntime.InferenceSession(path) for path in sys.argv[1:3])
for path in sys.argv[3:]:
    feed = dict(np.load(path))
    np.testing.assert_allclose(after.run(None, feed), before.run(None, feed), atol=1e-4)
"""


@pytest.mark.skipif("OLD_RUNTIME_PYTHON" not in os.environ, reason="see `make test-old`")
@pytest.mark.parametrize("runtime", ["onnxruntime==1.17", "onnxruntime", "portable"])
def test_in_the_oldest_release(tmp_path, runtime):
    after = rewrite(model := encoder(), "-O", "--runtime", runtime)
    assert ("Conv" in op_types(after)) == (runtime != "portable")
    np.savez(tmp_path / "full.npz", **encoder_feed())
    np.savez(tmp_path / "empty.npz", **encoder_feed(batch=0))
    files = saved(model, tmp_path), saved(after, tmp_path, "after.onnx"), *tmp_path.glob("*.npz")
    words = [os.environ["OLD_RUNTIME_PYTHON"], "-c", RUN_IN_OLD, *files]
    assert subprocess.check_output(words, text=True).startswith("1.17.")


# The summary


@pytest.mark.parametrize(
    ("flags", "said", "unsaid"),
    [
        ("-O", ["loads in onnxruntime 1.17 or later"], ["opset", "quantize"]),
        ("-O --runtime onnxruntime", ["opset 11 -> 14", "1.17 or later", "quantize first"], []),
        ("--opset 23", ["opset 11 -> 23", "onnxruntime 1.23 or later"], ["quantize"]),
        ("--opset 29", ["too new for any known version"], []),
        ("--simplify --runtime onnxruntime==1.17", ["1.17 or later"], ["quantize", "warning"]),
    ],
)
def test_summary(command, tmp_path, flags, said, unsaid):
    status, text = command(saved(encoder(), tmp_path), *flags.split(), "-o", tmp_path / "o.onnx")
    text = text.replace(str(tmp_path), "")
    assert status == 0
    assert [words for words in (*said, *unsaid) if words in text] == said


SMALL = "g (float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) y = Tanh(b) }"


def test_an_input_that_is_too_new_for_the_version(command, tmp_path):
    flags = "-q", "-O", "--runtime", "onnxruntime==1.17", "-o", tmp_path / "o.onnx"
    status, text = command(saved(parse(SMALL), tmp_path), *flags)
    assert status == 0 and "is too new for onnxruntime 1.17" in text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--runtime onnxruntme", "did you mean 'onnxruntime'?"),
        ("--runtime onnxruntime==1.16", "the oldest is 1.17"),
        ("--runtime onnxruntime>=1.20", "as in onnxruntime==1.20"),
        ("--runtime portable==1.0", "has no versions"),
        ("--runtime onnxruntime==1.20 --opset 23", "loads opsets up to 21, not 23"),
        ("--opset 19 --raise-opset=to=20", "--opset is 19"),
        ("--threads 0", "expected 1 to 1024"),
        ("-p optimize{skip=bogus}", "no pass or rule 'bogus'"),
        ("-p simplify{keep=bogus}", "no node 'bogus'"),
    ],
)
def test_refused(command, tmp_path, flags, cause):
    status, text = command(saved(parse(SMALL), tmp_path), *flags.split(), "-o", tmp_path / "o.onnx")
    assert status and cause in text and not (tmp_path / "o.onnx").exists()


def test_rounds_that_run_out_are_reported():
    @rule(ops.TanhOp)
    def endless(op, editor):
        """It adds a no-op, which --simplify takes away again."""
        if isinstance(op.x.owner, ops.IdentityOp):
            return None
        return editor.build("Tanh", editor.build("Identity", op.x))

    with pytest.warns(RuntimeWarning, match="stopped after 8 rounds"):
        xrewrite.optimize(parse(SMALL), rules=[endless])


# Options


@pytest.mark.parametrize("suffix", ["onnx", "mlir"])
def test_stock_xdsl_gives_the_same(command, tmp_path, suffix):
    source, stock, ours = saved(encoder(), tmp_path), tmp_path / "a.onnx", tmp_path / f"b.{suffix}"
    options = 'runtime=onnxruntime threads=2 dims="S=8" skip=unfused-residual'
    words = [BIN / "xdsl-opt", source, "-p", f"optimize{{{options}}}", "-t"]
    subprocess.run([*words, f'onnx{{path="{stock}"}}'], check=True)
    flags = "-O --runtime onnxruntime --threads 2 --dim S=8 --skip unfused-residual"
    assert command(source, *flags.split(), "-o", ours)[0] == 0
    expected, found = onnx.load(stock), xrewrite.to_proto(ours)
    assert "Conv" in op_types(expected) and op_types(found) == op_types(expected)
    assert found.graph.initializer == expected.graph.initializer


def test_a_field_of_a_pass_outranks_the_keyword():
    model = feed_forward()
    for passes, runtime, is_conv in [
        ([xrewrite.OptimizePass(runtime="onnxruntime")], "portable", True),
        ([xrewrite.OptimizePass()], "onnxruntime", True),
        ("optimize{runtime=portable}", "onnxruntime", False),
    ]:
        assert ("Conv" in op_types(xrewrite.optimize(model, passes, runtime=runtime))) == is_conv


@pytest.mark.parametrize("name", ["m", "sq", "unit", "g", "s", "a", "w", "d", "p", "u"])
def test_a_kept_node_stays_on_the_way_to_the_output(name):
    model = encoder(17, 8)
    after = rewrite(model, "-O", "--runtime", "onnxruntime==1.32", "--keep", name, "--dim", "S=300")
    assert any(name in node.input for node in after.graph.node)
    for each in (model, after):
        each.graph.output.append(onnx.ValueInfoProto(name=name))
    assert_same_on(model, after, encoder_feed(), tolerance=1e-3)


# Threads


def narrow_convolution():
    text = "g (float[1,32,20000] x) => (float[1,32,L] y) { y = Conv(x, w) }"
    return with_weights(text, w=(32, 32, 7))


@pytest.mark.parametrize(("threads", "is_image"), [("1", True), ("2", False)])
def test_one_row_of_few_channels_is_work_for_one_thread(threads, is_image):
    after = rewrite(narrow_convolution(), "-O", "--runtime", "onnxruntime", "--threads", threads)
    assert ("Unsqueeze" in op_types(after)) == is_image


def test_threads_shorten_a_prediction_on_a_cpu():
    def gain(hardware):
        costs = (xrewrite.cost(feed_forward(), hardware=hardware, threads=n) for n in (1, 2))
        one, two = (estimate.total.seconds for estimate in costs)
        return one / two

    assert 1.5 < gain("cpu") < 2 and gain("h100-sxm") == 1


# GPUs

ON_A_GPU = "-O", "--runtime", "onnxruntime", "--hardware", "h100-sxm"


@pytest.mark.parametrize("opset", [11, 18, 23])
def test_a_gpu_gets_no_branch_and_no_op_without_a_kernel(opset):
    model = encoder() if opset == 11 else rewrite(encoder(), "--opset", str(opset))
    after = rewrite(model, *ON_A_GPU)
    assert keys(after) & {"Attention", "MultiHeadAttention"}
    assert not keys(after) & {"If", "Size", "Conv", "ReduceMax"}
    assert after.opset_import[0].version <= max(opset, 17)
    assert_same_on(model, after, encoder_feed())


@pytest.mark.parametrize(("opset", "is_merged"), [(17, True), (19, False)])
def test_no_new_pad_where_cuda_has_none(opset, is_merged):
    @rule(ops.ReluOp)
    def padded(op, editor):
        return editor.build("Pad", editor.build("Abs", op.x), editor.ints([0, 0]))

    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset)
    after = xrewrite.optimize(model, rules=[padded], runtime="onnxruntime", hardware="h100-sxm")
    assert ("Abs" in op_types(after)) == is_merged


# OpenVINO, and what is portable


def test_what_another_runtime_loses_by_is_not_portable(monkeypatch, tmp_path):
    own = load_hardware(OpenVino.default_hardware)
    slow = replace(own.kernels["convolution"], compute_efficiency=0.01)
    hardware.save_hardware(
        replace(own, kernels={**own.kernels, "convolution": slow}), path := tmp_path / "p.toml"
    )
    model = narrow_convolution()
    for profile, is_image in (("cpu", True), (str(path), False)):
        monkeypatch.setattr(OpenVino, "default_hardware", profile)
        assert ("Unsqueeze" in op_types(rewrite(model, "-O"))) == is_image
    assert "Unsqueeze" in op_types(rewrite(model, "-O", "--runtime", "onnxruntime"))


def test_check_and_measure_run_in_openvino_without_telemetry(tmp_path):
    program = """
import sys
from xrewrite.tools import opt
status = opt.main(sys.argv[1:])
print(status, *(m for m in sys.modules if "telemetry" in m or m in ("openvino", "onnxruntime")))
"""
    flags = "-O --runtime openvino --check --measure --dim S=8 -o fast.onnx"
    words = [sys.executable, "-c", program, saved(encoder(), tmp_path), *flags.split()]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["0", "openvino"], done.stderr
    assert "'y' agrees" in done.stderr
    assert not keys(onnx.load(tmp_path / "fast.onnx")) & {"Conv", "MultiHeadAttention", "If"}


def test_a_check_in_openvino_can_fail(command, tmp_path, monkeypatch):
    scaled = Tensor.scaled
    monkeypatch.setattr(Tensor, "scaled", lambda self, factor: scaled(self, factor * 1.01))
    model = parse("""g (float[2,3] x) => (float[2,3] y) <float s = {3}>
        { p = MatMul(x, w) y = Mul(p, s) }""")
    source = saved(with_arrays(model, w=normal(3, 3)), tmp_path)
    status, text = command(source, "--scale-fold", "--runtime", "openvino", "--check")
    assert status == 1 and "DIFFERS" in text


def test_calibrating_and_measuring_in_openvino(tmp_path, monkeypatch, capfd):
    small = [kernel for kernel in kernel_timings.kernels() if kernel.op_type == "Relu"]
    monkeypatch.setattr(calibrate, "kernels", lambda: small[:3])
    flags = ["--runtime", "openvino", "--threads", "2"]
    assert cost.main(["--calibrate", *flags, "-o", path := str(tmp_path / "mine.toml")]) == 0
    assert (load_hardware(path).timed_in, load_hardware(path).threads) == (("openvino",), 2)
    source = str(saved(parse(SMALL), tmp_path))
    assert cost.main([source, *flags, "--hardware", path, "--measure", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["total"]["measured_seconds"] > 0


# Quantizing afterwards


@pytest.mark.parametrize(
    "after_conv", ["Add(c, v)", "Mul(c, v)", "BatchNormalization(c, g, g, g, g)"]
)
def test_a_quantizer_takes_weights_that_came_as_constant_nodes(tmp_path, after_conv):
    model = parse(f"""g (float[1,1,3,3] x) => (float[1,2,3,3] y)
        <float[2,1,1] v = {{1, 2}}, float[2] g = {{1, 2}}> {{
            w = Constant<value = float[2,1,1,1] {{1, -1}}>() c = Conv(x, w) y = {after_conv}
        }}""")
    after = rewrite(model, "-O")
    assert op_types(after) == ["Conv"]
    quantize_dynamic(
        saved(after, tmp_path), small := tmp_path / "q.onnx", weight_type=QuantType.QUInt8
    )
    assert_same_on(model, onnx.load(small), {"x": normal(1, 1, 3, 3)}, tolerance=0.05)


@pytest.mark.parametrize(
    ("flags", "scale", "stays"),
    [
        ("-O", 0.0625, True),
        ("-O", 0.5, False),
        ("-O --runtime onnxruntime", 0.0625, False),
        ("--scale-fold", 0.0625, False),
    ],
)
def test_no_part_of_a_weight_shrinks_out_of_a_quantizers_reach(flags, scale, stays):
    model = parse(f"""g (float[3,8] x) => (float[3,4] a, float[3,4] y) <float s = {{{scale}}}>
        {{ p = MatMul(x, w) a, b = Split<axis = 1, num_outputs = 2>(p) y = Mul(b, s) }}""")
    after = rewrite(with_arrays(model, w=normal(8, 8)), *flags.split())
    assert ("Mul" in op_types(after)) == stays
    assert_same_on(model, after, {"x": normal(3, 8)})


@pytest.mark.parametrize(("scale", "products"), [(1, 1), (0.05, 4)])
def test_only_weights_of_like_magnitude_are_joined(scale, products):
    outputs = ", ".join(f"float[1,8] y{i}" for i in range(4))
    body = " ".join(f"y{i} = MatMul(x, w{i})" for i in range(4))
    weights = {f"w{i}": normal(4, 8, 8)[i] * (1 if i else scale) for i in range(4)}
    model = with_arrays(parse(f"g (float[1,8] x) => ({outputs}) {{ {body} }}"), **weights)
    assert op_types(rewrite(model, "-O", "--hardware", "h100-sxm")).count("MatMul") == products
