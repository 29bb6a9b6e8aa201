"""Time and peak memory of each tool as a whole process, interleaved, beside the best peer's."""

import statistics
import sys

from harness import PEERS, corpus_arguments, header, mean_row, rewrite, row

args = corpus_arguments(__doc__, ["--scale-fold", "--simplify"], repeats=3)
columns = (f"`{flags}`: {what}" for flags in args.flags for what in ("x as fast", "x as lean"))
header("Model", "Fastest peer, s", "Leanest peer, MB", *columns)
rows = []
for model in args.models:
    runs = {tool: [] for tool in (*PEERS, *args.flags)}
    for _ in range(args.repeats):
        for tool, costs in runs.items():
            costs.append(rewrite(tool, model))
    medians = {
        tool: list(map(statistics.median, zip(*costs)))
        for tool, costs in runs.items()
        if all(costs)
    }
    if failed := runs.keys() - medians.keys():
        print(f"{model.stem}: failed: {', '.join(failed)}", file=sys.stderr)
    best = [min(column) for column in zip(*(medians[peer] for peer in PEERS if peer in medians))]
    ratios = (peer / ours for flags in args.flags for peer, ours in zip(best, medians[flags]))
    rows.append([*best, *ratios])
    row(model.stem, best[0], round(best[1]), *rows[-1][2:])
mean_row("Geometric mean", rows)
