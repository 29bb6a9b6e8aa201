"""`--report`: what was done to a model, and what the cost model expects of it."""

import json
import math
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrewrite.atomic import replacing
from xrewrite.costmodel.graph import GraphCost
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.base import opset_of
from xrewrite.errors import located
from xrewrite.pipeline import Pipeline
from xrewrite.rewrites.engine.journal import Event, JournalContext
from xrewrite.targets import machines_for


class Report:
    """Make it before the passes change `module`, and save it after."""

    def __init__(self, source: Path, module: ModuleOp, pipeline: Pipeline) -> None:
        self.source, self.module, self.pipeline = source, module, pipeline
        self.machine = machines_for(pipeline.final_options)[0]
        self.before = self._state()

    def _state(self) -> dict[str, Any]:
        estimate = GraphCost(self.module, self.machine).estimate("", self.pipeline.sizes)
        return {
            "nodes": sum(map(graphs.is_node, self.module.walk())),
            "opset": opset_of(self.module),
            "flops": estimate.total.flops,
            "predicted_seconds": estimate.total.seconds,
            "unknown_ops": len(estimate.unknown),
            "dims": estimate.sizes,
        }

    def save(self, path: Path, context: JournalContext) -> None:
        document = {
            "input": str(self.source),
            "hardware": self.machine.hardware.name,
            "runtime": self.pipeline.final_options.runtime,
            "threads": self.machine.threads,
            "before": self.before,
            "after": self._state(),
            "measured": dict(context.verdicts),
            "rewrites": [_entry(event) for event in context.journal if event.applied],
            "declined": [_entry(event) for event in context.journal if not event.applied],
        }
        with located(path), replacing(path) as stream:
            stream.write(json.dumps(document, indent=1).encode() + b"\n")


def _entry(event: Event) -> dict[str, Any]:
    entry: dict[str, Any] = {"rule": event.rule, "node": event.node, "detail": event.detail}
    if gain := event.comparison:
        entry["predicted_seconds_saved"] = gain.seconds
        entry["predicted_speedup"] = 1 / gain.ratio if 0 < gain.ratio < math.inf else None
    return entry
