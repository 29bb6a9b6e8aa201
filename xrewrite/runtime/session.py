"""A module, loaded into onnxruntime."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrewrite.errors import CheckError
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.saving import Writer

Feed = Mapping[str, Any]


def onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise CheckError(
            "running a model needs onnxruntime: install xrewrite with its `check` extra, "
            "or `pip install onnxruntime`"
        ) from None
    return onnxruntime


class RunError(CheckError):
    """onnxruntime refused a model or its inputs."""

    def __init__(self, error: Exception) -> None:
        super().__init__(" ".join(str(error).split())[:400])


class Session:
    """Runs the model as it is written: the runtime's own optimizations are off."""

    def __init__(self, module: ModuleOp) -> None:
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        self._folder = tempfile.TemporaryDirectory(prefix="xrewrite-", ignore_cleanup_errors=True)
        path = Path(self._folder.name) / "model.onnx"
        try:
            Writer(Format.ONNX).save([Model(module)], path)
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            self._folder.cleanup()
            raise RunError(error) from None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        del self._session
        self._folder.cleanup()

    def run(self, feed: Feed) -> dict[str, Any]:
        try:
            results = self._session.run(None, dict(feed))
        except Exception as error:
            raise RunError(error) from None
        return dict(zip((output.name for output in self._session.get_outputs()), results))
