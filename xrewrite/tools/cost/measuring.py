"""`--measure` and `--inputs`: what only a run can tell."""

import argparse
import functools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from xrewrite.analysis import dims
from xrewrite.costmodel.estimate import Estimate, Spread
from xrewrite.costmodel.graph import GraphCost
from xrewrite.costmodel.sizes import Sizes
from xrewrite.errors import CheckError
from xrewrite.runtime.inputs import fitting_feed, read_inputs
from xrewrite.runtime.session import Feed, Options, RunError, Session
from xrewrite.runtime.timing import interleaved, observed_sizes


def measured_estimates(
    args: argparse.Namespace, costs: Sequence[GraphCost], given: Mapping[str, int]
) -> list[Estimate]:
    """Each prediction is for the very sizes of the run."""
    options = Options(optimize=True, threads=args.threads, provider=args.provider)
    with ExitStack() as stack:
        estimates, runs, feed = [], [], read_inputs(args.inputs) if args.inputs else None
        for cost, path in zip(costs, args.files):
            try:
                session = stack.enter_context(Session(cost.module, options))
                if feed is None:
                    feed = fitting_feed(
                        cost.module, [cost.estimate("", given).sizes, given], session
                    )
                session.run(feed)
                estimates.append(cost.estimate(str(path), _sizes_of_run(cost, feed, session)))
            except RunError as error:
                hint = "" if args.inputs else "; give sizes with --dim, or --inputs"
                raise CheckError(f"{path}: onnxruntime can't run it{hint}. {error}") from None
            runs.append(functools.partial(session.run, feed))
        samples = interleaved(runs) if args.measure else []
    for estimate, times in zip(estimates, samples):
        estimate.measured = Spread.of(times)
        estimate.speedup = Spread.of([first / own for first, own in zip(samples[0], times)])
    return estimates


def _sizes_of_run(cost: GraphCost, feed: Feed, session: Session) -> dict[str, int]:
    sizes = Sizes(cost.module, cost.facts, {})
    found = {
        sizes.name_of(atom): size
        for argument, name in zip(cost.body.args, session.input_names)
        for dim, size in zip(cost.facts.shape(argument) or (), getattr(feed.get(name), "shape", ()))
        if (atom := dims.as_atom(dim))
    }
    rest = [origin for origin in sizes.origins.values() if origin.name not in found]
    return {**found, **observed_sizes(cost.module, rest, feed)}
