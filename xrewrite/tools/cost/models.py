"""Estimating models, and measuring them."""

import argparse

from xrewrite.costmodel.bindings import check_names, dimension_names
from xrewrite.costmodel.estimate import Estimate
from xrewrite.costmodel.graph import GraphCost
from xrewrite.errors import located
from xrewrite.formats import loading
from xrewrite.formats.loading import Format
from xrewrite.pipeline import Pipeline
from xrewrite.registry import make_context
from xrewrite.rewrites.engine.options import Options
from xrewrite.targets import machines_for
from xrewrite.tools import machine_flags


def model_estimates(args: argparse.Namespace) -> list[Estimate]:
    machine = machines_for(options := Options(**machine_flags.given(args)))[0]
    context, costs = make_context(allow_unregistered=True), list[GraphCost]()
    for path in args.files:
        module = loading.load(context, path).module
        with located(path):
            if Format.of(path) is Format.MLIR and (args.measure or args.inputs):
                Pipeline((), options).lower(context, module)
            costs.append(GraphCost(module, machine))
    given = options.sizes
    check_names(given, {name for cost in costs for name in dimension_names(cost.module, given)})
    if not (args.measure or args.inputs):
        return [cost.estimate(str(path), given) for cost, path in zip(costs, args.files)]
    from xrewrite.tools.cost.measuring import measured_estimates

    return measured_estimates(args, costs, options)
