"""Each case in the lit tests of the rewrites also computes the same before and after."""

import re

import onnx
import pytest
from support import TESTS, assert_equivalent, assert_same_values, parse, rewrite

from xrewrite.registry import all_rules

FOLDER = TESTS / "filecheck" / "rewrites"


def applies(flag, piece):
    """A size may be meant for another piece of the file."""
    if size := re.match(r"--dim=(\w+)=", flag):
        return re.search(rf"[\[,]{size[1]}[,\]]", piece)
    return flag not in ("%s", "--split-input-file")


def cases(suffix, separator):
    for path in sorted(FOLDER.rglob(f"*.{suffix}")):
        text = path.read_text()
        line = re.search(r"RUN: (?:%opt|xrewrite-opt)([^|>\n]*?)(?: 2>| \|)", text)[1]
        words = line.replace("--dim ", "--dim=").split()
        for piece in text.split(separator):
            name = re.search(r"CHECK-LABEL: @?(\w+)", piece)[1]
            flags = [word for word in words if applies(word, piece)]
            yield pytest.param(piece, flags, id=f"{path.stem}-{name}")


@pytest.mark.parametrize(("text", "flags"), list(cases("onnxtxt", "# -----")))
def test_onnx_text(text, flags):
    model = parse(text)
    assert_equivalent(model, rewrite(model, *flags), spare_bytes=2048)


@pytest.mark.parametrize(("text", "flags"), list(cases("mlir", "// -----")))
def test_mlir(text, flags, command, tmp_path):
    (source := tmp_path / "case.mlir").write_text(text)
    assert command(source, "-o", tmp_path / "before.onnx")[0] == 0
    assert command(source, *flags, "-o", tmp_path / "after.onnx")[0] == 0
    before, after = (onnx.load(tmp_path / name) for name in ("before.onnx", "after.onnx"))
    onnx.checker.check_model(after, full_check=True)
    assert_same_values(before, after)


def test_every_rule_has_a_case_that_fires():
    tests = "".join(path.read_text() for path in FOLDER.rglob("*.*"))
    assert [rule.name for _, rule in all_rules() if f": {rule.name}: rewrote" not in tests] == []
