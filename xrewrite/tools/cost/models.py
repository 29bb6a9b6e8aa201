"""Estimating models, and measuring them."""

import argparse

from xrewrite.costmodel.estimate import Estimate
from xrewrite.costmodel.graph import GraphCost
from xrewrite.costmodel.hardware import Hardware
from xrewrite.costmodel.sizes import check_names, dimension_names
from xrewrite.errors import located
from xrewrite.formats import loading
from xrewrite.formats.loading import Format
from xrewrite.pipeline import lower, make_context
from xrewrite.rewrites.settings import Settings


def model_estimates(args: argparse.Namespace, hardware: Hardware) -> list[Estimate]:
    context, costs = make_context(Settings(), allow_unregistered=True), list[GraphCost]()
    for path in args.files:
        module = loading.load(context, path).module
        with located(path):
            if Format.of(path) is Format.MLIR and (args.measure or args.inputs):
                lower(context, module)
            costs.append(GraphCost(module, hardware))
    given = dict(args.dim)
    check_names(given, {name for cost in costs for name in dimension_names(cost.module, given)})
    if not (args.measure or args.inputs):
        return [cost.estimate(str(path), given) for cost, path in zip(costs, args.files)]
    from xrewrite.tools.cost.measuring import measured_estimates

    return measured_estimates(args, costs, given)
