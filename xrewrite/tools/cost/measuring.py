"""`--measure` and `--inputs`: what only a run can tell."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack

from xrewrite.analysis import dims
from xrewrite.checking.inputs import fitting_feed, read_inputs
from xrewrite.checking.session import Feed, RunError, Session
from xrewrite.checking.timing import interleaved, observed_sizes
from xrewrite.costmodel.bindings import Bindings
from xrewrite.costmodel.estimate import Estimate, Spread
from xrewrite.costmodel.graph import GraphCost
from xrewrite.errors import CheckError
from xrewrite.rewrites.engine.options import Options
from xrewrite.rewrites.engine.target import SessionOptions, Target
from xrewrite.targets import find_target
from xrewrite.tools.checking import warn_of_another_version


def measured_estimates(
    args: argparse.Namespace, costs: Sequence[GraphCost], options: Options
) -> list[Estimate]:
    """Each prediction is for the very sizes of the run."""
    warn_of_another_version(target := find_target(options))
    timed, given = SessionOptions(True, options.threads, args.provider), options.sizes
    with ExitStack() as stack:
        estimates, runs, feed = [], [], read_inputs(args.inputs) if args.inputs else None
        for cost, path in zip(costs, args.files):
            try:
                session = stack.enter_context(Session(cost.module, target, timed))
                if feed is None:
                    feed = fitting_feed(
                        cost.module, [cost.estimate("", given).sizes, given], session
                    )
                session.run(feed)
                estimates.append(
                    cost.estimate(str(path), _sizes_of_run(cost, feed, session, target))
                )
            except RunError as error:
                hint = "" if args.inputs else "; give sizes with --dim, or --inputs"
                raise CheckError(
                    f"{path}: {target.installed()[0]} can't run it{hint}. {error}"
                ) from None
            runs.append(session.repeater(feed))
        samples = interleaved(runs) if args.measure else []
    for estimate, times in zip(estimates, samples):
        estimate.measured = Spread.of(times)
        estimate.speedup = Spread.of([first / own for first, own in zip(samples[0], times)])
    return estimates


def _sizes_of_run(cost: GraphCost, feed: Feed, session: Session, target: Target) -> dict[str, int]:
    sizes = Bindings(cost.module, cost.facts, {})
    found = {
        sizes.name_of(atom): size
        for argument, name in zip(cost.body.args, session.input_names)
        for dim, size in zip(cost.facts.shape(argument) or (), getattr(feed.get(name), "shape", ()))
        if (atom := dims.as_atom(dim))
    }
    rest = [origin for origin in sizes.origins.values() if origin.name not in found]
    return {**found, **observed_sizes(cost.module, rest, feed, target)}
