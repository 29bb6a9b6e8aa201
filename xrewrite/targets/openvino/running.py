"""A model, compiled by OpenVINO."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from xrewrite.errors import MissingRuntimeError, UsageError
from xrewrite.rewrites.engine.target import Runner, SessionOptions

_CONVERTER = "openvino.tools.ovc"
"""Importing it sends telemetry. `import openvino` tries to, and does without if that fails."""


def library() -> Any:
    modules: dict[str, Any] = sys.modules
    is_blocked = modules.setdefault(_CONVERTER, None) is None
    try:
        import openvino
    except ImportError:
        raise MissingRuntimeError("openvino", extra="openvino") from None
    finally:
        if is_blocked:
            del modules[_CONVERTER]
    return openvino


@cache
def _core() -> Any:
    return library().Core()


class OpenVinoRunner(Runner):
    def __init__(self, path: Path, options: SessionOptions) -> None:
        core, device = _core(), options.provider.upper()
        if device != "CPU" and device not in (devices := core.available_devices):
            raise UsageError(f"openvino has no device {device!r} here; it has {', '.join(devices)}")
        # By default it computes float32 in bfloat16, wherever the processor has that.
        config: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        if device == "CPU":
            config |= {
                "INFERENCE_NUM_THREADS": options.threads,
                "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            }
        model = core.compile_model(str(path), device, config)
        self._request = model.create_infer_request()
        self.input_names = [port.any_name for port in model.inputs]
        self._output_names = [port.any_name for port in model.outputs]

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        results = self._request.infer(dict(feed), share_inputs=True)
        return dict(zip(self._output_names, results.to_tuple()))

    def repeater(self, feed: Mapping[str, Any]) -> Callable[[], object]:
        """Handing a tensor in or out takes longer than a small kernel, so that is done once."""
        self._request.infer(dict(feed))

        def run_again() -> None:
            self._request.start_async()
            self._request.wait()

        return run_again
