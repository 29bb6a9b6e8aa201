"""A model, loaded into onnxruntime."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xrewrite.errors import MissingRuntimeError, UsageError
from xrewrite.rewrites.engine.target import Runner, SessionOptions


def library() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise MissingRuntimeError("onnxruntime", extra="check") from None
    return onnxruntime


class OnnxRuntimeRunner(Runner):
    def __init__(self, path: Path, options: SessionOptions) -> None:
        runtime = library()
        settings = runtime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, options.threads
        # Or its idle threads would take the cores from a session that is timed in turns with it.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if not options.optimize:
            settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers = [_provider(options.provider, runtime.get_available_providers())]
        self._session = runtime.InferenceSession(str(path), settings, providers)
        self.input_names = [value.name for value in self._session.get_inputs()]
        self._output_names = [value.name for value in self._session.get_outputs()]

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self._output_names, self._session.run(None, dict(feed))))


def _provider(name: str, available: list[str]) -> str:
    short = {full.removesuffix("ExecutionProvider").lower(): full for full in available}
    if (found := short.get(name.removesuffix("ExecutionProvider").lower())) is None:
        raise UsageError(f"onnxruntime has no provider {name!r} here; it has {', '.join(short)}")
    return found
