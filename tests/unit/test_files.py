"""External data, unusual files, bad input, and what is left behind."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import TESTS, parse

from xrewrite.dialects.onnx.tensors import Stored
from xrewrite.formats.protobuf import wire

EXAMPLE = TESTS.parent / "examples" / "attention.mlir"
WEIGHT = np.random.default_rng(0).normal(size=(700, 600)).astype(np.float32)


def scaled_model(weight=WEIGHT):
    model = parse(
        "g (float[N,K] x) => (float[N,M] y) <float s = {2}> {p = MatMul(x, w) y = Mul(p, s)}"
    )
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


def save_external(path, location):
    onnx.save(scaled_model(), path, save_as_external_data=True, location=location)
    return path


def weight_of(path):
    return next(
        numpy_helper.to_array(t)
        for t in onnx.load(path).graph.initializer
        if t.name in ("w", "w_scaled")
    )


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("external", "flags", "expected"),
    [
        (False, [], False),
        (False, ["--external-data"], True),
        (True, [], True),
        (True, ["--no-external-data"], False),
    ],
)
def test_where_weights_go(command, tmp_path, external, flags, expected):
    onnx.save(scaled_model(), tmp_path / "in.onnx", save_as_external_data=external, location="w")
    assert command(tmp_path / "in.onnx", "-o", tmp_path / "mid.mlir")[0] == 0
    assert (tmp_path / "mid.mlir").stat().st_size < 2000
    for source in ("in.onnx", "mid.mlir"):
        assert command(tmp_path / source, "--scale-fold", *flags, "-o", tmp_path / "o.onnx")[0] == 0
        assert (tmp_path / "o.onnx.data").exists() == expected
        assert np.array_equal(weight_of(tmp_path / "o.onnx"), WEIGHT * 2)


def test_a_model_too_large_for_one_file(command, tmp_path, monkeypatch):
    onnx.save(scaled_model(), source := tmp_path / "in.onnx")
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 1 << 20)
    status, message = command(source, "--no-external-data", "-o", tmp_path / "o.onnx")
    assert status == 1 and "2 GB" in message
    assert command(source, "-o", tmp_path / "o.onnx")[0] == 0
    assert (tmp_path / "o.onnx.data").stat().st_size == WEIGHT.nbytes


def test_weights_are_streamed(command, tmp_path):
    weight = np.full((4096, 4096), 3, np.float32)
    onnx.save(scaled_model(weight), tmp_path / "in.onnx")
    tracemalloc.start()
    assert command(tmp_path / "in.onnx", "--scale-fold", "-o", tmp_path / "o.onnx")[0] == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 4
    assert (weight_of(tmp_path / "o.onnx") == 6).all()


@pytest.mark.parametrize("location", ["m.onnx.data", "other.bin", None])
def test_output_onto_the_input(command, tmp_path, location):
    onnx.save(
        scaled_model(),
        path := tmp_path / "m.onnx",
        save_as_external_data=bool(location),
        location=location,
    )
    path.chmod(0o640)
    assert command(path, "--scale-fold", "-o", path)[0] == 0
    assert np.array_equal(weight_of(path), WEIGHT * 2)
    assert path.stat().st_mode & 0o777 == 0o640


def test_the_inputs_data_is_never_overwritten(command, tmp_path):
    source = save_external(tmp_path / "renamed.onnx", "out.onnx.data")
    assert command(source, "--scale-fold", "-o", tmp_path / "out.onnx")[0] == 0
    assert command(source, "-t", "onnx", "-o", tmp_path / "out.onnx.data")[0] == 1
    assert np.array_equal(weight_of(source), WEIGHT)
    assert np.array_equal(weight_of(tmp_path / "out.onnx"), WEIGHT * 2)


def test_a_failed_write_leaves_everything_as_it_was(command, tmp_path, monkeypatch):
    def full_disk(self):
        yield b"start"
        raise OSError(28, "No space left on device")

    source = save_external(tmp_path / "m.onnx", "m.onnx.data")
    before = listing(tmp_path)
    monkeypatch.setattr(Stored, "chunks", full_disk)
    status, message = command(source, "-o", source)
    assert status == 1 and "m.onnx: No space left" in message
    assert listing(tmp_path) == before


@pytest.mark.parametrize("location", ["../secret", "/etc/hostname", "link", "", "..\\secret"])
def test_data_outside_the_folder_is_refused(command, tmp_path, location):
    (folder := tmp_path / "model").mkdir()
    save_external(folder / "m.onnx", "w")
    (folder / "w").rename(tmp_path / "secret")
    (folder / "link").symlink_to(tmp_path / "secret")
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    model.graph.initializer[1].external_data[0].value = location
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    status, message = command(folder / "m.onnx", "-o", folder / "o.onnx")
    assert status == 1 and "not inside the model's folder" in message


@pytest.mark.parametrize("hops", [1, 2])
def test_hugging_face_cache(command, tmp_path, hops):
    blobs, snapshot = tmp_path / "models--a/blobs", tmp_path / "models--a/snapshots/1/onnx"
    for folder in (blobs, snapshot, tmp_path / "blobs/ab"):
        folder.mkdir(parents=True)
    save_external(snapshot / "model.onnx", "model.onnx_data")
    for number, path in enumerate(sorted(snapshot.iterdir())):
        blob = path.rename(blobs / str(number))
        path.symlink_to(os.path.relpath(blob, snapshot))
        if hops == 2:
            blob.symlink_to(blob.rename(tmp_path / f"blobs/ab/{number}"))
    before = listing(blobs)
    assert (
        command(snapshot / "model.onnx", "--scale-fold", "--check", "-o", snapshot / "model.onnx")[
            0
        ]
        == 0
    )
    assert np.array_equal(weight_of(snapshot / "model.onnx"), WEIGHT * 2)
    assert listing(blobs) == before


@pytest.mark.parametrize("source", [EXAMPLE, TESTS / "hazards/metadata-kept.onnxtxt"])
def test_text_as_windows_saves_it(command, tmp_path, source):
    saved = tmp_path / f"modèle final{source.suffix.upper()}"
    saved.write_text(source.read_text(), encoding="utf-8-sig", newline="\r\n")
    for path, output in ((source, "a.onnx"), (saved, "b.ONNX")):
        assert command(path, "--scale-fold", "-o", tmp_path / output)[0] == 0
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.ONNX").read_bytes()


def deeply_nested(depth):
    def field(number, payload):
        return b"".join(wire.field(number, [payload]))

    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return field(7, graph)


def text_model(body):
    return parse(f"g (float[2] x) => (float[2] y) {{ {body} }}").SerializeToString()


BINARY = scaled_model().SerializeToString()
BAD_FILES = [
    ("empty.onnx", b"", "empty"),
    ("empty.mlir", b"", "empty"),
    ("cut.onnx", BINARY[:5000], "cut"),
    ("cut.mlir", b'func.func @f() {\n  "onnx.Relu' + b"x" * 100, "cut.mlir:2:3"),
    ("cut.onnxtxt", b"<ir_version: 10>\ng (float[", "cut.onnxtxt:2:"),
    ("page.onnx", b"\n<!DOCTYPE html><html></html>", "HTML"),
    ("pointer.onnx", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ("text.onnx", b"func.func @f() {}", "not an ONNX model"),
    ("binary.mlir", BINARY, "binary model"),
    ("deep.mlir", b"{a = " + b"[" * 100_000, "nested more than 100"),
    ("deep.onnxtxt", b"g (" + b"seq(" * 100_000, "nested more than 100"),
    ("deep.onnx", deeply_nested(2000), "nested more than 30"),
    ("undefined.onnx", text_model("y = Neg(z)"), "Neg 'y': nothing defines the value 'z'"),
    ("cycle.onnx", text_model("y = Neg(z) z = Neg(y)"), "depends on itself"),
    ("twice.onnx", text_model("y = Neg(x) y = Abs(x)"), "defined twice"),
    ("arity.onnx", text_model("y = Add(x)"), "Add 'y': it has 1 inputs"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=[b[0] for b in BAD_FILES])
def test_bad_input(command, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    status, message = command(tmp_path / name, "--scale-fold", "-o", tmp_path / "out.onnx")
    assert status == 1 and name in message and cause in message
    assert message.count("\n") == 1 and len(message) < 400
    assert list(listing(tmp_path)) == [name]


@pytest.mark.parametrize(("size", "cause"), [(None, "is missing"), (100, "cut short")])
def test_damaged_external_data(command, tmp_path, size, cause):
    source = save_external(tmp_path / "m.onnx", "weights")
    os.truncate(tmp_path / "weights", size) if size else (tmp_path / "weights").unlink()
    status, message = command(source)
    assert status == 1 and "m.onnx: initializer 'w'" in message and cause in message


@pytest.mark.parametrize(
    "words",
    [["--bogus"], ["-p", "bogus"], ["--scale-fold=speed=9"], ["--dim", "n"], ["--skip", "bogus"],
     ["--keep", "bogus"], ["-o", "model.bin"], ["-t", "bogus"], ["-p", "cse{"]],
)  # fmt: skip
def test_bad_usage(command, words):
    status, message = command(EXAMPLE, *words)
    assert status == 2 and message.count("\n") == 1


def test_names_cannot_steer_the_terminal(command, tmp_path):
    model = scaled_model()
    model.graph.node.append(helper.make_node("Bad\x1b[2J", ["missing"], ["z"], "\x1b[31m"))
    onnx.save(model, tmp_path / "m.onnx")
    status, message = command(tmp_path / "m.onnx")
    assert status == 1 and "\x1b" not in message


def test_pipes_carry_weights_and_give_the_same_bytes_each_time(tmp_path):
    def run(*words, data=None, seed):
        program = [sys.executable, "-c", "from xrewrite.tools.main import opt; opt()"]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        done = subprocess.run(
            [*program, *words], input=data, capture_output=True, check=True, env=environment
        )
        return done.stdout

    text = run("-f", "onnx", data=BINARY, seed="1")
    piped = run("--scale-fold", "-t", "onnx", data=text, seed="2")
    assert piped == run("--scale-fold", "-f", "onnx", "-t", "onnx", data=BINARY, seed="3")
    (tmp_path / "o.onnx").write_bytes(piped)
    assert np.array_equal(weight_of(tmp_path / "o.onnx"), WEIGHT * 2)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder(command, tmp_path):
    (folder := tmp_path / "models").mkdir()
    source = save_external(folder / "m.onnx", "m.onnx.data")
    folder.chmod(0o555)
    assert command(source, "-O", "-o", tmp_path / "out.onnx")[0] == 0
    status, message = command(source, "-o", source)
    assert status == 1 and "m.onnx: Permission denied" in message
