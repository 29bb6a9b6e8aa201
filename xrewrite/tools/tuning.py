"""`--measure`: let this machine decide the rewrites that the cost model finds close."""

import argparse
import statistics
from collections.abc import Mapping
from contextlib import ExitStack

from xdsl.dialects.builtin import ModuleOp

from xrewrite.checking.inputs import fitting_feed, read_inputs
from xrewrite.checking.session import RunError, Session
from xrewrite.checking.timing import interleaved
from xrewrite.costmodel.graph import GraphCost
from xrewrite.errors import CheckError
from xrewrite.pipeline import Pipeline
from xrewrite.rewrites.engine.journal import Journal, JournalContext
from xrewrite.rewrites.engine.target import SessionOptions
from xrewrite.targets import find_target, machines_for
from xrewrite.tools.console import tell

_ROUNDS = 9
_LEAST_GAIN = 1.01


def measured_verdicts(
    context: JournalContext,
    module: ModuleOp,
    pipeline: Pipeline,
    args: argparse.Namespace,
) -> dict[str, bool]:
    """Rule by rule, time the whole model with its close choices made the other way."""

    def rewritten(verdicts: Mapping[str, bool]) -> tuple[ModuleOp, Journal]:
        (own := context.fresh()).verdicts = verdicts
        pipeline.run(own, copy := module.clone())
        pipeline.lower(own, copy)
        return copy, own.journal

    options, given = pipeline.final_options, pipeline.sizes
    target, timed = find_target(options), SessionOptions(optimize=True, threads=options.threads)
    verdicts: dict[str, bool] = {}
    best, journal = rewritten(verdicts)
    close = (event for event in journal if event.comparison and event.comparison.is_close)
    alternatives = dict.fromkeys((event.rule, not event.applied) for event in close)
    feed = read_inputs(args.inputs) if args.inputs else None
    for rule, verdict in alternatives:
        other, _ = rewritten(verdicts | {rule: verdict})
        try:
            with ExitStack() as stack:
                sessions = [stack.enter_context(Session(m, target, timed)) for m in (best, other)]
                if feed is None:
                    assumed = GraphCost(module, machines_for(options)[0]).estimate("", given).sizes
                    feed = fitting_feed(best, [assumed, given], sessions[0])
                runs = [session.repeater(feed) for session in sessions]
                gains = [old / new for old, new in zip(*interleaved(runs, _ROUNDS))]
        except RunError as error:
            raise CheckError(f"--measure can't run it; give --dim or --inputs. {error}") from None
        least, median, _ = statistics.quantiles(gains, n=4)
        if is_faster := least > 1 and median > _LEAST_GAIN:
            verdicts[rule], best = verdict, other
        if not args.quiet:
            change = f"{'more' if verdict else 'less'} of {rule}"
            tell(f"measure: {change} is {median:.3f}x as fast{': kept' if is_faster else ''}")
    return verdicts
