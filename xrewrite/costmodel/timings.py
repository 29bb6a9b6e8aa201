"""Kernel timings from a .jsonl file, counted by the code that counts graphs."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from xrewrite.analysis.facts import Facts
from xrewrite.costmodel.counting import work_of
from xrewrite.costmodel.work import Work, evaluated
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import DEFAULT_OPSET
from xrewrite.dialects.onnx.catalog import BY_OP_TYPE, op_class
from xrewrite.dialects.onnx.elements import BY_TYPE, INT64
from xrewrite.dialects.onnx.types import UNKNOWN, tensor_type
from xrewrite.dialects.undecided import NotKnownError, UndecidedError, expect
from xrewrite.errors import ModelError, located

_TYPES = {name: type for type, element in BY_TYPE.items() for name in (str(type), element.name)}
_MAX_TENSORS = 100_000

Shapes = list[list[int]]


def read_timings(path: str | os.PathLike[str]) -> list[tuple[Work[int], float]]:
    """The work and the seconds of each line that isn't blank."""
    with located(path):
        lines = Path(path).read_bytes().splitlines()
    samples: list[tuple[Work[int], float]] = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            with located(f"{path}:{number}"):
                samples.append(_sample(line))
    if not samples:
        raise ModelError(f"{path}: holds no timings")
    return samples


def _sample(line: bytes) -> tuple[Work[int], float]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise ModelError("not a JSON object")
    for key in ("op", "dtype", "inputs", "us"):
        if key not in row:
            raise ModelError(f"{key}: missing")
    op, dtype, shapes = str(row.pop("op")), str(row.pop("dtype")), row.pop("inputs")
    us, copies = row.pop("us"), _checked_count(row.pop("copies", 1), "copies")
    if dtype not in _TYPES:
        raise ModelError(f"dtype: unknown type {dtype!r}")
    if not (isinstance(shapes, list) and shapes and all(map(_is_shape, shapes))):
        raise ModelError("inputs: expected a list of shapes")
    if type(us) not in (int, float) or not 0 < us < math.inf:
        raise ModelError(f"us: expected a positive number, not {us!r}")
    try:
        counted = work_of(_node(op, dtype, shapes * copies, row), Facts())
        work = counted and evaluated(counted, _as_int)
    except (UndecidedError, VerifyException):  # the shapes or the attributes make no sense
        work = None
    if work is None:
        raise ModelError(f"can't count {op} of {shapes}" + (f" with {row}" if row else ""))
    return work, us / 1e6


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, list) and all(type(n) is int and 0 <= n < 2**63 for n in shape)


def _is_attribute(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(
        isinstance(item, str) or (isinstance(item, int | float) and -(2**63) <= item < 2**63)
        for item in items
    )


def _node(op: str, dtype: str, shapes: Shapes, attributes: dict[str, Any]) -> Operation:
    """The `choice:` rows are two ways to permute the slices of a tensor along axis 1."""
    expect(all(map(_is_attribute, attributes.values())))
    expect(len(shapes[0]) > 1 or not op.startswith("choice:"))
    if op == "choice:one-gather":
        op, shapes = "Gather", [shapes[0], [shapes[0][1]]]
    elements = [_TYPES[dtype]] * len(shapes)
    if op.startswith(("Gather", "Scatter")) and len(shapes) > 1:
        elements[1] = INT64.type
    block = Block(arg_types=map(tensor_type, elements, map(tuple, shapes)))
    if op == "choice:concat-of-slices":
        count = _checked_count(shapes[0][1], "inputs")
        split = _append(block, "Split", block.args, {"axis": 1, "num_outputs": count}, count)
        return _append(block, "Concat", split.results, attributes)
    return _append(block, op, block.args, attributes)


def _append(
    block: Block, op: str, inputs: Sequence[SSAValue], attributes: dict[str, Any], outputs: int = 1
) -> Operation:
    if op not in BY_OP_TYPE:
        raise ModelError(f"op: unknown op {op!r}")
    node = op_class(op, DEFAULT_OPSET)(
        operands=inputs,
        result_types=[UNKNOWN] * outputs,
        properties={key: from_python(value) for key, value in attributes.items()},
    )
    block.add_op(node)
    node.verify_()
    return node


def _checked_count(count: Any, key: str) -> int:
    if type(count) is not int or not 0 < count <= _MAX_TENSORS:
        raise ModelError(f"{key}: expected 1 to {_MAX_TENSORS} tensors, not {count!r}")
    return count


def _as_int(count: object) -> int:
    if not isinstance(count, int):
        raise NotKnownError("the size depends on the data")
    return count
