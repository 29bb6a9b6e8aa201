"""How fast each tool's output runs: onnxruntime on one CPU thread, with its own optimizations on,
interleaved with the original. The peers' outputs come from tool_cost.py."""

import statistics
import time

import numpy as np
import onnxruntime
from harness import PEERS, corpus_arguments, header, mean_row, output_of, rewrite, row, workloads

from xrewrite.checking.agreement import error

LEAST_SECONDS = 0.02
"""Short runs are repeated until one sample takes this long."""


def load(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(path, options)
    except Exception:
        return None


def sample(session, feed, count):
    start = time.perf_counter()
    for _ in range(count):
        session.run(None, feed)
    return (time.perf_counter() - start) / count


args = corpus_arguments(__doc__, ["--scale-fold", "--simplify"], repeats=15)
columns = (
    f"`{flags}` {what}" for flags in args.flags for what in ("over the original", "over the best")
)
header("Workload", "Original, ms", "Best peer over the original", *columns, "Largest error")
rows, random = [], np.random.default_rng(0)
for model in args.models:
    for flags in args.flags:
        assert rewrite(flags, model), f"{flags} failed on {model}"
    paths = {"original": model} | {tool: output_of(tool, model) for tool in (*PEERS, *args.flags)}
    sessions = {tool: session for tool, path in paths.items() if (session := load(path))}
    for workload in workloads(model):
        feed = dict(np.load(workload))
        outputs = {tool: session.run(None, feed) for tool, session in sessions.items()}
        worst = max(error(outputs["original"], outputs[flags]) for flags in args.flags)
        count = int(LEAST_SECONDS / sample(sessions["original"], feed, 1)) + 1
        times = {tool: [] for tool in sessions}
        for _ in range(args.repeats):
            for tool in random.permutation(list(sessions)):
                times[tool].append(sample(sessions[tool], feed, count))
        speeds = {
            tool: statistics.median(a / b for a, b in zip(times["original"], samples))
            for tool, samples in times.items()
        }
        peer = max((speeds[name] for name in PEERS if name in speeds), default=1.0)
        ours = [speeds[flags] / over for flags in args.flags for over in (1, max(peer, 1))]
        milliseconds = 1000 * statistics.median(times["original"])
        row(workload.stem, milliseconds, peer, *ours, worst)
        rows += [] if model.stem.startswith("clicks") else [[milliseconds, peer, *ours]]
if rows:
    mean_row("Geometric mean, click models aside", rows)
