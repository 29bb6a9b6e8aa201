"""A module, loaded into a target."""

import tempfile
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrewrite.errors import CheckError, MissingRuntimeError, UsageError
from xrewrite.formats.loading import Format, Model
from xrewrite.formats.saving import Writer
from xrewrite.rewrites.engine.target import SessionOptions, Target

Feed = Mapping[str, Any]

AS_WRITTEN = SessionOptions()


class RunError(CheckError):
    """The runtime refused a model or its inputs."""


@contextmanager
def _refusals() -> Generator[None]:
    try:
        yield
    except (MissingRuntimeError, UsageError):
        raise
    except Exception as error:  # the exceptions of runtimes share no narrower base
        raise RunError(" ".join(str(error).split())[:400]) from None


class Session:
    def __init__(
        self, module: ModuleOp, target: Target, options: SessionOptions = AS_WRITTEN
    ) -> None:
        with ExitStack() as stack, _refusals():
            folder = tempfile.TemporaryDirectory(prefix="xrewrite-", ignore_cleanup_errors=True)
            path = Path(stack.enter_context(folder)) / "model.onnx"
            Writer(Format.ONNX).save([Model(module)], path)
            self._runner = target.load(path, options)
            self._folder = stack.pop_all()
        self.input_names = self._runner.input_names

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        del self._runner
        self._folder.close()

    def run(self, feed: Feed) -> dict[str, Any]:
        with _refusals():
            return self._runner.run(feed)

    def repeater(self, feed: Feed) -> Callable[[], object]:
        """For timing. Raises now if the model doesn't run."""
        self.run(feed)
        return self._runner.repeater(feed)
