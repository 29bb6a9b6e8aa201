"""What the two text formats share."""

import re

import numpy as np

from xrewrite.errors import ModelError

MAX_NESTING = 100
"""Brackets of any kind. Both parsers recurse, and ONNX's would overflow the stack."""

_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"([{<")], _STEPS[list(b")]}>")] = 1, -1


def decode(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(
            f"not UTF-8 text (see byte {error.start}); a binary model needs the extension .onnx"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_nesting(text: str, comment: str) -> None:
    code = re.sub(rf'"(?:[^"\\]++|\\.)*+"?|{comment}.*|[-=]>|[<>]=', "", text)
    steps = _STEPS[np.frombuffer(code.encode(), np.uint8)]
    if steps[steps != 0].cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise ModelError(f"brackets are nested more than {MAX_NESTING} deep")
