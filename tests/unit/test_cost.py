"""Counting, and the `xrewrite-cost` command on models."""

import csv
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from support import parse

from xrewrite.checking import kernel_timings
from xrewrite.costmodel.hardware import load_hardware
from xrewrite.tools import cost
from xrewrite.tools.cost import calibrate

ENCODER = """
g (float[B,S,8] x, float[8,8] wq, float[8,8] wk, float[8,8] wv, float[8,32] up)
=> (float[B,S,32] y)
<int64[4] heads = {0, 0, 2, 4}, int64[3] back = {0, 0, 8}> {
  q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
  q4 = Reshape(q, heads) k4 = Reshape(k, heads) v4 = Reshape(v, heads)
  qt = Transpose<perm = [0,2,1,3]>(q4) kt = Transpose<perm = [0,2,3,1]>(k4)
  vt = Transpose<perm = [0,2,1,3]>(v4)
  [scores] s = MatMul(qt, kt) p = Softmax(s) c = MatMul(p, vt)
  ct = Transpose<perm = [0,2,1,3]>(c) o = Reshape(ct, back) y = MatMul(o, up)
}"""


@pytest.fixture
def report(tmp_path, capfd):
    def run(*models, flags=(), opset=18, status=0):
        paths = [tmp_path / f"{index}.onnx" for index in range(len(models))]
        for model, path in zip(models, paths):
            onnx.save(parse(model, opset) if isinstance(model, str) else model, path)
        assert cost.main([*map(str, [*paths, *flags])]) == status
        output = capfd.readouterr()
        return output.err if status else json.loads(output.out) if "--json" in flags else output.out

    return run


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (3, 17), (0, 5)])
def test_an_encoder_has_its_closed_form(report, batch, length):
    found = report(ENCODER, flags=["--json", "--dim", f"B={batch}", "--dim", f"S={length}"])
    tokens = batch * length
    assert found["total"]["matrix_flops"] == 2 * tokens * (3 * 64 + 256) + 4 * tokens * length * 8
    assert found["formulas"]["matrix_flops"] == "32 * B * S * S + 896 * B * S"
    assert (found["unknown"], found["assumed"]) == ([], [])
    assert "scores" in [op["name"] for op in found["ops"]]


@pytest.mark.parametrize(
    ("inputs", "node", "flops", "matrix_flops", "bytes"),
    [
        ("float[3,2] a, float[3,5] b, float[5] c", "Gemm<transA = 1>(a, b, c)", 70, 60, 4 * 36),
        ("float[4,2,3] a, float[3] b", "MatMul(a, b)", 48, 48, 4 * 35),
        ("float[3] a, float[4,3,2] b", "MatMul(a, b)", 48, 48, 4 * 35),
        ("uint8[2,3] a, int8[3,5] b", "MatMulInteger(a, b)", 60, 60, 6 + 15 + 40),
        (
            "float[4,2,3] a, float[4,3,5] b",
            'Einsum<equation = "bij,bjk->bik">(a, b)',
            240,
            240,
            496,
        ),
        ("float[1,4,5,5] a, float[6,2,3,3] b", "Conv<group = 2>(a, b)", 1944, 1944, 4 * 262),
        ("float[1,2,3] a, float[2,4,2] b", "ConvTranspose<strides = [2]>(a, b)", 96, 96, 4 * 46),
        ("float[1000,4] a, int64[3] b", "Gather(a, b)", 0, 0, 2 * 48 + 24),
        ("float16[2,3] a, float16[3] b", "Add(a, b)", 6, 0, 2 * 15),
        ("float[2,3] a", "Flatten(a)", 0, 0, 0),
        (
            "float[2,64] a, uint8[8,2,16] b, float[16] c",
            "com.microsoft.MatMulNBits<K = 64, N = 8, bits = 4, block_size = 32>(a, b, c)",
            *(2048, 2048, 512 + 256 + 64 + 64),
        ),
        # Two queries after a past of three see four and five keys.
        (
            "float[1,4,2,8] q, float[1,2,2,8] k, float[1,2,3,8] past",
            'Attention<is_causal = 1>(q, k, k, "", past, past)',
            *(2 * 4 * 9 * 16, 2 * 4 * 9 * 16, 4 * (4 * 2 + 2 * 5) * 16),
        ),
    ],
)
def test_counts(report, inputs, node, flops, matrix_flops, bytes):
    total = report(f"g ({inputs}) => (float[] y) {{ y = {node} }}", flags=["--json"], opset=23)[
        "total"
    ]
    assert (total["flops"], total["matrix_flops"], total["bytes"]) == (flops, matrix_flops, bytes)


def test_what_cannot_be_costed_is_listed(report):
    model = "g (float[2,2] x) => (float[2,2] y) { [odd] i = com.microsoft.Inverse(x) y = Neg(i) }"
    assert [(u["name"], u["reason"]) for u in report(model, flags=["--json"])["unknown"]] == [
        ("odd", "there is no rule for this op"),
        ("y", "its shapes are not known"),
    ]
    assert "totals are too low: 2 nodes" in report(model)


def test_a_dimension_that_depends_on_data(report):
    model = "g (float[9] x) => (int64[1,hits] y) { found = NonZero(x) y = Neg(found) }"
    assert report(model, flags=["--json"])["assumed"] == ["found:1"]
    for name in ("found:1", "hits"):
        assert report(model, flags=["--json", "--dim", f"{name}=4"])["ops"][1]["flops"] == 4
    assert "no dimension 'typo'" in report(model, flags=["--dim", "typo=4"], status=2)


def test_a_loop_counts_each_iteration(report):
    model = """g (float[2,2] x, int64 n) => (float[2,2] y) <int64 three = {3}> {
      y = Loop(%s, "", x) <body = b (int64 i, bool c, float[2,2] a) => (bool d, float[2,2] z) {
        d = Identity(c) z = MatMul(a, x) }> }"""
    assert report(model % "three", flags=["--json"])["total"]["matrix_flops"] == 3 * 16
    assert report(model % "n", flags=["--json"])["unknown"][0]["op"] == "Loop"


def test_parameters_and_peak_memory(report):
    model = """g (float[100] x) => (float[100] y) <float[2] w = {1, 2}, int64[2] s = {50, 2}>
      { r = Reshape(x, s) a = Mul(r, w) b = Tanh(a) c = Add(a, b) y = Flatten(c) }"""
    total = report(model, flags=["--json"])["total"]
    assert (total["parameters"], total["peak_activation_bytes"]) == (2, 3 * 400)


def test_comparing_and_measuring(report, tmp_path):
    before = "g (float[N,4] x) => (float[N,4] y) { a = Tanh(x) y = Tanh(a) }"
    after = "g (float[N,4] x) => (float[N,4] y) { y = Tanh(x) }"
    assert re.search(r"predicted +2.000x", report(before, after))
    np.savez(tmp_path / "in.npz", x=np.ones((7, 4), np.float32))
    found = report(before, after, flags=["--json", "--measure", "--inputs", tmp_path / "in.npz"])
    assert found["after"]["dims"] == {"N": 7}
    assert found["after"]["total"]["measured_seconds"] > 0
    assert "no provider 'TPU'" in report(after, flags=["--measure", "--provider", "TPU"], status=2)


def with_hostile_name():
    model = parse(ENCODER)
    model.graph.node[0].name = '=1+1,"</td><script>document.title="run"</script>\x1b[2J'
    return model


def test_names_stay_text(report):
    rows = list(csv.DictReader(io.StringIO(report(with_hostile_name(), flags=["--csv"]))))
    assert len(rows) == 15 and rows[0]["name"].startswith("'=1+1,")
    assert "\x1b" not in report(with_hostile_name(), flags=["--top", "99"])


CLICK = """<script>
  const table = document.querySelectorAll("table")[1], header = table.rows[0].cells[3];
  const column = () => [...table.tBodies[0].rows].map(row => +row.cells[3].dataset.n);
  header.click(); const down = column(); header.click();
  const dots = [...document.querySelectorAll("circle")].filter(c => c.getBBox().width);
  document.body.textContent = JSON.stringify([document.title, down, column(), dots.length]);
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(report, tmp_path):
    report(with_hostile_name(), flags=["--html", page := tmp_path / "cost.html"])
    assert not re.search("(src|href)=", page.read_text())
    page.write_text(page.read_text() + CLICK)
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path}/profile"]
    dom = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    title, down, up, dots = json.loads(re.search(r"<body>(\[.*\])", dom)[1])
    assert title.startswith("Cost of") and dots == 7
    assert up == sorted(up) and down == up[::-1] and up[0] < up[-1]


def test_calibration_writes_a_profile_that_loads(report, tmp_path, monkeypatch):
    small = [kernel for kernel in kernel_timings.kernels() if kernel.op_type == "Relu"]
    monkeypatch.setattr(calibrate, "kernels", lambda: small[:4])
    report(flags=["--calibrate", "-o", path := tmp_path / "mine.toml"])
    assert "4 kernels timed in onnxruntime" in load_hardware(str(path)).sources[-1]
    assert "on cpu (measured)" in report(ENCODER, flags=["--hardware", path])
