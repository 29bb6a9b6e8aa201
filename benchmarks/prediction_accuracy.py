"""Predicted time of whole models beside their measured time, after calibrating this machine."""

import json
import statistics
import subprocess

from harness import BIN, corpus_arguments, header, row, workloads

args = corpus_arguments(__doc__)
profile = args.folder / "cpu.toml"
subprocess.run([BIN / "xrewrite-cost", "--calibrate", "-o", profile], check=True)
header("Workload", "Predicted, ms", "Measured, ms", "Error")
errors = []
for model in args.models:
    for workload in workloads(model):
        flags = ["--hardware", profile, "--inputs", workload, "--measure", "--json"]
        total = json.loads(subprocess.check_output([BIN / "xrewrite-cost", model, *flags]))["total"]
        predicted, measured = total["seconds"], total["measured_seconds"]
        errors.append(predicted / measured - 1)
        row(workload.stem, 1000 * predicted, 1000 * measured, f"{errors[-1]:+.0%}")
row("Mean", "", "", f"{statistics.mean(map(abs, errors)):.1%}")
