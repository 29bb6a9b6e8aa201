"""How many modules of onnx-mlir's own tests parse and round-trip.

usage: onnx_mlir_text.py FILE.mlir ...   (from test/mlir/onnx/ in a checkout of onnx-mlir)
"""

import io
import re
import sys
from pathlib import Path

from harness import header, row

from xrewrite.errors import ModelError
from xrewrite.formats import loading
from xrewrite.formats.loading import Format
from xrewrite.formats.saving import Writer
from xrewrite.registry import PASSES, make_context

REWRITES = [name for name in PASSES if name not in ("raise-opset", "convert-onnx-to-linalg")]


def reprint(text, path, *passes):
    context, stream = make_context(), io.BytesIO()
    model = loading.parse(context, text, path, Format.MLIR)
    for name in passes:
        PASSES[name]()().apply(context, model.module)
    Writer(Format.MLIR).write([model], stream, None)
    return stream.getvalue().decode()


header("File", "Modules", "Round-trip", "Valid after every pass")
folded = []
for path in map(Path, sys.argv[1:]):
    pieces = path.read_text().split("// -----")
    modules = [piece for piece in pieces if re.sub(r"//.*", "", piece).strip()]
    stable = valid = 0
    for text in modules:
        try:
            stable += (printed := reprint(text, path)) == reprint(printed, path)
            valid += bool(reprint(reprint(text, path, *REWRITES), path))
        except ModelError as error:
            print(f"{path.name}: {error}", file=sys.stderr)
        if name := re.search(r"func.func @(test_(div|mul)_in_attention)", text):
            left = re.search(r'"onnx.(Div|Mul)"', reprint(text, path, "scale-fold"))
            folded.append(f"{name[1]} {'does not fold' if left else 'folds'}")
    row(path.name, len(modules), stable, valid)
print("", *folded, sep="\n")
