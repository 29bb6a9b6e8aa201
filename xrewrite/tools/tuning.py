"""`--measure`: let this machine decide the rewrites that the cost model finds close."""

import argparse
import functools
import statistics
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xrewrite.costmodel.graph import GraphCost
from xrewrite.errors import CheckError
from xrewrite.pipeline import lower, run_passes
from xrewrite.rewrites.settings import Journal, SettingsContext
from xrewrite.runtime.inputs import fitting_feed, read_inputs
from xrewrite.runtime.session import Options, RunError, Session
from xrewrite.runtime.timing import interleaved
from xrewrite.tools.console import tell

_OPTIONS = Options(optimize=True, threads=1)
_ROUNDS = 9
_LEAST_GAIN = 1.01


def measured_verdicts(
    context: SettingsContext,
    module: ModuleOp,
    passes: Sequence[ModulePass],
    args: argparse.Namespace,
) -> dict[str, bool]:
    """Rule by rule, time the whole model with its close choices made the other way."""

    def rewritten(verdicts: Mapping[str, bool]) -> tuple[ModuleOp, Journal]:
        own = context.quiet(verdicts=verdicts)
        run_passes(own, passes, copy := module.clone())
        lower(own, copy)
        return copy, own.settings.journal

    verdicts: dict[str, bool] = {}
    best, journal = rewritten(verdicts)
    close = (event for event in journal if event.comparison and event.comparison.is_close)
    alternatives = dict.fromkeys((event.rule, not event.applied) for event in close)
    feed, settings = read_inputs(args.inputs) if args.inputs else None, context.settings
    for rule, verdict in alternatives:
        other, _ = rewritten(verdicts | {rule: verdict})
        try:
            with ExitStack() as stack:
                sessions = [stack.enter_context(Session(m, _OPTIONS)) for m in (best, other)]
                if feed is None:
                    assumed = GraphCost(module, settings.hardware).estimate("", settings.dims).sizes
                    feed = fitting_feed(best, [assumed, settings.dims], sessions[0])
                runs = [functools.partial(session.run, feed) for session in sessions]
                gains = [old / new for old, new in zip(*interleaved(runs, _ROUNDS))]
        except RunError as error:
            raise CheckError(f"--measure can't run it; give --dim or --inputs. {error}") from None
        least, median, _ = statistics.quantiles(gains, n=4)
        if is_faster := least > 1 and median > _LEAST_GAIN:
            verdicts[rule], best = verdict, other
        if not args.quiet:
            change = f"{'more' if verdict else 'less'} of {rule}"
            tell(f"measure: {change} is {median:.3f}x as fast{': kept' * is_faster}")
    return verdicts
