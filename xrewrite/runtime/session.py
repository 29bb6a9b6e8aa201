"""A module, loaded into onnxruntime."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from xrewrite.errors import CheckError, UsageError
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


class Options(NamedTuple):
    optimize: bool = False
    """Whether the runtime's own optimizations are on. If not, it runs the model as written."""
    threads: int = 0
    """0 leaves the choice to the runtime."""
    provider: str = "CPU"


AS_WRITTEN = Options()


class Session:
    def __init__(self, module: ModuleOp, options: Options = AS_WRITTEN) -> None:
        runtime = onnxruntime()
        settings = runtime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, options.threads
        if not options.optimize:
            settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers = [_provider(options.provider, runtime.get_available_providers())]
        with ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="xrewrite-", ignore_cleanup_errors=True)
            path = Path(stack.enter_context(folder)) / "model.onnx"
            try:
                Writer(Format.ONNX).save([Model(module)], path)
                self._session = runtime.InferenceSession(path, settings, providers)
            except Exception as error:  # onnxruntime's exceptions share no narrower base
                raise RunError(error) from None
            self._folder = stack.pop_all()
        self.input_names: list[str] = [value.name for value in self._session.get_inputs()]
        self._output_names: list[str] = [value.name for value in self._session.get_outputs()]

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        del self._session
        self._folder.close()

    def run(self, feed: Feed) -> dict[str, Any]:
        try:
            results = self._session.run(None, dict(feed))
        except Exception as error:
            raise RunError(error) from None
        return dict(zip(self._output_names, results))


def _provider(name: str, available: list[str]) -> str:
    short = {full.removesuffix("ExecutionProvider").lower(): full for full in available}
    if (found := short.get(name.removesuffix("ExecutionProvider").lower())) is None:
        raise UsageError(f"onnxruntime has no provider {name!r} here; it has {', '.join(short)}")
    return found
