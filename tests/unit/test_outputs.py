"""Whatever happens during a write, the output is a whole model and no other model changes."""

import gc
import io
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import parse

import xrewrite
from xrewrite.dialects.onnx.tensors import Stored
from xrewrite.formats import loading, references

WEIGHT = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
SUFFIXES = pytest.mark.parametrize("suffix", ["onnx", "mlir", "onnxtxt"])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(gain=1):
    """Folding its scale changes the weight, but neither its size nor what the model computes."""
    text = "g (float[N,64] x) => (float[N,64] y) <float s = {2}> {p = MatMul(x, w) y = Mul(p, s)}"
    (proto := parse(text)).graph.initializer.append(numpy_helper.from_array(WEIGHT * gain / 2, "w"))
    return proto


def make(path, gain=1):
    xrewrite.save(model(gain), path, external_data=True)


def make_with_data_in(location, path, gain=1):
    onnx.save(model(gain), path, "protobuf", save_as_external_data=True, location=location)


def gain_of(source):
    """A graph that is joined to the wrong weights gives another number."""
    is_binary = isinstance(source, str) and source.endswith(".onnx") and not os.path.islink(source)
    proto = onnx.load(source) if is_binary else xrewrite.to_proto(source)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    (gain,) = np.unique(session.run(None, {"x": np.eye(64, dtype=np.float32)})[0] / WEIGHT)
    return gain


def files(folder="."):
    return sorted(os.listdir(folder))


# Other models


@SUFFIXES
@pytest.mark.parametrize("name", ["backup.{}", "BACKUP.{}", "m.{}.bak", "backup"])
@pytest.mark.parametrize("duplicate", [shutil.copy, os.link, os.rename])
def test_a_copy_keeps_its_weights(suffix, name, duplicate):
    make(output := f"m.{suffix}")
    duplicate(output, copy := name.format(suffix.upper() if name.isupper() else suffix))
    for gain in (2, 4, 8):
        make(output, gain)
        assert gain_of(output) == gain and len(files()) == 4
    os.rename(copy, f"old.{suffix}")
    assert gain_of(f"old.{suffix}") == 1

    os.remove(f"old.{suffix}")
    make(output)
    assert files() == [output, f"{output}.data"]


@pytest.mark.parametrize("format", ["json", "textproto", "onnxtxt"])
def test_a_model_in_a_text_format_of_onnx_keeps_its_weights(format):
    make("m.onnx")
    onnx.save(onnx.load("m.onnx", load_external_data=False), "copy", format)
    make("m.onnx", 2)
    assert np.array_equal(np.fromfile("m.onnx.data", np.float32), WEIGHT.ravel() / 2)


def test_a_clone_spares_the_weights_of_its_source():
    make_with_data_in("m.onnx.data", "orig.onnx")
    xrewrite.save(xrewrite.optimize("orig.onnx").clone(), "m.onnx")
    assert gain_of("orig.onnx") == gain_of("m.onnx") == 1


def test_the_plugin_spares_the_weights_of_its_source():
    make_with_data_in("m.onnx.data", "orig.onnx")
    program = Path(sys.executable).with_name("xdsl-opt")
    words = [program, "orig.onnx", "-p", "scale-fold", "-t", 'onnx{path="m.onnx"}']
    subprocess.run(words, check=True)
    assert gain_of("orig.onnx") == gain_of("m.onnx") == 1


def test_weights_that_are_read_through_a_link_are_spared():
    make_with_data_in("link", "other.onnx")
    os.rename("link", "m.onnx.data")
    os.symlink("m.onnx.data", "link")
    make("m.onnx", 2)
    assert gain_of(Path("other.onnx")) == 1


def test_weights_that_a_model_above_reads_are_spared():
    os.mkdir("sub")
    make_with_data_in("sub/m.onnx.data", "other.onnx")
    make("sub/m.onnx", 2)
    assert gain_of("other.onnx") == 1 and gain_of("sub/m.onnx") == 2


def test_a_model_that_has_lost_its_weights_gets_no_others():
    make_with_data_in("m.onnx.data", "other.onnx")
    os.remove("m.onnx.data")
    make("m.onnx")
    assert "m.onnx.data" not in files()


def test_a_damaged_model_is_taken_to_read_the_data_but_causes_no_pile():
    make("m.onnx")
    whole = Path("m.onnx").read_bytes()
    Path("cut.onnx").write_bytes(whole[:20])
    time.sleep(0.02)  # file times are coarse
    for gain in (2, 4, 8):
        make("m.onnx", gain)
    Path("cut.onnx").write_bytes(whole)
    assert gain_of("cut.onnx") == 1 and gain_of("m.onnx") == 8 and len(files()) == 4


def test_an_unreadable_model_is_taken_to_read_the_data(monkeypatch):
    def guarded(path, mode):  # since root may read any file
        if path.name == "theirs.onnx":
            raise PermissionError
        return open(path, mode)

    make("m.onnx")
    shutil.copy("m.onnx", "theirs.onnx")
    monkeypatch.setattr(references, "open", guarded, raising=False)
    make("m.onnx", 2)
    assert (gain_of("theirs.onnx"), gain_of("m.onnx")) == (1, 2)


def test_finding_references_reads_no_weights(monkeypatch):
    proto = model()
    proto.graph.initializer.add(name="half", data_type=10, dims=[1 << 18], int32_data=[9] * 2**18)
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="w")
    Path("weights").write_bytes(bytes(range(256)) * 4096)
    sizes = []

    class Counting(io.FileIO):
        def read(self, size):
            sizes.append(size)
            return super().read(size)

    monkeypatch.setattr(references, "open", Counting, raising=False)
    assert references.data_locations(Path("m.onnx")) == {"w"}
    assert references.data_locations(Path("weights")) == set()
    assert sum(sizes) < 10_000


# What is left behind


@SUFFIXES
def test_runs_in_place_keep_the_usual_name_and_give_the_same_bytes(command, suffix):
    make(name := f"m.{suffix}")
    os.mkdir("empty")
    for _ in range(3):
        assert command(name, "--scale-fold", "-o", f"empty/{name}")[0] == 0
        assert command(name, "--scale-fold", "-o", name)[0] == 0
        assert files() == ["empty", name, f"{name}.data"] and gain_of(name) == 1
        for file in files("empty"):
            assert Path(file).read_bytes() == Path("empty", file).read_bytes()
            Path("empty", file).unlink()


def test_only_our_own_data_files_are_removed(command):
    make_with_data_in("weights.bin", "m.onnx")
    Path("m.onnx.1.data").write_text("notes")
    assert command("m.onnx", "-o", "m.onnx")[0] == 0
    assert command("m.onnx", "--no-external-data", "-o", "m.onnx")[0] == 0
    assert files() == ["m.onnx", "m.onnx.1.data", "weights.bin"]


@SUFFIXES
def test_a_module_outlives_the_files_that_it_was_read_from(suffix):
    make(name := f"m.{suffix}")
    module = xrewrite.load(name)
    make(name, 2)
    xrewrite.save(model(4), name, external_data=False)
    inline = xrewrite.load(name)
    xrewrite.save(module, name)
    assert (gain_of(module), gain_of(inline), gain_of(name)) == (1, 4, 1)


def test_dead_modules_let_go_of_their_files():
    make("m.onnx")
    gc.collect()
    before = len(files("/dev/fd"))
    for _ in range(6):
        xrewrite.save(xrewrite.load("m.onnx"), "m.onnx")
    assert len(files("/dev/fd")) <= before + 2


# Interruptions

STOPPED_AT = """
import importlib, itertools, os, signal, sys
from xrewrite.tools import main, opt

number, left = signal.Signals[sys.argv[1]], None
sys.argv[1:] = sys.argv[2:]

def count(event, arguments):
    global left
    if event in ("open", "os.rename", "os.remove", "os.chmod", "fcntl.flock") and left is not None:
        if not str(arguments[0]).endswith((".py", ".pyc")) and (left := left - 1) == -1:
            signal.raise_signal(number)

sys.addaudithook(count)
opt.main([*sys.argv[1:-1], os.devnull])  # so that each child has its imports
for line in sys.stdin:
    if (child := os.fork()) == 0:
        left = int(line)
        main.opt()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("has_copy", [False, True])
def test_a_signal_at_any_step_leaves_a_whole_model(name, has_copy):
    make("m.onnx")
    words = [sys.executable, "-c", STOPPED_AT, name, "-q", "--scale-fold", "m.onnx", "-o", "m.onnx"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, env=environment, text=True, **pipes) as runner:
        for step in itertools.count():
            if has_copy:
                shutil.copy("m.onnx", "copy.onnx")
            print(step, file=runner.stdin, flush=True)
            status = int(runner.stdout.readline())
            assert gain_of("m.onnx") == 1 and (not has_copy or gain_of("copy.onnx") == 1)
            assert name == "SIGKILL" or not any(file.startswith(".") for file in files())
            if status == 0:
                break
            assert status == (-signal.SIGKILL if name == "SIGKILL" else 130)
            Path("copy.onnx").unlink(missing_ok=True)
            make("m.onnx")
            assert files() == ["m.onnx", "m.onnx.data"]
        assert runner.communicate()[1] == "" and step > 10


def test_a_write_in_the_middle_of_another(monkeypatch):
    make("in.onnx")
    chunks = Stored.chunks

    def interrupted(tensor):
        monkeypatch.setattr(Stored, "chunks", chunks)
        make("m.onnx", 2)
        make("other.onnx", 4)
        return chunks(tensor)

    monkeypatch.setattr(Stored, "chunks", interrupted)
    xrewrite.save("in.onnx", "m.onnx")
    assert (gain_of("m.onnx"), gain_of("other.onnx"), len(files())) == (1, 4, 6)


def test_a_disk_that_fills_after_the_commit_leaves_the_new_model(monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    make("m.onnx")
    monkeypatch.setattr(shutil, "copyfileobj", full_disk)
    make("m.onnx", 2)
    assert gain_of("m.onnx") == 2 and files() == ["m.onnx", "m.onnx.xr1.data"]


def test_two_writers_commit_in_turns(monkeypatch):
    folded, replace = xrewrite.optimize(model(4), "scale-fold"), Path.replace
    rival = threading.Thread(target=lambda: xrewrite.save(folded, "m.onnx", external_data=True))

    def rival_comes_between(path, target):
        if target.name == "m.onnx" and rival.ident is None:
            rival.start()
            rival.join(0.5)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", rival_comes_between)
    make("m.onnx")
    rival.join()
    assert gain_of("m.onnx") == 4 and files() == ["m.onnx", "m.onnx.data"]


def test_a_model_that_is_replaced_while_it_is_read(monkeypatch):
    make("m.onnx")
    module, deserialize = xrewrite.optimize("m.onnx"), loading.deserialize

    def late(*arguments):
        xrewrite.save(module, "m.onnx")
        return deserialize(*arguments)

    monkeypatch.setattr(loading, "deserialize", late)
    with pytest.raises(xrewrite.ModelError, match="replaced while it was being read"):
        xrewrite.load("m.onnx")


# Permissions


@pytest.mark.parametrize("private", ["m.onnx", "weights"])
def test_weights_are_never_more_readable_than_they_were(command, monkeypatch, private):
    make_with_data_in("weights", "m.onnx")
    os.chmod("m.onnx", 0o644), os.chmod("weights", 0o644), os.chmod(private, 0o600)
    modes, chunks = [], Stored.chunks

    def watched(tensor):
        modes.extend(os.stat(file).st_mode & 0o777 for file in files() if file.startswith("."))
        return chunks(tensor)

    monkeypatch.setattr(Stored, "chunks", watched)
    assert command("m.onnx", "-o", "m.onnx")[0] == 0
    model_mode = 0o600 if private == "m.onnx" else 0o644
    assert sorted(modes) == [0o600, model_mode]
    assert [os.stat(f).st_mode & 0o777 for f in ("m.onnx.data", "m.onnx")] == [0o600, model_mode]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give files away")
def test_the_owner_and_group_stay():
    xrewrite.save(model(), "m.onnx")
    os.chown("m.onnx", 1234, 5678), os.chmod("m.onnx", 0o640)
    make("m.onnx")
    found = [(s.st_uid, s.st_gid, s.st_mode & 0o777) for s in map(os.stat, files())]
    assert found == [(1234, 5678, 0o640)] * 2


# Links, pipes and odd names


@pytest.mark.parametrize("target", ["v1.onnx", "store/v1.onnx", "blobs/v1.onnx"])
def test_a_link_is_followed(target):
    Path(target).parent.mkdir(exist_ok=True)
    os.symlink(target, "latest.onnx")
    for gain in (1, 2):  # it dangles at first
        make("latest.onnx", gain)
        assert os.readlink("latest.onnx") == target
        assert gain_of(target) == gain_of("latest.onnx") == gain
        assert onnxruntime.InferenceSession("latest.onnx").get_inputs()
    xrewrite.save(model(), "latest.onnx")
    assert not list(Path().rglob("*.data"))


def test_a_link_is_not_joined_to_other_weights_beside_it():
    os.mkdir("store")
    make("m.onnx")
    os.rename("m.onnx", "store/m.onnx")
    os.symlink("store/m.onnx", "m.onnx")
    xrewrite.save(xrewrite.optimize("m.onnx"), "m.onnx")
    assert gain_of("m.onnx") == gain_of("store/m.onnx") == 1


def test_a_cache_is_not_written_to_by_way_of_two_links():
    blob, snapshot = Path("models--a--b/blobs/0"), Path("models--a--b/snapshots/1/m.onnx")
    blob.parent.mkdir(parents=True), snapshot.parent.mkdir(parents=True)
    onnx.save(model(), blob)
    snapshot.symlink_to("../../blobs/0")
    os.symlink(snapshot, "m.onnx")
    make("m.onnx", 2)
    assert snapshot.is_symlink() and gain_of(snapshot) == 1 and gain_of("m.onnx") == 2


def test_a_link_to_a_descriptor_goes_on_where_that_is(command):
    make("m.onnx")
    with open("log", "w+b", buffering=0) as log:
        log.write(b"// first\n")
        os.symlink(f"/dev/fd/{log.fileno()}", "out")
        assert command("m.onnx", "-o", "out")[0] == 0
        log.write(b"// last\n")
    text = Path("log").rename("log.mlir").read_text()
    assert text.startswith("// first") and text.endswith("// last\n") and gain_of("log.mlir") == 1
    assert files() == ["log.mlir", "m.onnx", "m.onnx.data", "out"]


def test_a_pipe_gets_the_weights_in_line(command):
    make("m.onnx")
    os.mkfifo("pipe.onnx")
    with open(os.open("pipe.onnx", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert command("m.onnx", "-o", "pipe.onnx")[0] == 0
        assert gain_of(onnx.load_from_string(pipe.read())) == 1
        assert command("m.onnx", "--external-data", "-o", "pipe.onnx")[0] == 1
        assert not pipe.read()


@SUFFIXES
@pytest.mark.parametrize(
    "stem", ["c:x", "\\a\\..\\b", "a..", "caf\udce9", 'a"b\n\x1b', "é" * 123], ids=range(6)
)
def test_any_name_reads_back_and_is_spared(stem, suffix):
    make(name := f"{stem}.{suffix}")
    shutil.copy(name, copy := f"copy.{suffix}")
    make(name, 2)
    assert (gain_of(copy), gain_of(Path(name))) == (1, 2)
