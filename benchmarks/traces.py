"""Time and memory of `xrewrite-cost` on PyTorch profiler traces, beside TraceLens."""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
from pathlib import Path

from harness import BIN, header, measure, row

# The same job as ours: FLOPs, bytes and GPU time of each attention and matrix call.
TRACELENS_CALLS = """
import sys
from TraceLens import TreePerfAnalyzer
analyzer = TreePerfAnalyzer.from_file(sys.argv[1])
names = "aten::mm", "aten::addmm", "aten::bmm", "aten::_scaled_dot_product_flash_attention"
for name in names:
    if events := [event for event in analyzer.tree.events if event.get("name") == name]:
        print(analyzer.build_df_perf_metrics(events).to_json(default_handler=str))
"""
TRACELENS_REPORT = "TraceLens.Reporting.generate_perf_report_pytorch"

GIGABYTE = 10**9
IDS = "correlation", "External id"


def ours(trace):
    return [BIN / "xrewrite-cost", trace, "--json"]


def commands(trace, python, scratch):
    tools = {"xrewrite": ours(trace)}
    if python:
        report = "--profile_json_path", trace, "--output_csvs_dir", scratch
        tools["TraceLens, same calls"] = [python, "-c", TRACELENS_CALLS, trace]
        tools["TraceLens, default report"] = [python, "-m", TRACELENS_REPORT, *report]
    return tools


def cost(words):
    return measure(words) or sys.exit(f"failed: {' '.join(map(str, words))}")


def compare(trace, tools, repeats):
    rounds = [[cost(words) for words in tools.values()] for _ in range(repeats + 1)]
    runs = list(zip(*rounds[1:]))  # the first round warms the caches
    medians = [statistics.median(seconds for seconds, _ in tool_runs) for tool_runs in runs]
    for tool, tool_runs, median in zip(tools, runs, medians):
        seconds, megabytes = zip(*tool_runs)
        spread = f"{min(seconds):.3g} to {max(seconds):.3g}"
        row(trace.name, tool, median, spread, median / medians[0], round(max(megabytes)))


def write_long_trace(source, target, size):
    """Repeats the step in `source`, with later times and new ids, up to `size` bytes."""
    events = json.loads(gzip.decompress(source.read_bytes()))["traceEvents"]
    with target.open("w") as file:
        separator = '{"traceEvents":['
        while file.tell() < size:
            file.write(separator + json.dumps(events, separators=(",", ":"))[1:-1])
            separator = ","
            for event in events:
                event["ts"] = round(event["ts"] + 10**6, 3)
                for key in event.get("args", {}).keys() & IDS:
                    event["args"][key] += 10**6
        file.write("]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds traces named *.json.gz")
    parser.add_argument("--tracelens-python", help="an interpreter that has AMD-AGI/TraceLens")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--gigabytes", type=float, default=1, help="of the long trace; 0 skips it")
    args = parser.parse_args()
    traces = sorted(args.folder.glob("*.json.gz"), key=lambda path: path.stat().st_size)
    if not traces:
        parser.error(f"{args.folder} has no *.json.gz")

    with tempfile.TemporaryDirectory() as scratch:
        header("trace", "tool", "median s", "range", "times xrewrite's", "peak MiB")
        for trace in traces:
            compare(trace, commands(trace, args.tracelens_python, scratch), args.repeats)
        if args.gigabytes:
            long_trace = Path(scratch, "long.json")
            write_long_trace(traces[-1], long_trace, args.gigabytes * GIGABYTE)
            seconds, megabytes = cost(ours(long_trace))
            header("long trace, MiB", "s", "peak MiB")
            row(long_trace.stat().st_size >> 20, seconds, round(megabytes))


if __name__ == "__main__":
    main()
