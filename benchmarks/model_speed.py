"""How fast each tool's output runs, with the runtime's optimizations on, interleaved with the
original. The peers' outputs come from tool_cost.py, and are left out where there are none."""

import statistics
import sys

from harness import PEERS, corpus_arguments, header, mean_row, output_of, rewrite, row, speeds


def more_arguments(add):
    add("--runtime", choices=["onnxruntime", "openvino"], default="onnxruntime")
    add("--threads", type=int, default=1)
    add("--python", default=sys.executable, help="of an environment with another release")
    add("--no-peers", action="store_true")


args = corpus_arguments(__doc__, ["--scale-fold", "--simplify"], repeats=15, more=more_arguments)
columns = (
    f"`{flags}` {what}" for flags in args.flags for what in ("over the original", "over the best")
)
header("Workload", "Original, ms", "Best peer over the original", *columns, "Largest error")
by_model = {}
for model in args.models:
    for flags in args.flags:
        assert rewrite(flags, model), f"{flags} failed on {model}"
    peers = [] if args.no_peers else [name for name in PEERS if output_of(name, model).exists()]
    paths = {tool: output_of(tool, model) for tool in (*peers, *args.flags)}
    for timed in speeds(model, paths, args.repeats, args.runtime, args.threads, args.python):
        peer = max((timed.speeds[name] for name in peers if name in timed.speeds), default=1.0)
        ours = [timed.speeds[flags] / over for flags in args.flags for over in (1, max(peer, 1))]
        cells = [timed.milliseconds, peer, *ours]
        row(timed.workload, *cells, max(timed.errors[flags] for flags in args.flags))
        by_model.setdefault(model.stem, []).append(cells)
if rows := [cells for name, each in by_model.items() if "clicks" not in name for cells in each]:
    mean_row("Geometric mean, click models aside", rows)
means = [list(map(statistics.geometric_mean, zip(*each))) for each in by_model.values()]
mean_row("Geometric mean over all models", means)
row("Worst model", *map(min, zip(*means)))
