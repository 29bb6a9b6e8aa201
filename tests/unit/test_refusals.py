"""Outputs that would destroy a file, and other bad usage: one line, and nothing changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import TESTS, op_types, parse

import xrewrite
from xrewrite.tools import cost, opt

MODEL = """g (float[batch,32] x) => (float[rows,32] y) <float s = {2}> {
    p = MatMul(x, w)
    ["scale"] y = Mul(p, s)
}"""


@pytest.fixture
def model():
    weight = numpy_helper.from_array(np.ones((32, 32), np.float32), "w")
    (proto := parse(MODEL)).graph.initializer.append(weight)
    return proto


@pytest.fixture
def folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    xrewrite.save(model, "other.mlir")
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.json")
    np.savez("in.npz", x=np.ones((1, 32), np.float32))
    shutil.copy(TESTS.parent / "xrewrite/costmodel/profiles/a100.toml", "chip.toml")
    shutil.copy(TESTS / "unit/data/trace.json", "trace.json")
    shutil.copy(TESTS.parent / "benchmarks/data/h100-sxm.jsonl", "chip.jsonl")
    os.symlink("m.onnx", "link"), os.symlink("loop", "loop"), os.mkdir("sub")
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


OPT = "opt m.onnx -O --inputs in.npz --hardware chip.toml"
COST = "cost m.onnx --inputs in.npz --hardware chip.toml"
INPUTS = ["m.onnx", "sub/../m.onnx", "link", "in.npz", "chip.toml"]
REFUSED = [
    *((f"{OPT} -o o.onnx --report {name}", "replace an input") for name in INPUTS),
    *((f"{COST} -o {name}", "replace an input") for name in INPUTS),
    (f"{OPT} -o o.onnx --report weights.json", "the input keeps its weights"),
    (f"{COST} -o weights.json", "the input keeps its weights"),
    (f"{OPT} -o o.onnx --report ./o.onnx", "the output model"),
    (f"{OPT} -o o.onnx --report o.onnx.data", "the weights of the output model"),
    (f"{OPT} -t onnx -o in.npz", "replace an input"),
    (f"{OPT} -t onnx -o weights.json", "keeps its weights"),
    (f"{OPT} -t onnx -o other.mlir.data", "keeps its weights"),
    (f"{COST} -o other.mlir.data", "keeps its weights"),
    (f"{COST} -o other.mlir", "replace a model"),
    ("cost trace.json -o trace.json", "replace an input"),
    ("cost --calibrate chip.jsonl -o chip.jsonl", "replace an input"),
    ("cost --calibrate chip.jsonl --hardware chip.toml", "replace an input"),
    ("cost --calibrate -o weights/", "not the name of a file"),
    *(
        (f"{words}={name}", "not the name of a file")
        for words in ("opt m.onnx --output-file", f"{OPT} --report", "cost m.onnx --output-file")
        for name in ("", ".", "..", "/", "sub", "new/", "new.onnx/.")
    ),
    (f"{OPT} -o o.onnx --report missing/r.json", "r.json: No such file"),
    (f"{OPT} -o m.onnx/o.onnx", "Not a directory"),
    (f"{OPT} -o loop", "symbolic links"),
    (f"{OPT} -o {'n' * 300}.onnx", "too long"),
    (f"opt {'n' * 300}.onnx", "too long"),
    ("opt m.onnx -p mlir-opt{executable=absent}", "mlir-opt failed: absent is not available"),
    ("cost m.onnx --measure --threads 99999999999", "expected 1 to 1024"),
    ("opt m.onnx --dim bacth=2", "no dimension 'bacth'; did you mean 'batch'?"),
    ("opt m.onnx --fix-dim BATCH=2", "did you mean 'batch'?"),
    ("cost m.onnx --dim q=2", "no dimension 'q' (there are: rows, batch)"),
    ("opt m.onnx --dim batch=-1", "expected NAME=SIZE"),
]


@pytest.mark.parametrize(("line", "cause"), REFUSED, ids=[line[-60:] for line, _ in REFUSED])
def test_refused(folder, capfd, line, cause):
    before, (program, *words) = contents(folder), line.split()
    assert {"opt": opt, "cost": cost}[program].main(words) in (1, 2)
    output, message = capfd.readouterr()
    assert cause in message and message.count("\n") == 1 and not output
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("opt --list-rules >&-", "standard output"),
        ("opt --help 1<in.npz", "standard output"),
        ("cost m.onnx 1<in.npz", "standard output"),
        ("opt <&-", "empty"),
        ("opt m.onnx --report log >>log", "the output model"),
        ("opt -f onnx --report m.onnx <m.onnx", "an input"),
    ],
)
def test_standard_streams(folder, line, cause):
    command = f"{Path(sys.executable).parent}/xrewrite-{line}"
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    assert done.returncode in (1, 2) and cause in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("format", ["--csv", "--html", "--json"])
def test_a_report_on_a_file_whose_name_is_not_utf8(folder, format):
    os.rename("m.onnx", "caf\udce9.onnx")
    assert cost.main(["caf\udce9.onnx", format, "-o", "r\udce9"]) == 0
    assert "caf\\udce9" in Path("r\udce9").read_text()


@pytest.mark.parametrize("name", ["", "new.onnx/", "a\0.onnx"])
def test_save_needs_the_name_of_a_file(folder, model, name):
    with pytest.raises(xrewrite.UsageError, match="not the name of a file"):
        xrewrite.save(model, name)


@pytest.mark.parametrize("function", [xrewrite.optimize, xrewrite.cost])
@pytest.mark.parametrize(
    ("dims", "cause"),
    [
        ({"bacth": 2}, "did you mean 'batch'"),
        *(({"batch": size}, "whole size") for size in (-1, 2.5, "2", True, None, 1 << 31)),
        (["batch"], "expected a dictionary"),
    ],
)
def test_bad_dims(model, function, dims, cause):
    with pytest.raises(xrewrite.UsageError, match=cause):
        function(model, dims=dims)


def test_good_dims(folder, command):
    assert xrewrite.cost("m.onnx", dims={"rows": np.int64(3)}).total.matrix_flops == 3 * 2 * 32 * 32
    assert command("m.onnx", "-Oq", "--dim", "rows=3", "--fix-dim", "batch=3") == (0, "")


def test_a_string_is_one_name(model):
    assert op_types(xrewrite.optimize(model)) == ["MatMul"]
    assert op_types(xrewrite.optimize(model, keep="scale")) == ["MatMul", "Mul"]
    assert op_types(xrewrite.optimize(model, "scale-fold", skip="scale-fold")) == ["MatMul", "Mul"]
