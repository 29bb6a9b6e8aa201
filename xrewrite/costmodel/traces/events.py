"""The events of a trace file, one at a time, so that the file never has to fit in memory."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import ijson

from xrewrite.errors import ModelError

_CHUNK = 8192
_MAX_DEPTH = 100
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def read_events(path: Path) -> Iterator[Any]:
    """The items of `traceEvents`. Fractions come as `Decimal`, so timestamps are exact."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    # The profiler copies names into the file without checking that they are UTF-8.
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as text:
        try:
            yield from ijson.items(_ShallowJson(text), "traceEvents.item", buf_size=_CHUNK)
        except (EOFError, zlib.error):
            raise ModelError("the compressed data is cut short or damaged") from None
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            cause = str(error).partition("\n")[0][:100]
            if "premature EOF" in cause:
                raise ModelError("the file is empty or cut short") from None
            raise ModelError(f"not valid JSON ({cause})") from None


class _ShallowJson:
    """Passes JSON on unless it nests absurdly: ijson's memory is quadratic in the depth."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._depth = 0
        self._unfinished = b""
        """The open quote and the backslash that the last chunk ended on, if any."""

    def read(self, size: int) -> bytes:
        chunk = self._text.read(size).encode()
        unescaped = (self._unfinished + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        pieces = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        self._unfinished = (b"" if len(pieces) % 2 else b'"') + (
            b"\\" if unescaped.endswith(b"\\") else b""
        )
        brackets = b"".join(pieces[::2])
        self._depth += 2 * (brackets.count(b"[") + brackets.count(b"{")) - len(brackets)
        if self._depth > _MAX_DEPTH:
            raise ModelError(f"not a trace: its JSON nests more than {_MAX_DEPTH} deep")
        return chunk
