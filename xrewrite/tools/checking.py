"""`--check`: compare a rewritten model with its original, and find the pass at fault."""

import argparse

from xdsl.dialects.builtin import ModuleOp

from xrewrite.checking.agreement import Difference
from xrewrite.checking.baseline import Baseline
from xrewrite.checking.inputs import read_inputs
from xrewrite.checking.session import RunError
from xrewrite.errors import CheckError
from xrewrite.pipeline import Pipeline
from xrewrite.rewrites.engine.journal import JournalContext
from xrewrite.rewrites.engine.target import Target, version_text
from xrewrite.targets import find_target
from xrewrite.tools.console import tell


def check(
    context: JournalContext,
    original: ModuleOp,
    rewritten: ModuleOp,
    pipeline: Pipeline,
    args: argparse.Namespace,
) -> None:
    """`original` is used up."""

    def legal(module: ModuleOp) -> ModuleOp:
        pipeline.lower(context.fresh(), copy := module.clone())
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
    target = find_target(pipeline.final_options)
    try:
        warn_of_another_version(target)
        baseline = Baseline(legal(original), target, feed, pipeline.sizes)
    except CheckError as error:
        raise CheckError(f"{args.input}: {error}") from None
    if (found := fault(rewritten, report=True)) is None:
        return
    replay, passes = context.fresh(), pipeline.steps
    culprit = passes[-1].name if passes else "writing"
    for step in passes[:-1]:
        pipeline.run_step(replay, step, original)
        if earlier := fault(original):
            culprit, found = step.name, earlier
            break
    raise CheckError(
        f"{args.input}: check failed, and nothing was written: after {culprit}, {found}"
    )


def warn_of_another_version(target: Target) -> None:
    name, version = target.installed()
    if target.version and not f"{version}.".startswith(f"{version_text(target.version)}."):
        tell(f"warning: running in {name} {version}, which is installed, and not in {target}")


def _describe(difference: Difference) -> str:
    verdict = f"{difference.output!r} {'agrees' if difference.agrees else 'DIFFERS'}"
    if difference.error == float("inf"):
        return f"{verdict} in shape, type, NaNs or infinities"
    return f"{verdict}: error {difference.error:.2g}, allowed {difference.allowed:.2g}"
