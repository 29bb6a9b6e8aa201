"""The last line of an `.onnxtxt`: a comment with edits that restore what the syntax can't say."""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from xrewrite.errors import ModelError

MARK = "# xrewrite.remainder "
_BEFORE_MARK = re.compile(rf'(?:[^"#]++|"(?:[^"\\]++|\\(?s:.))*+"|(?!(?<=\n){MARK})#.*+)*+(?=#)')
"""Strings are passed over, since a name may hold anything."""

Route = list[str | int]


class Edit(NamedTuple):
    route: Route
    """The way from the model to a message."""
    field: str
    serialized: bytes
    """A message of that kind, with only the field that is to be replaced."""


def join(text: str, edits: Sequence[Edit]) -> str:
    if not edits:
        return f"{text}\n"
    entries = [(route, field, base64.b64encode(part).decode()) for route, field, part in edits]
    packed = base64.b64encode(zlib.compress(json.dumps(entries).encode())).decode()
    return f"{text}\n{MARK}{_digest(text + packed)} {packed}\n"


def split(whole: str) -> tuple[str, list[Edit]]:
    if MARK not in whole or (before := _BEFORE_MARK.match(whole)) is None:
        return whole, []
    text = before[0]
    digest, _, packed = whole[len(text) + len(MARK) :].strip().partition(" ")
    if digest != _digest(text + packed):
        raise ModelError(f"the text was edited, so delete its last line, '{MARK}...'")
    entries = json.loads(zlib.decompress(base64.b64decode(packed)))
    return text, [Edit(route, field, base64.b64decode(part)) for route, field, part in entries]


def _digest(text: str) -> str:
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]
