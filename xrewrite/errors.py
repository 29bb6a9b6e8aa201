"""The exceptions that xrewrite raises on purpose."""

from collections.abc import Collection, Generator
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


class MissingRuntimeError(CheckError):
    def __init__(self, package: str, *, extra: str) -> None:
        super().__init__(
            f"running a model needs {package}: install xrewrite with its `{extra}` extra, "
            f"or `pip install {package}`"
        )


class UsageError(XrewriteError):
    """An option or argument that makes no sense."""


def printable(text: str) -> str:
    """Names come from models, and must not steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def choices(mistyped: str, known: Collection[str]) -> str:
    """The end of a message about a name that doesn't exist."""
    from difflib import get_close_matches

    folded = {name.casefold(): name for name in sorted(known)}
    if near := get_close_matches(mistyped.casefold(), folded, 1):
        return f"; did you mean {folded[near[0]]!r}?"
    shortest = sorted(known, key=lambda name: (len(name), name))[:8]
    return f" (there are: {', '.join(shortest) or 'none'})"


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
