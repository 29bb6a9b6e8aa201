"""Choosing a name for each value on the way out."""

from xdsl.ir import Block, SSAValue

from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.graphs import signature_of


class Names:
    """Keeps each name that the model had, unless an enclosing graph has taken it."""

    def __init__(self, body: Block) -> None:
        self.of: dict[SSAValue, str] = {}
        self._scopes: list[set[str]] = []
        self._counts: dict[str, int] = {}
        self._spoken_for: set[str] = set()
        blocks = [body]
        for op in body.walk():
            self._spoken_for.update(info.name for info in labels.label(op, labels.RESULTS, ()))
            blocks += (block for region in op.regions for block in region.blocks)
        for signature in map(signature_of, blocks):
            self._spoken_for.update(info.name for info in (*signature.inputs, *signature.outputs))

    def enter(self) -> None:
        self._scopes.append(set())

    def leave(self) -> None:
        self._scopes.pop()

    def claim(self, wanted: str, stem: str) -> str:
        """`wanted` if it is free, or else a name that the model has nowhere."""
        name = wanted
        if not name or any(name in scope for scope in self._scopes):
            name = stem = wanted or stem
            while name in self._spoken_for:
                self._counts[stem] = count = self._counts.get(stem, 0) + 1
                name = f"{stem}_{count}"
            self._spoken_for.add(name)
        self._scopes[-1].add(name)
        return name
