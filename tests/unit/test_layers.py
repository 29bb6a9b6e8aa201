"""Each folder imports only what docs/architecture.md allows it."""

import ast

from support import TESTS

PACKAGE = TESTS.parent / "xrewrite"
ANYWHERE = {"atomic", "collector", "entry_points", "errors", "paths"}
BELOW_TARGETS = {"dialects", "analysis", "costmodel", "rewrites"}
MAY_IMPORT = {
    "dialects": set(),
    "analysis": {"dialects"},
    "formats": {"dialects", "analysis"},
    "costmodel": {"dialects", "analysis"},
    "rewrites": BELOW_TARGETS,
    "targets": BELOW_TARGETS,
    "checking": {*BELOW_TARGETS, "formats"},
}
# A pass has its runtime by name.
EXCEPTIONS = {
    ("rewrites/engine/state.py", f"xrewrite.targets.{name}")
    for name in ("find_target", "machines_for")
}
RUNTIMES = ("onnxruntime", "openvino", "portable")


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.relative_to(PACKAGE).as_posix(), prefix + alias.name


def test_directions():
    wrong = {
        (file, name)
        for file, name in imports()
        if (folder := file.split("/")[0]) in MAY_IMPORT and name.startswith("xrewrite.")
        if name.split(".")[1] not in {folder, *MAY_IMPORT[folder], *ANYWHERE}
    }
    assert wrong == EXCEPTIONS


def test_only_its_target_imports_a_runtime():
    assert {file for file, name in imports() if name.startswith(RUNTIMES)} == {
        "targets/onnxruntime/running.py",
        "targets/openvino/running.py",
    }
    inside = tuple(f"xrewrite.targets.{name}" for name in RUNTIMES)
    assert all(file.startswith("targets/") for file, name in imports() if name.startswith(inside))


def test_no_other_code_has_the_name_of_a_runtime():
    """But for the default, and for what a profile of format 1 meant."""
    found = {
        (path.relative_to(PACKAGE).as_posix(), node.value)
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] != "targets"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in RUNTIMES
    }
    assert found == {
        ("rewrites/engine/options.py", "portable"),
        ("costmodel/hardware.py", "onnxruntime"),
    }


def test_only_calibration_imports_scipy():
    assert {file for file, name in imports() if name.startswith("scipy")} == {
        "costmodel/calibration.py"
    }
