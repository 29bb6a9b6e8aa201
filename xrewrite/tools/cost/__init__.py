"""`xrewrite-cost`. A trace needs neither xDSL nor numpy, so what does is imported late."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from xrewrite.atomic import replacing
from xrewrite.costmodel.estimate import Cost, Estimate, Unknown
from xrewrite.costmodel.hardware import Hardware, load_hardware
from xrewrite.costmodel.machine import Machine
from xrewrite.errors import UsageError, located
from xrewrite.paths import file_path
from xrewrite.tools import console, machine_flags
from xrewrite.tools.clashes import refuse_clashes, side_inputs
from xrewrite.tools.console import ArgumentParser, tell
from xrewrite.tools.cost import reports

PROGRAM = "xrewrite-cost"


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s INPUT [OTHER] [options]\n       %(prog)s --calibrate [FILE.jsonl]",
        description="Count FLOPs and bytes, and predict time, for a model or a profiler trace.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="INPUT",
        help="a model, two to compare, or a PyTorch trace (.json, .json.gz)")  # fmt: skip
    add("-o", "--output-file", type=file_path, metavar="FILE", help="default: standard output")
    machine_flags.add_to(add)
    add("--top", type=console.count, default=10, metavar="N", help="nodes to list; default: 10")

    formats = parser.add_mutually_exclusive_group()
    for name, summary in (("json", "JSON"), ("csv", "a row for each node"), ("html", "one page")):
        formats.add_argument(
            f"--{name}", action="store_const", dest="format", const=name, help=summary
        )

    add = parser.add_argument_group("timing in the runtime").add_argument
    add("--measure", action="store_true", help="also time each model, interleaved")
    add("--inputs", type=Path, metavar="FILE.npz", help="inputs to run on, and to take sizes from")
    add("--provider", default="CPU", help="the provider or device; default: CPU")
    add("--calibrate", nargs="?", const="", metavar="FILE.jsonl",
        help="write a profile of this machine, or fit one to the timings in a file")  # fmt: skip
    return parser


def _is_trace(path: Path) -> bool:
    return path.name.lower().endswith((".json", ".json.gz"))


def _trace_estimate(path: Path, hardware: Hardware) -> Estimate:
    from xrewrite.costmodel.traces import read_trace

    trace = read_trace(path)
    for warning in trace.warnings:
        tell(f"{PROGRAM}: warning: {warning}")
    return Estimate(
        str(path),
        hardware,
        [
            Cost.of(
                call.name, call.op, call.work, Machine(hardware, threads=hardware.threads)
            )._replace(measured_seconds=call.measured_seconds)
            for call in trace.calls
        ],
        [Unknown(name, name, reason) for name, reason in trace.unknown],
        figures={"gpu_seconds": trace.gpu_seconds, "unlinked_gpu_seconds": trace.unlinked_seconds},
    )


def _estimates(args: argparse.Namespace) -> list[Estimate]:
    if not any(map(_is_trace, args.files)):
        from xrewrite.tools.cost.models import model_estimates

        return model_estimates(args)
    if not all(map(_is_trace, args.files)) or args.measure or args.dim or args.inputs:
        raise UsageError("a trace goes only with another trace, and has its own sizes and times")
    if args.runtime or args.threads:
        raise UsageError("a trace has its own runtime and threads")
    hardware = load_hardware(args.hardware or "cpu")
    return [_trace_estimate(path, hardware) for path in args.files]


def _command(words: Sequence[str]) -> None:
    args = _parser().parse_intermixed_args(words)
    if args.calibrate is not None:
        from xrewrite.tools.cost.calibrate import calibrate

        return calibrate(args)
    if args.format and args.files and args.files[-1].suffix.lower() in (".html", ".csv"):
        args.output_file = file_path(args.files.pop())  # as in `--html report.html`
    if len(args.files) not in (1, 2):
        raise UsageError("give one model or trace, or two to compare (see --help)")
    output: Path | None = args.output_file
    refuse_clashes(
        models=[path for path in args.files if not _is_trace(path)],
        others=[*filter(_is_trace, args.files), *side_inputs(args)],
        report=output,
    )
    format = args.format or (output.suffix.lower()[1:] if output else "")
    text = reports.render(_estimates(args), format, args.top)
    if output is None:
        console.show(text)
    else:
        with located(output), replacing(output) as stream:
            stream.write(console.encoded(text, stream))
    return None


def main(words: Sequence[str] | None = None) -> int:
    return console.exit_status(PROGRAM, lambda: _command(sys.argv[1:] if words is None else words))
