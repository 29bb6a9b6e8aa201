"""`--report`: what was done to a model, and what the cost model expects of it."""

import json
import math
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrewrite.atomic import replacing
from xrewrite.costmodel.graph import GraphCost
from xrewrite.dialects.onnx import graphs
from xrewrite.errors import located
from xrewrite.rewrites.settings import Event, Settings


class Report:
    """Make it before the passes change `module`, and save it after."""

    def __init__(self, source: Path, module: ModuleOp, settings: Settings) -> None:
        self.source, self.module, self.settings = source, module, settings
        self.before = self._state()

    def _state(self) -> dict[str, Any]:
        estimate = GraphCost(self.module, self.settings.hardware).estimate("", self.settings.dims)
        return {
            "nodes": sum(map(graphs.is_node, self.module.walk())),
            "flops": estimate.total.flops,
            "predicted_seconds": estimate.total.seconds,
            "unknown_ops": len(estimate.unknown),
            "dims": estimate.sizes,
        }

    def save(self, path: Path) -> None:
        settings = self.settings
        document = {
            "input": str(self.source),
            "hardware": settings.hardware.name,
            "runtime": settings.runtime,
            "before": self.before,
            "after": self._state(),
            "measured": dict(settings.verdicts),
            "rewrites": [_entry(event) for event in settings.journal if event.applied],
            "declined": [_entry(event) for event in settings.journal if not event.applied],
        }
        with located(path), replacing(path) as stream:
            stream.write(json.dumps(document, indent=1).encode() + b"\n")


def _entry(event: Event) -> dict[str, Any]:
    entry: dict[str, Any] = {"rule": event.rule, "node": event.node, "detail": event.detail}
    if gain := event.comparison:
        entry["predicted_seconds_saved"] = gain.seconds
        entry["predicted_speedup"] = 1 / gain.ratio if 0 < gain.ratio < math.inf else None
    return entry
