"""The Python API."""

import onnx
import pytest
from support import assert_equivalent, op_types, parse
from xdsl.dialects.builtin import ModuleOp
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

import xrewrite
from xrewrite.extending import ops, rule
from xrewrite.registry import PASSES

TEXT = """g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}, float s = {2}> {
    p = MatMul(x, w)
    ["scale"] m = Mul(p, s)
    y = Tanh(m)
}"""


def test_a_proto_gives_a_proto_and_nothing_is_printed(capfd):
    model = parse(TEXT)
    fast = xrewrite.optimize(model)
    assert isinstance(fast, onnx.ModelProto) and op_types(fast) == ["MatMul", "Tanh"]
    assert model == parse(TEXT)
    assert_equivalent(model, fast)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", ["onnx", "onnxtxt", "mlir", "ONNX"])
def test_paths_and_modules(tmp_path, suffix):
    xrewrite.save(parse(TEXT), path := tmp_path / f"modèle 1.{suffix}")
    module = xrewrite.load(str(path))
    before = str(module)
    fast = xrewrite.optimize(module, [xrewrite.ScaleFoldPass(), "cse", DeadCodeElimination()])
    assert isinstance(fast, ModuleOp) and str(module) == before
    xrewrite.save(fast, path)
    assert op_types(xrewrite.to_proto(path)) == ["MatMul", "Tanh"]


def test_saving_spares_the_weights_of_the_input(tmp_path):
    model = parse("g (float[N,32] x) => (float[N,32] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, [32, 32], range(1024)))
    xrewrite.save(model, tmp_path / "a.onnx", external_data=True)
    (tmp_path / "a.onnx").rename(tmp_path / "b.onnx")
    stamp = (tmp_path / "a.onnx.data").stat()
    xrewrite.save(xrewrite.optimize(xrewrite.load(tmp_path / "b.onnx")), tmp_path / "a.onnx")
    assert (tmp_path / "a.onnx.data").stat().st_ino == stamp.st_ino
    assert_equivalent(onnx.load(tmp_path / "b.onnx"), onnx.load(tmp_path / "a.onnx"))


def test_options_last_for_one_call():
    @rule(ops.TanhOp)
    def drop(op, editor):
        return op.x

    model = parse(TEXT)
    assert op_types(xrewrite.optimize(model, rules=[drop])) == ["MatMul"]
    assert "Mul" in op_types(xrewrite.optimize(model, keep=["scale"]))
    assert "Mul" in op_types(xrewrite.optimize(model, "scale-fold", skip=["scale-fold"]))
    assert op_types(xrewrite.optimize(model)) == ["MatMul", "Tanh"]


def test_cost():
    estimate = xrewrite.cost(parse(TEXT), hardware="a100", dims={"N": 10})
    assert estimate.total.matrix_flops == 2 * 10 * 2 * 2
    assert [cost.op for cost in estimate.ops] == ["MatMul", "Mul", "Tanh"]


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda m: xrewrite.load("absent.onnx"), xrewrite.ModelError, "absent.onnx: No such file"),
        (lambda m: xrewrite.load(b"bytes"), xrewrite.UsageError, "expected a path"),
        (lambda m: xrewrite.load(onnx.ModelProto()), xrewrite.ModelError, "graph|opset"),
        (lambda m: xrewrite.optimize(m, "fold"), xrewrite.UsageError, "no pass 'fold'"),
        (lambda m: xrewrite.optimize(m, runtime="x"), xrewrite.UsageError, "no runtime 'x'"),
        (lambda m: xrewrite.optimize(m, hardware="x"), xrewrite.UsageError, "unknown hardware"),
        (lambda m: xrewrite.optimize(m, keep=["x2"]), xrewrite.UsageError, "no node 'x2'"),
        (lambda m: xrewrite.optimize(m, fast=True), xrewrite.UsageError, "no option 'fast'"),
        (lambda m: xrewrite.optimize(m, "raise-opset{to=9}"), xrewrite.ModelError, "has opset 18"),
        (lambda m: xrewrite.cost(m, dims={"M": 1}), xrewrite.UsageError, "no dimension 'M'"),
    ],
)
def test_errors(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(parse(TEXT))


def test_every_pass_is_exported():
    assert all(getattr(xrewrite, entry.class_name).name == name for name, entry in PASSES.items())
