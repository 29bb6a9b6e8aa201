"""Making inputs that a model accepts."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.implied_sizes import implied_sizes
from xrewrite.checking.session import Feed, RunError, Session
from xrewrite.dialects.onnx import families, graphs, ops
from xrewrite.dialects.onnx.elements import BY_TYPE, Element
from xrewrite.dialects.onnx.labels import ValueInfo
from xrewrite.dialects.onnx.types import OptType, SeqType, split_tensor_type
from xrewrite.errors import CheckError


class TrialSizes(NamedTuple):
    batch: int
    length: int
    total: int = 0
    """If given, the size of the dimension of a mask that no other input has: past plus present."""


# Each group is tried until one fits. Images often need a multiple of 32, or exactly 224.
_TRIALS = (
    (
        TrialSizes(2, 12, 24),
        TrialSizes(2, 12),
        TrialSizes(2, 32),
        TrialSizes(2, 3),
        TrialSizes(3, 3),
        TrialSizes(2, 2),
    ),
    (
        TrialSizes(1, 5, 10),
        TrialSizes(1, 5),
        TrialSizes(1, 64),
        TrialSizes(1, 224),
        TrialSizes(1, 1, 2),
        TrialSizes(1, 1),
        TrialSizes(1, 4096),
    ),
)


def read_inputs(path: Path) -> Feed:
    try:
        with np.load(path) as archive:
            return dict(archive)
    except OSError as error:
        raise CheckError(f"{path}: {error.strerror or error}") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise CheckError(f"{path}: not an .npz archive of plain arrays") from None


class InputMaker:
    def __init__(self, module: ModuleOp, dims: Mapping[str, int]) -> None:
        block = graphs.main_graph(module).body.block
        pairs = zip(block.args, graphs.signature_of(block).inputs)
        self.inputs = [(value, info) for value, info in pairs if info.default is None]
        self.facts = Facts(by_name=True)
        self.dims = {**implied_sizes(block, self.facts), **dims}
        self.random = np.random.default_rng(0)

    def trials(self) -> Iterator[Iterator[Feed]]:
        """Groups of candidates, the likeliest first."""
        for group, positive in zip(_TRIALS, (False, True)):
            yield (self._feed(sizes, positive) for sizes in group)

    def _feed(self, sizes: TrialSizes, positive: bool) -> Feed:
        chosen = dict(self.dims)
        shapes = [self._shape(info, sizes, chosen) for _, info in self.inputs]
        return {
            info.name: self._value(value, info.name.lower(), info.type, shape, sizes, positive)
            for (value, info), shape in zip(self.inputs, shapes)
        }

    def _shape(self, info: ValueInfo, sizes: TrialSizes, chosen: dict[str, int]) -> list[int]:
        names, shape = dict(info.dim_names), []
        declared = _tensor_parts(info)[1]
        for axis, size in enumerate((None, None) if declared is None else declared):
            if size is None:
                name = names.get(axis)
                sharers = sum(name in dict(other.dim_names).values() for _, other in self.inputs)
                is_total = sizes.total and "mask" in info.name.lower() and sharers == 1
                size = sizes.batch if axis == 0 else sizes.total if is_total else sizes.length
                size = chosen.setdefault(name, size) if name else size
            shape.append(size)
        return shape

    def _value(
        self,
        value: SSAValue,
        name: str,
        type: Attribute | None,
        shape: list[int],
        sizes: TrialSizes,
        positive: bool,
    ) -> Any:
        if isinstance(type, SeqType | OptType):
            item = self._value(value, name, type.item, shape, sizes, positive)
            return [item, item] if isinstance(type, SeqType) else item
        element = _tensor_parts(ValueInfo(name, type))[0]
        if element.kind == "string":
            return self.random.choice(["a", "b", "c"], shape).astype(object)
        if "mask" in name and shape:
            array = np.ones(shape)
            if len(shape) > 1:
                array[1:, ..., (shape[-1] + 1) // 2 :] = 0
        elif element.is_float:
            array = (
                self.random.uniform(0.5, 1.5, shape) if positive else self.random.normal(size=shape)
            )
        elif "len" in name and element.is_integer:
            array = np.full(shape, sizes.length)
        else:
            rows = self._rows_indexed_by(value) if element.is_integer else None
            array = (
                self.random.integers(0, max(rows or 2, 1), shape)
                if rows or not positive
                else np.ones(shape)
            )
        return np.asarray(array).astype(element.dtype)

    def _rows_indexed_by(self, value: SSAValue) -> int | None:
        """The size of the smallest table in which `value` is looked up."""
        sizes, pending, seen = [], [value], {value}
        while pending:
            for use in pending.pop().uses:
                op = use.operation
                if isinstance(op, ops.GatherOp) and use.index == 1:
                    shape = self.facts.shape(op.x)
                    sizes += shape[op.axis :][:1] if shape else ()
                elif isinstance(op, families.Movement | ops.CastOp) and use.index == 0:
                    pending += (result for result in op.results if result not in seen)
                    seen.update(op.results)
        return min((size for size in sizes if isinstance(size, int)), default=None)


def fitting_feed(module: ModuleOp, choices: Sequence[Mapping[str, int]], session: Session) -> Feed:
    """Inputs at the first choice of sizes that the model takes."""
    failure = None
    for sizes in choices:
        for feed in chain.from_iterable(InputMaker(module, sizes).trials()):
            try:
                session.run(feed)
            except RunError as error:
                failure = failure or error
            else:
                return feed
    assert failure is not None
    raise failure


def _tensor_parts(info: ValueInfo) -> tuple[Element, tuple[int | None, ...] | None]:
    type = info.type
    while isinstance(type, SeqType | OptType):
        type = type.item
    element, sizes = (type and split_tensor_type(type)) or (None, None)
    if element not in BY_TYPE:
        raise CheckError(f"can't make a value for the input {info.name!r}; give --inputs")
    return BY_TYPE[element], sizes
