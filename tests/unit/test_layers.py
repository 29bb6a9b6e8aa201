"""Each folder imports only what docs/architecture.md allows it."""

import ast

from support import TESTS

PACKAGE = TESTS.parent / "xrewrite"
ANYWHERE = {"atomic", "collector", "errors", "extensions", "paths"}
MAY_IMPORT = {
    "dialects": set(),
    "analysis": {"dialects"},
    "formats": {"dialects", "analysis"},
    "costmodel": {"dialects", "analysis"},
    "rewrites": {"dialects", "analysis", "costmodel"},
    "runtime": {"dialects", "analysis", "costmodel", "formats"},
}
# xDSL asks an op for its canonicalization patterns.
EXCEPTIONS = {("dialects/onnx/base.py", "xrewrite.rewrites.simplify.CANONICALIZATION")}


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


def test_one_file_imports_onnxruntime():
    assert {file for file, name in imports() if name.startswith("onnxruntime")} == {
        "runtime/session.py"
    }
