"""Cross-validated error of the predictor on measured kernels, beside a plain roofline's."""

import argparse
import json
from pathlib import Path
from statistics import mean, median

from harness import header, row

from xrewrite.costmodel.calibration import dealt, fit, held_out_seconds
from xrewrite.costmodel.hardware import load_hardware, save_hardware
from xrewrite.costmodel.timings import read_timings

DATA = Path(__file__).with_name("data")


def plain_roofline(work, hardware):
    compute = work.flops / hardware.peak(work.dtype, work.matrix_flops > 0)
    return max(compute, work.bytes / hardware.bandwidth)


def percent(share):
    return f"{share:.1%}"


def report_errors(ops, measured, predicted, plain):
    header("op", "kernels", "mean error", "median error", "plain roofline, mean error")
    groups = {op: [i for i, its in enumerate(ops) if its == op] for op in sorted(set(ops))}
    groups["all but the choices"] = [i for i, op in enumerate(ops) if "choice:" not in op]
    groups["all"] = range(len(ops))
    for label, places in groups.items():
        ours, theirs = ([abs(t[i] / measured[i] - 1) for i in places] for t in (predicted, plain))
        row(label, len(places), *map(percent, (mean(ours), median(ours), mean(theirs))))


def report_choices(concats, measured, predicted):
    policies = {
        "the predictor": lambda i: i + (predicted[i + 1] < predicted[i]),
        "always concat": lambda i: i,
        "always gather": lambda i: i + 1,
    }
    header("picked by", "mean extra cost", "worst", f"right, of {len(concats)}")
    for label, pick in policies.items():
        extra = [measured[pick(i)] / min(measured[i : i + 2]) - 1 for i in concats]
        row(label, percent(mean(extra)), percent(max(extra)), extra.count(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timings", type=Path, default=DATA / "h100-sxm.jsonl")
    parser.add_argument(
        "--start", default=str(DATA / "h100-sxm.toml"), help="a profile not fitted to the timings"
    )
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--save", help="instead, fit all timings and write the profile here")
    args = parser.parse_args()
    samples, start = read_timings(args.timings), load_hardware(args.start)
    if args.save:
        save_hardware(fit(samples, start), args.save)
        return

    lines = args.timings.read_bytes().splitlines()
    ops = [json.loads(line)["op"] for line in lines if line.strip()]
    concats = [i for i, op in enumerate(ops) if op == "choice:concat-of-slices"]
    folds = dealt(len(samples), args.folds)
    for i in concats:
        folds[i + 1] = folds[i]  # both forms of a choice must be unseen
    measured = [seconds for _, seconds in samples]
    predicted = held_out_seconds(samples, start, folds)
    report_errors(ops, measured, predicted, [plain_roofline(work, start) for work, _ in samples])
    if concats:
        report_choices(concats, measured, predicted)


if __name__ == "__main__":
    main()
