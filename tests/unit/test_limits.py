"""Past a limit of docs/formats.md, or with sizes that are only declared, the work stays small."""

import resource
import subprocess
import sys

import onnx
import pytest
from support import parse

HUGE = 1 << 30


def with_weight(dims):
    model = parse("g (float[1] x) => (float[1] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=1, dims=dims, raw_data=bytes(4))
    return model.SerializeToString()


def constant(type, value="1.0"):
    body = f"%c = onnx.Constant dense<{value}> : {type}\n onnx.Return %c : {type}"
    return f"func.func @f() -> {type} {{ {body} }}".encode()


def graph(body, constants):
    return parse(f"g (float[N] x) => (float[M] y) <{constants}> {{ {body} }}").SerializeToString()


def nested_ifs(depth):
    body = "y0 = Neg(x)"
    for i in range(depth):
        branches = f"then_branch = t () => (float[1] y{i}) {{ {body} }}, "
        body = f"y{i + 1} = If<{branches} else_branch = e () => (float[1] z) {{ z = Abs(x) }}>(c)"
    return parse(f"g (float[1] x, bool c) => (float[1] y{depth}) {{ {body} }}").SerializeToString()


ONE, SIZE = "float[1] one = {1}", f"int64[1] size = {{{HUGE}}}"
CASES = {
    "rank.onnx": (with_weight([1] * 33), "the limit is 32"),
    "elements.onnx": (with_weight([HUGE, HUGE]), "above 2^40"),
    "declared.onnx": (with_weight([HUGE, 512]), "'w'"),
    "rank.mlir": (constant(f"tensor<{'1x' * 33}f32>"), "the limit is 32"),
    "elements.mlir": (constant(f"tensor<{HUGE}x{HUGE}xf32>"), "above 2^40"),
    "splat.mlir": (constant(f"tensor<{HUGE}x512xf32>"), None),
    "nested.onnx": (nested_ifs(30), None),
    "too-nested.onnx": (nested_ifs(31), "nested more than 30"),
    "expand.onnx": (
        graph("e = Expand(one, size) t = Tanh(e) y = Add(t, x)", f"{ONE}, {SIZE}"),
        None,
    ),
    "tile.onnx": (graph("t = Tile(one, size) y = Concat<axis = 0>(t, x)", f"{ONE}, {SIZE}"), None),
    "fill.onnx": (graph("f = ConstantOfShape(size) e = Exp(f) y = Mul(e, x)", SIZE), None),
    "range.onnx": (
        graph("r = Range(a, b, a) y = Gather(x, r)", f"int64 a = {{1}}, int64 b = {{{HUGE}}}"),
        None,
    ),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (HUGE, HUGE))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize("name", CASES)
def test_under_a_cap_on_memory_and_time(name, tmp_path):
    content, cause = CASES[name]
    (tmp_path / name).write_bytes(content)
    program = [sys.executable, "-c", "from xrewrite.tools.main import opt; opt()"]
    words = [*program, "-q", "-O", name, "-o", "out.onnx"]
    done = subprocess.run(words, cwd=tmp_path, preexec_fn=cap, capture_output=True, text=True)
    if cause:
        assert done.returncode == 1 and name in done.stderr and cause in done.stderr, done.stderr
    else:
        assert done.returncode == 0, done.stderr
        assert onnx.load(tmp_path / "out.onnx").ByteSize() < 1 << 14
