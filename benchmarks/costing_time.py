"""The time that xrewrite-cost takes on each model beside onnx-tool's, as whole processes."""

import json
import statistics
import subprocess
import sys

from harness import BIN, corpus_arguments, header, mean_row, measure, row, workloads

ONNX_TOOL = """import sys, numpy, onnx_tool
onnx_tool.model_profile(sys.argv[1], dict(numpy.load(sys.argv[2])))"""

args = corpus_arguments(__doc__, repeats=3)
header("Model", "xrewrite-cost, s", "onnx-tool, s", "x as fast", "Unknown ops")
rows = []
for model in args.models:
    ours = [BIN / "xrewrite-cost", model]
    theirs = [sys.executable, "-c", ONNX_TOOL, model, workloads(model)[0]]
    runs = zip(*([measure(ours), measure(theirs)] for _ in range(args.repeats)))
    own, other = (statistics.median(c[0] for c in costs) if all(costs) else None for costs in runs)
    unknown = len(json.loads(subprocess.check_output([*ours, "--json"]))["unknown"])
    row(model.stem, own, other or "fails", other / own if other else "", unknown)
    rows += [[own, other, other / own]] if other else []
mean_row("Geometric mean, where onnx-tool runs", rows)
