"""The examples, and each `sh` and `python` block of the manual, as a user would run them."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import TESTS, op_types, parse

import xrewrite

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

MODEL = """g (float[batch,seq,2] x) => (float[batch,seq,2] y)
<float[2,2] w = {1, 2, 3, 4}, float half = {0.5}>
{
    ["project"] q = MatMul(x, w)
    k = Transpose<perm = [0, 2, 1]>(x)
    s = MatMul(q, k)
    m = Mul(s, half)
    p = Softmax(m)
    y = MatMul(p, x)
}"""


def run(words, folder, **variables):
    environment = os.environ | {"PATH": PATH} | variables
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{words}\n{done.stderr}"
    return done.stdout


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path):
    """Installing, calibrating, benchmarks and traces are in `console` blocks, which don't run."""
    onnx.save(parse(MODEL), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=np.ones((1, 3, 2), np.float32))
    shutil.copy(ROOT / "examples" / "attention.mlir", tmp_path / "input.mlir")
    for text in blocks(page, "sh"):
        run(["bash", "-euo", "pipefail", "-c", text], tmp_path)
    for text in blocks(page, "python"):
        run([sys.executable, "-c", text], tmp_path)
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_mlir_in_the_manual_loads(tmp_path):
    texts = [text for page in PAGES for text in blocks(page, "mlir")]
    (tmp_path / "model.mlir.data").write_bytes(bytes(4096))
    for text in texts:
        (tmp_path / "model.mlir").write_text(text)
        assert xrewrite.to_proto(tmp_path / "model.mlir").graph.node
    assert texts


def test_pipeline_example(tmp_path):
    output = run([sys.executable, ROOT / "examples" / "pipeline.py"], tmp_path)
    assert "linalg.generic" in output and '"onnx.' not in output


def test_extension_example(tmp_path):
    """Installed as pip would: the package, and a record of its entry points."""
    source = ROOT / "examples" / "extension"
    ((group, entries),) = tomllib.loads((source / "pyproject.toml").read_text())["project"][
        "entry-points"
    ].items()
    (record := tmp_path / "acme_xrewrite-0.1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: acme-xrewrite\nVersion: 0.1.0\n")
    (record / "entry_points.txt").write_text(f"[{group}]\nacme = {entries['acme']}\n")
    model = parse("""<ir_version: 10, opset_import: ["" : 18, "com.acme" : 1]>
    g (float[4,5] x) => (float[4,5] y) { b = com.acme.Blur(x) s = Mul(b, b) y = Sqrt(s) }""")
    onnx.save(model, tmp_path / "model.onnx")
    installed = {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, source)))}

    run(["xrewrite-opt", "-O", "model.onnx", "-o", "fast.onnx"], tmp_path, **installed)
    assert op_types(onnx.load(tmp_path / "fast.onnx")) == ["Blur", "Abs"]
    assert "Sqrt(x * x) -> Abs(x)" in run(["xrewrite-opt", "--list-rules"], tmp_path, **installed)
    words = ["xrewrite-cost", "fast.onnx", "--hardware", "acme-npu", "--csv"]
    assert "com.acme.Blur,360," in run(words, tmp_path, **installed)

    # Any pass asks the extension for shapes.
    sizes = parse("""<ir_version: 10, opset_import: ["" : 18, "com.acme" : 1]>
    g (float[4,5] x) => (int64[2] y) { b = com.acme.Blur(x) y = Shape(b) }""")
    onnx.save(sizes, tmp_path / "sizes.onnx")
    run(["xrewrite-opt", "--simplify", "sizes.onnx", "-o", "fast.onnx"], tmp_path, **installed)
    assert "Shape" not in op_types(onnx.load(tmp_path / "fast.onnx"))

    onnx.save(parse("g (float[4] x) => (float[4] y) { y = Neg(x) }"), tmp_path / "neg.onnx")
    words = ["xrewrite-opt", "-O", "--runtime", "acme", "--check", "neg.onnx", "-o", "fast.onnx"]
    run(words, tmp_path, **installed)
    assert op_types(onnx.load(tmp_path / "fast.onnx")) == ["Mul"]
