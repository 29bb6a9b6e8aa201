"""Small graphs on which a careless rewrite goes wrong. Each file's comment names its trap."""

import pytest
from support import HAZARDS, assert_equivalent, parse, rewrite

PIPELINES = [
    "--scale-fold",
    "--simplify",
    "--concat-fuse",
    "--concat-fuse=policy=strict --hardware h100-sxm",
    "--slice-hoist",
    "-p canonicalize,cse,dce",
]


@pytest.mark.parametrize("flags", PIPELINES)
@pytest.mark.parametrize("path", HAZARDS, ids=lambda path: path.stem)
def test_hazard(path, flags):
    model = parse(path.read_text())
    assert_equivalent(model, rewrite(model, *flags.split()))
