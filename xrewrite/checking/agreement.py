"""When the outputs of two models agree. The commands, tests and benchmarks all use this."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from xrewrite.dialects.onnx.attributes import TensorAttr
from xrewrite.dialects.onnx.elements import Array, element_of
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.dialects.onnx.tensors import Computed, Tensor

Outputs = Mapping[str, Any]

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_NOISE_MULTIPLE = 8


@dataclass
class Difference:
    """How far one output is off, at worst."""

    output: str
    error: float = 0.0
    allowed: float = 0.0

    @property
    def agrees(self) -> bool:
        return self.error <= self.allowed


def error(expected: Any, found: Any) -> float:
    """The largest difference, relative to the element plus the output's scale (at most 1).

    For other types than floats, the share of elements that differ. Infinite if shapes, types or the
    places of NaNs and infinities differ.
    """
    if isinstance(expected, dict) and isinstance(found, dict) and expected.keys() == found.keys():
        return error(*(np.array([d[key] for key in expected]) for d in (expected, found)))
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return max(map(error, expected, found), default=0.0)
    if not (isinstance(expected, np.ndarray) and isinstance(found, np.ndarray)):
        return 0.0 if expected is found is None else math.inf
    if (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return math.inf
    if expected.dtype.name not in _TOLERANCES:
        return float((expected != found).mean()) if expected.size else 0.0
    a, b = expected.astype(np.float64), found.astype(np.float64)
    finite = np.isfinite(a)
    if (
        not np.array_equal(a[~finite], b[~finite], equal_nan=True)
        or not np.isfinite(b[finite]).all()
    ):
        return math.inf
    a, b = a[finite], b[finite]
    scale = min(abs(a).max(initial=0.0), 1.0) or 1.0
    return float((abs(a - b) / (abs(a) + scale)).max(initial=0.0))


def _tolerance(value: Any) -> float:
    if isinstance(value, list):
        return max(map(_tolerance, value), default=0.0)
    name = value.dtype.name if isinstance(value, np.ndarray) else "float32"
    return _TOLERANCES.get(name, 0.0)


def compare(
    expected: Sequence[Outputs], found: Sequence[Outputs], nudged: Iterable[Sequence[Outputs]]
) -> list[Difference]:
    """Each argument has the outputs for the same feeds.

    An output agrees within its type's tolerance, or within a small multiple of how far the
    original moves when its constants do. `nudged` is drawn from only while that matters.
    """

    def worst(name: str, runs: Sequence[Outputs]) -> float:
        pairs = zip(expected, runs, strict=True)
        return max(error(a[name], b[name]) if name in b else math.inf for a, b in pairs)

    differences = [
        Difference(name, worst(name, found), _tolerance(value))
        for name, value in expected[0].items()
    ]
    trials = iter(nudged)
    while any(not d.agrees and d.error < math.inf for d in differences):
        if (runs := next(trials, None)) is None:
            break
        for difference in differences:
            if (noise := worst(difference.output, runs)) < math.inf:
                difference.allowed = max(difference.allowed, _NOISE_MULTIPLE * noise)
    return differences


def nudge(module: ModuleOp, seed: int) -> ModuleOp:
    """A copy whose float constants are each one unit in the last place up or down."""
    copy = module.clone()
    for number, op in enumerate(copy.walk()):
        value = op.properties.get("value") if isinstance(op, ConstantOp) else None
        if isinstance(value, TensorAttr) and _was_rounded(value.data):
            op.properties["value"] = TensorAttr(_nudged(value.data, (seed, number)))
    return copy


def _was_rounded(tensor: Tensor) -> bool:
    """Exponents, resize scales and the like are exact, and a change would alter their meaning."""
    if tensor.element.name not in _TOLERANCES:
        return False
    with np.errstate(all="ignore"):
        return tensor.size > 8 or bool((tensor.array().astype(np.float64) * 64 % 1 > 0).any())


def _nudged(tensor: Tensor, seed: tuple[int, int]) -> Tensor:
    def compute() -> Array:
        array = np.array(tensor.array())
        movable = (array != 0) & (abs(array) < element_of(array).limits.max)
        steps = np.random.default_rng(seed).integers(0, 2, array.shape, np.int8) * 2 - 1
        bits = array.view(f"i{array.itemsize}")
        bits += steps * movable
        return array

    return Computed(tensor.element, tensor.shape, compute)
