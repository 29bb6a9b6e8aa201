"""`xrewrite-opt`."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from xdsl.dialects.builtin import ModuleOp

from xrewrite.atomic import statuses
from xrewrite.dialects.onnx import graphs
from xrewrite.errors import ModelError, UsageError, at, located
from xrewrite.formats import loading
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.saving import Writer
from xrewrite.paths import file_path
from xrewrite.pipeline import (
    all_rules,
    build_passes,
    check_settings,
    lower,
    make_context,
    run_passes,
)
from xrewrite.rewrites.settings import Settings
from xrewrite.tools import console
from xrewrite.tools.clashes import STANDARD_INPUT, STANDARD_OUTPUT, refuse_clashes, side_inputs
from xrewrite.tools.console import format_bytes, plural, tell
from xrewrite.tools.opt_arguments import PROGRAM, parse_arguments

if TYPE_CHECKING:
    from xrewrite.tools.report import Report


class _Command:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.source = Path("<stdin>" if args.input == "-" else args.input)
        self.output = None if args.output_file == "-" else file_path(args.output_file)
        self.input_format = Format(args.frontend) if args.frontend else Format.of(self.source)
        output_format = Format(args.target) if args.target else Format.of(self.output or Path())
        printing = {
            "print_generic_format": args.print_op_generic,
            "print_debuginfo": args.print_debuginfo,
        }
        self.writer = Writer(
            output_format, args.external_data, printing, console.emit_with_progress
        )
        raising = [] if args.opset is None else [f"raise-opset{{to={args.opset}}}"]
        self.passes = build_passes([*raising, *args.pipelines])
        self.settings = Settings(
            skip=frozenset(args.skip),
            keep=frozenset(args.keep),
            dims=dict(args.dim),
            explains=args.explain or bool(args.report),
            hardware_name=args.hardware or "cpu",
            runtime=args.runtime,
            fused_kernels=output_format is Format.MLIR,
        )
        self.missing_nodes = self.settings.keep
        self.dimension_names = set[str]()
        self.report: Report | None = None
        self.context = make_context(self.settings, args.allow_unregistered_dialect)
        self.nodes_before = self.nodes_after = self.bytes_before = 0
        self._check_usage()

    def _check_usage(self) -> None:
        args, format = self.args, self.writer.format
        if args.split_input_file and Format.ONNX in (self.input_format, format):
            raise UsageError("--split-input-file needs text in and out")
        if self.output is None and args.external_data:
            raise UsageError("--external-data needs an output file (-o)")
        if self.output is None and format is Format.ONNX and sys.stdout.isatty():
            raise UsageError("a binary model can't go to a terminal; give -o")
        if args.report and args.split_input_file:
            raise UsageError("--report takes one model, so not --split-input-file")
        check_settings(self.settings)
        refuse_clashes(
            models=[STANDARD_INPUT if args.input == "-" else self.source],
            others=side_inputs(args),
            model_output=self.output or STANDARD_OUTPUT,
            report=args.report,
        )

    def run(self) -> None:
        with located(self.source):
            pieces = list(self._read())
        if self.missing_nodes:
            raise UsageError(f"--keep: {self.source} has no node {min(self.missing_nodes)!r}")
        self._check_dims()
        if self.output is None:
            with console.standard_output() as stream:
                self.writer.write(pieces, stream, None)
            size = 0
        else:
            size = self.writer.save(pieces, self.output, side_inputs(self.args))
        if self.report:
            self.report.save(self.args.report)
        self._summarize(size)

    def _read(self) -> Iterator[Model | str]:
        """Each model once it is rewritten, or under --verify-diagnostics its error."""
        args = self.args
        with (
            nullcontext(sys.stdin.buffer)
            if args.input == "-"
            else open(self.source, "rb") as stream
        ):
            if self.input_format is Format.ONNX:
                model = loading.read(self.context, stream, self.source, self.input_format)
                loading.check_not_replaced(stream, model)
                yield self._rewrite(model)
            else:
                yield from self._read_text(stream)

    def _read_text(self, stream: BinaryIO) -> Iterator[Model | str]:
        args, text, line = self.args, loading.read_text(stream), 1
        for piece in text.split(self.input_format.separator) if args.split_input_file else [text]:
            try:
                model = loading.parse(self.context, piece, self.source, self.input_format, line)
                loading.check_not_replaced(stream, model)
                yield self._rewrite(model)
            except ModelError as error:
                if not args.verify_diagnostics or self.writer.format is Format.ONNX:
                    raise
                yield at(self.source, error)
            line += piece.count("\n")

    def _check_dims(self) -> None:
        if self.settings.dims:
            from xrewrite.costmodel.sizes import check_names

            check_names(self.settings.dims, self.dimension_names)

    def _rewrite(self, model: Model) -> Model:
        args, module = self.args, model.module
        self.nodes_before += _count_nodes(module)
        self.bytes_before = sum(s.st_size for s in statuses([self.source, *model.data_files]))
        self.missing_nodes &= self.settings.missing_from(module)
        if args.dim:
            from xrewrite.costmodel.sizes import dimension_names

            self.dimension_names |= dimension_names(module, self.settings.dims)
            if not args.split_input_file:  # or else a later piece may have the name
                self._check_dims()
        if args.fix_dim:
            from xrewrite.rewrites.shapes import fix_dims

            fix_dims(module, dict(args.fix_dim))
        original = module.clone() if args.check or args.inputs else None
        if args.measure:
            from xrewrite.tools.tuning import measured_verdicts

            verdicts = measured_verdicts(self.context, module, self.passes, args)
            self.context.settings = dataclasses.replace(self.settings, verdicts=verdicts)
        if args.report:
            from xrewrite.tools.report import Report

            self.report = Report(self.source, module, self.context.settings)
        run_passes(self.context, self.passes, module)
        if self.writer.format is not Format.MLIR:
            lower(self.context, module, is_from_onnx=self.input_format is not Format.MLIR)
        self.nodes_after += _count_nodes(module)
        if original is not None:
            from xrewrite.tools.checking import check

            check(self.context, original, module, self.passes, args)
        return model

    def _summarize(self, size: int) -> None:
        journal = self.context.settings.journal
        if self.args.explain:
            for event in journal:
                verdict = "rewrote" if event.applied else "left"
                tell(
                    f"{event.rule}: {verdict} {event.node}{': ' * bool(event.detail)}{event.detail}"
                )
        if self.passes and not self.args.quiet:
            parts = [
                plural(journal.counts().total(), "rewrite"),
                f"{self.nodes_before:,} -> {plural(self.nodes_after, 'node')}",
            ]
            if size and self.bytes_before:
                parts.append(f"{format_bytes(self.bytes_before)} -> {format_bytes(size)}")
            tell(f"{self.source}: {', '.join(parts)}")


def _count_nodes(module: ModuleOp) -> int:
    return sum(map(graphs.is_node, module.walk()))


def _command(words: Sequence[str]) -> None:
    args = parse_arguments(words)
    if args.version:
        from importlib.metadata import version

        console.show(f"{PROGRAM} {version('xrewrite')}\n")
    elif args.list_rules:
        for pass_name, rule in all_rules():
            console.show(f"{pass_name:<19} {rule.name:<26} {rule.equation}\n")
    else:
        _Command(args).run()


def main(words: Sequence[str] | None = None) -> int:
    return console.exit_status(PROGRAM, lambda: _command(sys.argv[1:] if words is None else words))
