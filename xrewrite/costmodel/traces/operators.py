"""Which operators matter, what a call costs, and which of two nested calls stands for both."""

import re
from functools import lru_cache
from typing import NamedTuple, cast

from xrewrite.costmodel.traces.arguments import Arguments
from xrewrite.costmodel.traces.attention_ops import ATTENTION_OPS
from xrewrite.costmodel.traces.matrix_ops import MATRIX_OPS
from xrewrite.costmodel.work import Work
from xrewrite.errors import ModelError

_OPS = MATRIX_OPS | ATTENTION_OPS

_SOUNDS_RELEVANT = re.compile(
    r"attention|attn|gemm|matmul|(\b|_)(linear|(add|addb|b)?mm)(\b|_)", re.IGNORECASE
)
# Inductor names even pointwise and reduction kernels after the operators that they came from.
_NOT_PRODUCTS = ("triton_poi_", "triton_red_", "triton_per_")


class Cost(NamedTuple):
    """Shared by all calls of an operator with the same arguments."""

    op: str
    work: Work[int] | None
    notes: tuple[str, ...]
    """What was assumed, or else why there is no `work`."""


@lru_cache(maxsize=4096)
def is_attention_or_matrix(op: str) -> bool:
    return op in _OPS or bool(_SOUNDS_RELEVANT.search(op) and not op.startswith(_NOT_PRODUCTS))


def cost_of(op: str, shapes: object, types: object, texts: object) -> Cost:
    if op not in _OPS:
        return Cost(op, None, ("there is no formula for this operator",))
    try:
        arguments = Arguments(shapes, types, texts)
        work = _OPS[op].work(arguments)
    except ModelError as error:
        return Cost(op, None, (str(error),))
    return Cost(op, cast(Work[int], work), tuple(arguments.assumptions))


def defers_to(outer: str, inner: str) -> bool:
    """Whether a call of `inner`, made inside `outer`, is the one to count."""
    if outer == inner or outer not in _OPS:  # autocast calls an operator again, with the real types
        return True
    backends = ATTENTION_OPS if outer in ATTENTION_OPS else _OPS
    return _OPS[outer].is_wrapper and inner in backends
