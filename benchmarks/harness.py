"""What the benchmarks share: the tools as commands, and a way to measure one."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

BIN = Path(sys.executable).parent

# Each peer with its defaults, from file to file.
PEERS = {
    "onnxslim": "import onnxslim; onnxslim.slim(source, target)",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(source))[0], target)",
    "onnxscript": (
        "import onnx_ir, onnxscript.optimizer as o; "
        "onnx_ir.save(o.optimize(onnx_ir.load(source)), target)"
    ),
    "onnxoptimizer": (
        "import onnx, onnxoptimizer as o; onnx.save(o.optimize(onnx.load(source)), target)"
    ),
}


def command(tool, source, target):
    """`tool` is a peer's name, or flags for xrewrite-opt."""
    if tool in PEERS:
        program = f"import sys; source, target = sys.argv[1:]; {PEERS[tool]}"
        return [sys.executable, "-c", program, source, target]
    return [BIN / "xrewrite-opt", "-q", *tool.split(), source, "-o", target]


def output_of(tool, source):
    folder = source.parent / "rewritten" / "".join(c for c in tool if c.isalnum())
    folder.mkdir(parents=True, exist_ok=True)
    return folder / source.name


def measure(words):
    """Seconds and peak megabytes of a whole process, or None if it fails."""
    start = time.perf_counter()
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return None if status else (time.perf_counter() - start, usage.ru_maxrss / 1024)


def rewrite(tool, source):
    target = output_of(tool, source)
    for stale in target.parent.glob(f"{target.name}*"):
        stale.unlink()
    cost = measure(command(tool, source, target))
    data = source.with_name(f"{source.name}.data")
    if cost and tool == "onnxscript" and data.exists():
        shutil.copy(data, target.parent)  # its output keeps referring to the input's data
    return cost


def corpus_arguments(description, flags=(), repeats=None, more=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="made by corpus.py")
    parser.add_argument("names", nargs="*", help="default: every model")
    if flags:
        parser.add_argument("--flags", action="append", help=f"default: each of {flags}")
    if repeats:
        parser.add_argument("--repeats", type=int, default=repeats)
    if more:
        more(parser.add_argument)
    args = parser.parse_args()
    args.flags = getattr(args, "flags", None) or list(flags)
    args.models = [args.folder / f"{name}.onnx" for name in args.names]
    args.models = args.models or sorted(args.folder.glob("*.onnx"))
    return args


def workloads(model):
    return sorted(model.parent.glob(f"{model.stem}.*.npz"))


class Timed(NamedTuple):
    workload: str
    milliseconds: float
    speeds: dict
    errors: dict


def speeds(
    original, paths, repeats, runtime="onnxruntime", threads=1, python=sys.executable, only=()
):
    """For each workload that the original runs: how the models that run it too compare with it."""
    # A child starts with the memory of this process, so `measure` needs it small.
    import numpy as np

    from xrewrite.checking.agreement import error

    feeds = only or workloads(original)
    with tempfile.TemporaryDirectory() as folder:
        job = {
            "models": {name: str(path) for name, path in ({"original": original} | paths).items()},
            "workloads": list(map(str, feeds)),
            "outputs": folder,
            "repeats": repeats,
            "runtime": runtime,
            "threads": threads,
        }
        worker = [python, Path(__file__).with_name("time_in_runtime.py")]
        subprocess.run(worker, input=json.dumps(job), text=True, check=True)
        for number, times in enumerate(json.loads(Path(folder, "times.json").read_text())):
            if base := times.get("original"):
                outputs = {n: list(np.load(f"{folder}/{number} {n}.npz").values()) for n in times}
                yield Timed(
                    feeds[number].stem,
                    1000 * statistics.median(base),
                    {n: statistics.median(a / b for a, b in zip(base, times[n])) for n in times},
                    {name: error(outputs["original"], outputs[name]) for name in times},
                )


def row(*cells):
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def mean_row(label, rows):
    row(label, *map(statistics.geometric_mean, zip(*rows)))
