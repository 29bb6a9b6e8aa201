"""`--check`: compare a rewritten model with its original, and find the pass at fault."""

import argparse
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xrewrite.errors import CheckError
from xrewrite.pipeline import lower, run_passes
from xrewrite.rewrites.settings import SettingsContext
from xrewrite.runtime.agreement import Difference
from xrewrite.runtime.check import Baseline
from xrewrite.runtime.inputs import read_inputs
from xrewrite.runtime.session import RunError
from xrewrite.tools.console import tell


def check(
    context: SettingsContext,
    original: ModuleOp,
    rewritten: ModuleOp,
    passes: Sequence[ModulePass],
    args: argparse.Namespace,
) -> None:
    """`original` is used up."""

    def legal(module: ModuleOp) -> ModuleOp:
        lower(context.quiet(), copy := module.clone())
        return copy

    def fault(module: ModuleOp, *, report: bool = False) -> str | None:
        try:
            differences = baseline.compare(legal(module))
        except RunError as error:
            return f"the model does not run: {error}"
        for difference in differences if report else ():
            tell(f"check: {_describe(difference)}")
        return next((f"the output {d.output!r} differs" for d in differences if not d.agrees), None)

    feed = read_inputs(args.inputs) if args.inputs else None
    try:
        baseline = Baseline(legal(original), feed, context.settings.dims)
    except CheckError as error:
        raise CheckError(f"{args.input}: {error}") from None
    if (found := fault(rewritten, report=True)) is None:
        return
    replay = context.quiet()
    culprit = passes[-1].name if passes else "writing"
    for step in passes[:-1]:
        run_passes(replay, [step], original)
        if earlier := fault(original):
            culprit, found = step.name, earlier
            break
    raise CheckError(
        f"{args.input}: check failed, and nothing was written: after {culprit}, {found}"
    )


def _describe(difference: Difference) -> str:
    verdict = f"{difference.output!r} {'agrees' if difference.agrees else 'DIFFERS'}"
    if difference.error == float("inf"):
        return f"{verdict} in shape, type, NaNs or infinities"
    return f"{verdict}: error {difference.error:.2g}, allowed {difference.allowed:.2g}"
