"""A damaged file gives a model, or else one line that names the file."""

import os
import random
import re

import onnx
import pytest
from generating import random_model
from support import TESTS, parse, rewrite

from xrewrite.costmodel.hardware import SHIPPED
from xrewrite.tools import cost

SEEDS = range(int(os.environ.get("XREWRITE_DAMAGED_FILES", "12")))
_DAMAGES_PER_FILE = 8

_TOKEN = re.compile(rb'-?\d+|[\w%.]+|"[^"\n]*"|\s+|.', re.DOTALL)
_NUMBERS = (b"0", b"1", b"-1", b"2", b"7", b"-9", b"2147483648", b"9223372036854775807", b"1.5")


def damaged_bytes(data, chance):
    at = chance.randrange(len(data))
    byte = chance.choice([0, 1, 2, 7, 127, 255, data[at] ^ 1, data[at] ^ 8, chance.randrange(256)])
    return data[:at] if chance.random() < 0.05 else data[:at] + bytes([byte]) + data[at + 1 :]


def damaged_text(data, chance):
    """Mostly one token for another of its kind, which gets past the parser."""
    tokens = _TOKEN.findall(data)
    at = chance.choice([i for i, t in enumerate(tokens) if re.search(rb"\w", t)])
    if chance.random() < 0.2:
        tokens[chance.randrange(len(tokens))] = chance.choice([b"", *tokens])
    elif re.fullmatch(rb"-?\d+", tokens[at]):
        tokens[at] = chance.choice(_NUMBERS)
    else:
        tokens[at] = chance.choice([t for t in tokens if t[:1] == tokens[at][:1]])
    return b"".join(tokens)


@pytest.mark.parametrize("suffix", ["onnx", "onnxtxt", "mlir"])
@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_file(seed, suffix, command, tmp_path):
    (source := tmp_path / "source.onnx").write_bytes(random_model(seed).SerializeToString())
    path = tmp_path / f"model.{suffix}"
    assert command(source, "-o", path)[0] == 0
    data, chance = path.read_bytes(), random.Random(seed)
    for _ in range(_DAMAGES_PER_FILE):
        path.write_bytes((damaged_bytes if suffix == "onnx" else damaged_text)(data, chance))
        output = tmp_path / f"output.{chance.choice(['onnx', 'onnxtxt', 'mlir'])}"
        passes = chance.sample(
            ["--simplify", "--scale-fold", "--infer-shapes", "-O", "--attention-fuse"], 2
        )
        status, message = command(path, "-q", *passes, "-o", output)
        if status:
            assert status == 1 and message.count("\n") == 1, message
            assert path.name in message or output.name in message
        elif output.suffix == ".onnx":
            assert onnx.load(output).HasField("graph")


def test_a_name_that_is_not_utf8(command, tmp_path):
    model = parse("g (float[batch] x) => (float[batch] y) { y = Relu(x) }")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"ba", b"\xffa"))
    status, message = command(path)
    assert status == 1 and "m.onnx: a name or other text in it is not UTF-8" in message


def test_a_doc_string_may_be_in_any_encoding():
    model = parse("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    model.doc_string = "cafe"
    model.ParseFromString(model.SerializeToString().replace(b"cafe", b"caf\xe9"))
    assert rewrite(model, through=["mlir"]).doc_string == b"caf\xe9"


def test_any_line_end_ends_a_comment(command, tmp_path):
    text = (TESTS.parent / "examples" / "attention.mlir").read_bytes()
    for name, end in ("lf", b"\n"), ("cr", b"\r"):
        (path := tmp_path / f"{name}.mlir").write_bytes(text.replace(b"\n", end))
        assert command(path, "-o", path) == (0, "")
    assert (tmp_path / "cr.mlir").read_text() == (tmp_path / "lf.mlir").read_text()


def test_control_characters_survive_onnx_text():
    model = parse('g () => (string y) { y = Constant<value_string = "a">() }')
    model.graph.node[0].attribute[0].s = b"a\0b\r\nc\rd"
    assert rewrite(model, through=["onnxtxt"]).graph.node[0].attribute[0].s == b"a\0b\r\nc\rd"


@pytest.mark.parametrize(
    ("shape", "attributes", "cause"),
    [
        ("1", '{onnx.proto = "edited"}', "an onnx.proto attribute is not a valid NodeProto"),
        ("9223372036854775808", "", "doesn't fit in 64 bits"),
    ],
)
def test_text_that_onnx_cannot_hold(shape, attributes, cause, command, tmp_path):
    type = f"tensor<{shape}xf32>"
    (path := tmp_path / "m.mlir").write_text(
        f"""func.func @f(%x: {type}) -> {type} {{
          %y = "onnx.Relu"(%x) {attributes} : ({type}) -> {type}
          onnx.Return %y : {type}
        }}"""
    )
    status, message = command(path, "-o", tmp_path / "m.onnx")
    assert status == 1 and cause in message


def assert_ends_well(capfd, path, *words):
    status, message = cost.main(list(map(str, words))), capfd.readouterr().err
    if status:
        error = message.splitlines()[-1]
        assert status == 1 and "error" in error and path.name in error, message


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_profile(seed, capfd, tmp_path):
    chance, path = random.Random(seed), tmp_path / "chip.toml"
    data = (
        TESTS.parent / "xrewrite/costmodel/profiles" / f"{chance.choice(SHIPPED)}.toml"
    ).read_bytes()
    for _ in range(_DAMAGES_PER_FILE):
        path.write_bytes(chance.choice([damaged_bytes, *[damaged_text] * 3])(data, chance))
        assert_ends_well(capfd, path, TESTS.parent / "examples/attention.mlir", "--hardware", path)


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_trace(seed, capfd, tmp_path):
    chance, path = random.Random(seed), tmp_path / "trace.json"
    data = (TESTS / "unit/data/trace.json").read_bytes()
    for _ in range(_DAMAGES_PER_FILE):
        path.write_bytes(chance.choice([damaged_bytes, *[damaged_text] * 3])(data, chance))
        assert_ends_well(capfd, path, path, chance.choice(["--json", "--csv", "--html", "--top=3"]))


@pytest.mark.parametrize(
    "body",
    [
        "r = Relu(x) t = Tanh(x) j = Concat<axis = 1>(r, t, r, t, r, t, r, t) y = MatMul(j, w)",
        "p = Gemm<transB = 1>(x, s) y = Mul(p, s)",
    ],
)
def test_ops_whose_shapes_do_not_fit_are_carried(body):
    model = parse(
        f"g (float[1,1] x) => (y) <float[2,1] w = {{1, 2}}, float s = {{2}}> {{ {body} }}"
    )
    assert rewrite(model, "-O").graph.output == model.graph.output
