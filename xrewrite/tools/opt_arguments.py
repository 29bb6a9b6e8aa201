"""The command line of `xrewrite-opt`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from xrewrite.paths import file_path
from xrewrite.registry import PASSES
from xrewrite.tools import machine_flags
from xrewrite.tools.console import ArgumentParser, count, named_size

PROGRAM = "xrewrite-opt"

_FORMATS = ("mlir", "onnx", "onnxtxt")


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s [PASS FLAGS] [INPUT] [-o OUTPUT]",
        description="Optimize an ONNX model, stored as .onnx, .onnxtxt or .mlir.",
        allow_abbrev=False,
    )
    parser.set_defaults(pipelines=[])
    add = parser.add_argument
    add("input", nargs="?", default="-", metavar="INPUT", help="default: standard input")
    add("-o", "--output-file", default="-", metavar="OUTPUT", help="default: standard output")
    add("--version", action="store_true", help="print the version and exit")

    add = parser.add_argument_group(
        "passes", "They run in the order given. Options are written --PASS='key=value key=value'."
    ).add_argument
    for name, entry in PASSES.items():
        flags = ["-O", "--optimize"] if name == "optimize" else [f"--{name}"]
        add(*flags, action="append_const", dest="pipelines", const=name, help=entry.summary)
    add("-p", "--passes", action="append", dest="pipelines", metavar="A,B{key=value}",
        help="a pipeline, which may have xDSL's own passes too")  # fmt: skip

    add = parser.add_argument_group("steering the passes").add_argument
    add("--skip", action="append", default=[], metavar="NAME", help="leave out a pass or a rule")
    add(
        "--keep", action="append", default=[], metavar="NODE", help="protect a node and its results"
    )
    machine_flags.add_to(add)
    add("--opset", type=count, metavar="N", help="the opset of the result, raised before any pass")
    add("--measure", action="store_true",
        help="time the close choices in the runtime, and keep the faster")  # fmt: skip
    add("--fix-dim", action="append", default=[], type=named_size, metavar="NAME=N",
        help="make a symbolic dimension static, before any pass")  # fmt: skip
    add("--list-rules", action="store_true", help="print every rule with its equation, and exit")

    add = parser.add_argument_group("reports and checks").add_argument
    add("--explain", action="store_true", help="list each rewrite made or declined, and why")
    add("--report", type=file_path, metavar="FILE.json", help="record the rewrites and their gains")
    add("-q", "--quiet", action="store_true", help="print no summary")
    add("--check", action="store_true", help="compare outputs in the runtime before writing")
    add("--inputs", type=Path, metavar="FILE.npz", help="inputs for --check, which it implies")

    add = parser.add_argument_group("files").add_argument
    add("--external-data", action=argparse.BooleanOptionalAction,
        help="put weights in a file beside the model; default: as in the input")  # fmt: skip
    add("-f", "--frontend", choices=_FORMATS, help="the input's format, whatever its name")
    add("-t", "--target", choices=_FORMATS, help="the output's format, whatever its name")

    add = parser.add_argument_group("as in xdsl-opt").add_argument
    for flag, summary in (
        ("--split-input-file", "treat the pieces between `// -----` (or `# -----`) lines apart"),
        ("--verify-diagnostics", "print errors in the input to the output, and exit with 0"),
        ("--allow-unregistered-dialect", "accept ops of unknown dialects"),
        ("--print-op-generic", "print every op in the generic form"),
        ("--print-debuginfo", "print locations"),
    ):
        add(flag, action="store_true", help=summary)
    return parser


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    """A pass flag takes options only after `=`, so that it never swallows the file name."""

    def as_pipeline(word: str) -> str:
        flag, has_options, options = word.partition("=")
        is_pass = has_options and flag.startswith("--") and flag[2:] in PASSES
        return f"--passes={flag[2:]}{{{options}}}" if is_pass else word

    return _parser().parse_args(list(map(as_pipeline, words)))
