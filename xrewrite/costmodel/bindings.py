"""Numbers for symbolic dimensions: those that the user gives, and assumptions for the rest."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Atom, Dim
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.shapes.rules import replaced
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.labels import ValueInfo
from xrewrite.dialects.onnx.structure import yielded
from xrewrite.errors import UsageError, choices


class Assumption(NamedTuple):
    batch: int = 1
    """For the first axis of an input."""
    length: int = 128
    """For any other dimension."""
    decodes: bool = False
    """Whether a model with a cache is taken to add one token to a long one."""


_CACHE_LENGTH = 512


class Origin(NamedTuple):
    """Where a dimension without a name first appears. It goes by `value:axis`."""

    name: str
    value: SSAValue
    axis: int


class Bindings:
    def __init__(
        self,
        module: ModuleOp,
        facts: Facts,
        given: Mapping[str, int],
        assumption: Assumption = Assumption(),  # noqa: B008
    ) -> None:
        self.module, self.facts, self.given, self.assumption = module, facts, given, assumption
        self.chosen: dict[Atom, int] = {}
        self._values: dict[Dim, int] = {}
        self._bodies = [f.body.blocks[0] for f in graphs.functions(module)]
        self._batches = {
            dims.as_atom(dim)
            for body in self._bodies
            for argument in body.args
            for dim in self._shape(argument)[:1]
        }

    def __call__(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        if dim not in self._values:
            self._values[dim] = max(dims.evaluate(dims.by_name(dim), self._size_of), 0)
        return self._values[dim]

    def _shape(self, value: SSAValue) -> dims.Shape:
        return tuple(map(dims.by_name, self.facts.shape(value) or ()))

    def _size_of(self, leaf: Atom) -> int:
        if leaf not in self.chosen:
            size = self.given_size(leaf)
            batch, length, decodes = self.assumption
            length = self._decoding.get(leaf, length) if decodes else length
            self.chosen[leaf] = (
                size if size is not None else batch if leaf in self._batches else length
            )
        return self.chosen[leaf]

    @cached_property
    def _decoding(self) -> dict[Atom, int]:
        """A cache shows as an output of length `past + new`, where an input has length `past`."""
        sizes: dict[Atom, int] = {}
        for body in self._bodies:
            inputs = set(map(self._shape, body.args))
            for shape in set(map(self._shape, yielded(body))):
                for axis, dim in enumerate(shape):
                    for new in dims.leaves(dim):
                        past = dim - dims.of_atom(new)
                        if (old := dims.as_atom(past)) and replaced(shape, axis, past) in inputs:
                            sizes |= {new: 1, old: _CACHE_LENGTH}
        return sizes

    def given_size(self, leaf: Atom) -> int | None:
        return self.given.get(self.name_of(leaf), self._implied.get(leaf)) if self.given else None

    def name_of(self, leaf: Atom) -> str:
        if leaf.kind == "symbol":
            return leaf.name
        return self.origins[leaf].name if leaf in self.origins else str(leaf)

    @cached_property
    def origins(self) -> dict[Atom, Origin]:
        named: list[tuple[SSAValue, ValueInfo]] = [
            pair
            for body in self._bodies
            for pair in zip(body.args, graphs.signature_of(body).inputs)
        ]
        for op in self.module.walk():
            named += zip(op.results, op.result_infos) if isinstance(op, OnnxOp) else ()
        found: dict[Atom, Origin] = {}
        for number, (value, info) in enumerate(named):
            for axis, dim in enumerate(self.facts.shape(value) or ()):
                if (atom := dims.as_atom(dim)) and atom.kind == "unknown" and atom not in found:
                    name = info.name or f"%{value.name_hint or number}"
                    found[atom] = Origin(f"{name}:{axis}", value, axis)
        return found

    @cached_property
    def output_dims(self) -> dict[str, Dim]:
        """What the names that outputs declare stand for."""
        return {
            name: shape[axis]
            for body in self._bodies
            for value, info in zip(yielded(body), graphs.signature_of(body).outputs)
            for axis, name in info.dim_names
            if axis < len(shape := self._shape(value))
        }

    @cached_property
    def _implied(self) -> dict[Atom, int]:
        """A size given for an output settles the one dimension that it depends on."""
        pairs = (
            (dim, self.given[name]) for name, dim in self.output_dims.items() if name in self.given
        )
        return dict(filter(None, (dims.solve(dim, size) for dim, size in pairs)))


def dimension_names(module: ModuleOp, wanted: Collection[str]) -> set[str]:
    """Those that can be given a size. Shapes are inferred only if the inputs lack one `wanted`."""
    signatures = (graphs.signature_of(f.body.blocks[0]) for f in graphs.functions(module))
    names = {name for each in signatures for info in each.inputs for _, name in info.dim_names}
    if names.issuperset(wanted):
        return names
    (facts := Facts(by_name=True)).converge(module)
    sizes = Bindings(module, facts, {})
    return {*names, *sizes.output_dims, *(origin.name for origin in sizes.origins.values())}


def check_names(given: Collection[str], names: Collection[str]) -> None:
    if unknown := sorted(set(given).difference(names)):
        raise UsageError(f"there is no dimension {unknown[0]!r}{choices(unknown[0], names)}")
