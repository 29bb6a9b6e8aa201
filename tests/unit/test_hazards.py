"""Small graphs on which a careless rewrite goes wrong. Each file's comment names its trap."""

import pytest
from support import HAZARDS, assert_equivalent, parse, rewrite

PIPELINES = [
    "--scale-fold",
    "--simplify",
    "--concat-fuse",
    "--concat-fuse=policy=strict --hardware h100-sxm",
    "--slice-hoist",
    "--attention-fuse",
    "-O",
    "-O --runtime onnxruntime",
    "-O --hardware h100-sxm",
    "-p canonicalize,cse,dce",
]


@pytest.mark.parametrize("flags", PIPELINES)
@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_hazard(path, flags):
    model = parse(path.read_text())
    assert_equivalent(model, rewrite(model, *flags.split()))


@pytest.mark.parametrize("runtime", ["portable", "onnxruntime"])
@pytest.mark.parametrize(
    "path",
    [p for p in HAZARDS if not p.stem.startswith(("random", "opset"))],
    ids=lambda path: path.stem,
)
def test_newer_opset(path, runtime):
    """onnxruntime lacks some kernels in it, such as those of random ops."""
    model = parse(path.read_text())
    flags = "--opset", "23", "--attention-fuse", "--runtime", runtime
    assert_equivalent(model, rewrite(model, *flags))


@pytest.mark.parametrize("runtime", ["portable", "onnxruntime"])
@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_a_second_run_changes_nothing(path, runtime):
    once = rewrite(parse(path.read_text()), "-O", "--runtime", runtime)
    assert rewrite(once, "-O", "--runtime", runtime) == once
