"""Timing models in turns, so that a machine's drift touches all alike."""

import time
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrewrite.checking.session import Feed, Session
from xrewrite.costmodel.bindings import Origin
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.base import opset_of
from xrewrite.dialects.onnx.catalog import op_class
from xrewrite.dialects.onnx.labels import ValueInfo
from xrewrite.dialects.onnx.structure import ReturnOp
from xrewrite.dialects.onnx.types import UNKNOWN
from xrewrite.rewrites.engine.target import Target


def interleaved(
    runs: Sequence[Callable[[], object]], rounds: int = 15, least_seconds: float = 0.02
) -> list[list[float]]:
    """Seconds per call, for each function and round. Short calls are repeated within a round."""

    def sample(run: Callable[[], object], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            run()
        return (time.perf_counter() - start) / count

    warm = [min(sample(run, 1), sample(run, 1)) for run in runs]
    samples: list[list[float]] = [[] for _ in runs]
    for number in range(rounds):
        for index in range(len(runs))[:: -1 if number % 2 else 1]:
            samples[index].append(sample(runs[index], int(least_seconds / warm[index]) + 1))
    return samples


def observed_sizes(
    module: ModuleOp, origins: Sequence[Origin], feed: Feed, target: Target
) -> Mapping[str, int]:
    """Run the model to see the dimensions that depend on data."""
    body = graphs.main_graph(module).body.block
    origins = [
        o for o in origins if body in (o.value.owner, getattr(o.value.owner, "parent", None))
    ]
    if not origins:
        return {}
    copies: dict[SSAValue, SSAValue] = {}
    body = graphs.main_graph(copy := module.clone(copies)).body.block
    signature, shape = graphs.signature_of(body), op_class("Shape", opset_of(module))
    queries = [shape(operands=[copies[o.value]], result_types=[UNKNOWN]) for o in origins]
    assert body.last_op is not None
    body.erase_op(body.last_op)
    body.add_ops([*queries, ReturnOp(operands=[query.output for query in queries])])
    graphs.set_signature(body, signature._replace(outputs=[ValueInfo(o.name) for o in origins]))
    with Session(copy, target) as session:
        shapes = session.run(feed).values()
    return {origin.name: int(found[origin.axis]) for origin, found in zip(origins, shapes)}
