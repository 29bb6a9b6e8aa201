"""Seconds for a whole process through each interface, and the start beside stock xdsl-opt's."""

import statistics
import sys
import tempfile
from pathlib import Path

from harness import BIN, command, corpus_arguments, header, measure, row

EXAMPLE = Path(__file__).parent.parent / "examples" / "attention.mlir"
API = "import sys, xrewrite; xrewrite.save(xrewrite.optimize(sys.argv[1]), sys.argv[2])"


def medians(commands, repeats):
    rounds = [[measure(words)[0] for words in commands] for _ in range(repeats)]
    return list(map(statistics.median, zip(*rounds)))


args = corpus_arguments(__doc__, repeats=3)
with tempfile.TemporaryDirectory() as name:
    empty, text, binary = (Path(name) / file for file in ("empty.mlir", "model.mlir", "out.onnx"))
    empty.write_text("builtin.module {}")
    starts = [BIN / "xdsl-opt", empty], [BIN / "xrewrite-opt", "--scale-fold", EXAMPLE]
    stock, ours = medians(starts, 5 * args.repeats)
    header("`xdsl-opt` on an empty module", "`--scale-fold` on a small `.mlir`", "Ratio")
    row(stock, ours, ours / stock)

    header(
        "Model", "`-O`", "`-O` from `.mlir`", "`-O` to `.mlir`", "API", "Plugin", "`xrewrite-cost`"
    )
    for model in (EXAMPLE, *args.models):
        measure(command("", model, text))
        commands = [
            command("-O", model, binary),
            command("-O", text, binary),
            command("-O", model, binary.with_suffix(".mlir")),
            [sys.executable, "-c", API, model, binary],
            [BIN / "xdsl-opt", model, "-p", "optimize", "-t", f'onnx{{path="{binary}"}}'],
            [BIN / "xrewrite-cost", model],
        ]
        row(model.stem, *medians(commands, args.repeats))
