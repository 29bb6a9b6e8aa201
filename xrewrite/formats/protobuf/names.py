"""Choosing a name for each value on the way out.

The inputs and outputs of every graph keep their names, and other values give way. An input may
shadow a name of an enclosing graph. A result may share its name with an outer value only if that is
computed from the subgraph's node, since a runtime may put all other nodes first.
"""

from collections import defaultdict
from collections.abc import Iterable

from xdsl.ir import Block, Operation, OpResult, SSAValue

from xrewrite.dialects.onnx import labels
from xrewrite.dialects.onnx.graphs import signature_of


class Names:
    def __init__(self, body: Block) -> None:
        self.of: dict[SSAValue, str] = {}
        self._scopes: list[tuple[Block, dict[str, SSAValue]]] = []
        self._counts: dict[str, int] = {}
        self._spoken_for: set[str] = set()
        self._yielders: dict[str, list[Block]] = defaultdict(list)
        """By name, the graphs that compute such an output."""
        blocks = [body]
        for op in body.walk():
            self._spoken_for.update(info.name for info in labels.label(op, labels.RESULTS, ()))
            blocks += (block for region in op.regions for block in region.blocks)
        for block, signature in zip(blocks, map(signature_of, blocks)):
            inputs = {info.name for info in signature.inputs}
            outputs = {info.name for info in signature.outputs}
            self._spoken_for |= inputs | outputs
            for name in outputs - inputs:
                self._yielders[name].append(block)

    def enter(self, block: Block) -> None:
        self._scopes.append((block, {}))

    def leave(self) -> None:
        self._scopes.pop()

    def claim_input(self, value: SSAValue, wanted: str, stem: str) -> str:
        return self._claim(value, wanted, stem, wanted not in self._scopes[-1][1])

    def claim_output(self, value: SSAValue, wanted: str) -> str:
        *outer, (block, taken) = self._scopes
        is_free = wanted not in taken and all(
            _follows(names[wanted], scope, [block]) for scope, names in outer if wanted in names
        )
        return self._claim(value, wanted, "output", is_free)

    def claim(self, value: SSAValue, wanted: str, stem: str) -> str:
        is_free = not any(wanted in names for _, names in self._scopes) and (
            wanted not in self._yielders
            or _follows(value, self._scopes[-1][0], self._yielders[wanted])
        )
        return self._claim(value, wanted, stem, is_free)

    def alias(self, value: SSAValue) -> str:
        return self._claim(value, self.of[value], "", is_free=False)

    def _claim(self, value: SSAValue, wanted: str, stem: str, is_free: bool) -> str:
        """`wanted` if it is free, or else a name that the model has nowhere."""
        name = wanted
        if not (wanted and is_free):
            name = stem = wanted or stem
            while name in self._spoken_for:
                self._counts[stem] = count = self._counts.get(stem, 0) + 1
                name = f"{stem}_{count}"
            self._spoken_for.add(name)
        self._scopes[-1][1][name] = value
        return name

    def shadowed_in(self, block: Block) -> list[SSAValue]:
        """The outer values that a subgraph reads, although one of its inputs has their name."""
        inputs = {info.name for info in signature_of(block).inputs}
        read = (value for op in (block.walk() if inputs else ()) for value in op.operands)
        return list(dict.fromkeys(value for value in read if self.of.get(value) in inputs))


def _follows(value: SSAValue, block: Block, subgraphs: Iterable[Block]) -> bool:
    """Whether `value` is computed from each node of `block` that holds one of the subgraphs."""
    holders = (block.find_ancestor_op_in_block(op) for s in subgraphs if (op := s.parent_op()))
    awaited, seen, pending = set(filter(None, holders)), set[Operation](), [value]
    while awaited and pending:
        if isinstance(value := pending.pop(), OpResult) and value.op not in seen:
            seen.add(value.op)
            awaited.discard(value.op)
            pending += (operand for op in value.op.walk() for operand in op.operands)
    return not awaited
