"""`xrewrite-opt`."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from xrewrite.errors import ModelError, UsageError, at, located
from xrewrite.formats import loading
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.saving import Writer
from xrewrite.paths import file_path
from xrewrite.pipeline import Pipeline
from xrewrite.registry import all_rules, make_context
from xrewrite.rewrites.engine.guards import missing_nodes
from xrewrite.rewrites.engine.options import Options
from xrewrite.targets import find_target
from xrewrite.tools import console, machine_flags
from xrewrite.tools.clashes import STANDARD_INPUT, STANDARD_OUTPUT, refuse_clashes, side_inputs
from xrewrite.tools.console import tell
from xrewrite.tools.opt_arguments import PROGRAM, parse_arguments
from xrewrite.tools.summary import Summary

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
        options = Options(
            **machine_flags.given(args),
            skip=args.skip,
            keep=args.keep,
            fused_kernels=None if output_format is Format.MLIR else False,
        )
        self.pipeline = Pipeline(args.pipelines, options, opset=args.opset)
        self.missing_nodes = set(self.pipeline.keep)
        self.dimension_names = set[str]()
        self.report: Report | None = None
        self.context = make_context(args.allow_unregistered_dialect)
        self.context.journal.is_detailed = args.explain or bool(args.report)
        self.summary = Summary(self.source, find_target(self.pipeline.final_options))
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
            self.report.save(self.args.report, self.context)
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
        if self.pipeline.sizes:
            from xrewrite.costmodel.bindings import check_names

            check_names(self.pipeline.sizes, self.dimension_names)

    def _rewrite(self, model: Model) -> Model:
        args, module = self.args, model.module
        self.summary.before(model)
        self.missing_nodes = missing_nodes(self.missing_nodes, module)
        if self.pipeline.sizes:
            from xrewrite.costmodel.bindings import dimension_names

            self.dimension_names |= dimension_names(module, self.pipeline.sizes)
            if not args.split_input_file:  # or else a later piece may have the name
                self._check_dims()
        if args.fix_dim:
            from xrewrite.rewrites.shapes import fix_dims

            fix_dims(module, dict(args.fix_dim))
        original = module.clone() if args.check or args.inputs else None
        if args.measure:
            from xrewrite.tools.tuning import measured_verdicts

            self.context.verdicts = measured_verdicts(self.context, module, self.pipeline, args)
        if args.report:
            from xrewrite.tools.report import Report

            self.report = Report(self.source, module, self.pipeline)
        self.pipeline.run(self.context, module)
        if self.writer.format is not Format.MLIR:
            self.pipeline.lower(
                self.context, module, is_from_onnx=self.input_format is not Format.MLIR
            )
        self.summary.after(module, is_onnx=self.writer.format is not Format.MLIR)
        if original is not None:
            from xrewrite.tools.checking import check

            check(self.context, original, module, self.pipeline, args)
        return model

    def _summarize(self, size: int) -> None:
        journal = self.context.journal
        for event in journal if self.args.explain else ():
            line = f"{event.rule}: {'rewrote' if event.applied else 'left'} {event.node}"
            tell(f"{line}: {event.detail}" if event.detail else line)
        if self.pipeline.steps and not self.args.quiet:
            tell("\n".join(self.summary.lines(journal, size)))
        for warning in (*journal.warnings, *self.summary.warnings()):
            tell(f"{PROGRAM}: warning: {warning}")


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
