"""The exceptions that xrewrite raises on purpose."""

from collections.abc import Generator
from contextlib import contextmanager


class XrewriteError(Exception):
    """A failure that the user can act on. Its message is complete without a traceback."""


class ModelError(XrewriteError):
    """A model that can't be read or written."""


class PlacedError(ModelError):
    """A fault at `line:column` of a text."""

    def __init__(self, position: str, cause: str) -> None:
        super().__init__(f"{position}: {cause}")


class CheckError(XrewriteError):
    """Two models that can't be run, or whose outputs disagree."""


class UsageError(XrewriteError):
    """An option or argument that makes no sense."""


def at(place: object, error: ModelError) -> str:
    return f"{place}:{error}" if isinstance(error, PlacedError) else f"{place}: {error}"


@contextmanager
def located(place: object) -> Generator[None]:
    """Put `place` in front of the cause of any model or file error raised inside."""
    try:
        yield
    except ModelError as error:
        raise ModelError(at(place, error)) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ModelError(f"{place}: {error.strerror or error}") from None
