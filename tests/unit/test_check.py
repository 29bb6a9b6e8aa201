"""`--check`."""

import numpy as np
import onnx
import pytest
from support import HAZARDS, TESTS, parse

from xrewrite.checking import agreement
from xrewrite.dialects.onnx.tensors import Scaled, Tensor

EXAMPLE = TESTS.parent / "examples" / "attention.mlir"


def test_a_planted_fault_is_caught_and_blamed(command, tmp_path, monkeypatch):
    def slightly_wrong(self, factor):
        return Scaled(self.element, self.shape, self, factor * (1.002 if self.size > 1 else 1))

    monkeypatch.setattr(Tensor, "scaled", slightly_wrong)
    status, message = command(
        EXAMPLE, "-p", "cse,scale-fold,dce", "--check", "-o", tmp_path / "o.onnx"
    )
    assert status == 1 and "DIFFERS" in message and "after scale-fold" in message
    assert not list(tmp_path.iterdir())


def test_no_false_alarm_on_any_hazard(command, tmp_path):
    for path in HAZARDS:
        status, message = command(path, "--scale-fold", "--check", "-o", tmp_path / "o.onnx")
        assert status == 0 and "agrees" in message, path


@pytest.mark.parametrize(
    "text",
    [
        # The mask covers the past and the new tokens.
        """g (float[B,P] past, float[B,S] new, float[B,T] mask) => (float[B,T] y)
           { all = Concat<axis = 1>(past, new) y = Mul(all, mask) }""",
        # There is only one token id.
        "g (int64[B,S] ids) => (float[B,S] y) <float[1] t = {1}> { y = Gather(t, ids) }",
        # Noise has to be the same in both runs, although the nodes before it change.
        """g (float[4] x) => (float[4] y) <float s = {1}>
           { a = Mul(x, s) n = RandomNormalLike(a) y = Add(a, n) }""",
        # The weight fixes the channels, and the addend the length.
        """g (float[B,C,L] x) => (float[B,1,7] y) <float[1,6,2] w = {1,2,3,4,5,6,7,8,9,0,1,2},
           float[7] p = {1,2,3,4,5,6,7}> { c = Conv<strides = [2]>(x, w) y = Add(c, p) }""",
        "g (seq(float[N]) items) => (float[M] y) { y = ConcatFromSequence<axis = 0>(items) }",
    ],
)
def test_inputs_are_made_to_fit(command, tmp_path, text):
    onnx.save(parse(text), tmp_path / "m.onnx")
    status, message = command(tmp_path / "m.onnx", "--scale-fold", "--check")
    assert status == 0 and "'y' agrees" in message


def test_given_inputs(command, tmp_path):
    model = "g (float[N] x) => (float[7,11] y) <int64[2] s = {7, 11}> { y = Reshape(x, s) }"
    onnx.save(parse(model), path := tmp_path / "m.onnx")
    status, message = command(path, "--check")
    assert status == 1 and "give --inputs" in message
    assert command(path, "--check", "--dim", "N=77")[0] == 0
    np.savez(tmp_path / "in.npz", x=np.ones(77, np.float32))
    assert command(path, "--inputs", tmp_path / "in.npz")[0] == 0
    status, message = command(path, "--inputs", path)
    assert status == 1 and "not an .npz" in message


def outputs(*values):
    return [{"y": np.float32(values)}]


@pytest.mark.parametrize(
    ("expected", "found", "noise", "agrees"),
    [
        ((1, np.nan, -np.inf), (1.00001, np.nan, -np.inf), None, True),
        ((1, np.nan), (1, 0), None, False),
        ((1, -np.inf), (1, 4e9), None, False),
        ((1e-8, 2e-8), (2e-8, 4e-8), None, False),
        ((-3e38, 1), (-3e38, 2), None, False),
        ((1, 2), (1.01, 2), (1.000001, 2), False),
        ((1, 2), (1.01, 2), (1.005, 2), True),
    ],
)
def test_agreement(expected, found, noise, agrees):
    nudged = [outputs(*noise)] if noise else []
    (difference,) = agreement.compare(outputs(*expected), outputs(*found), nudged)
    assert difference.agrees == agrees
