"""How much larger rewrites may make a model."""

from xdsl.dialects.builtin import ModuleOp

from xrewrite.dialects.onnx.structure import ConstantOp

_FREE_BYTES = 256
"""A constant of this size costs about as much as the nodes that it replaces."""
_GROWTH = 0.002
"""The share by which one pass may grow a model's weights."""


class GrowthBudget:
    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._left: float | None = None

    def spend(self, byte_count: int) -> bool:
        """Whether the model can afford that many more bytes. If so, they count as spent."""
        if byte_count <= _FREE_BYTES:
            return True
        if self._left is None:
            tensors = (op.tensor for op in self._module.walk() if type(op) is ConstantOp)
            self._left = sum(tensor.nbytes for tensor in tensors if tensor) * _GROWTH
        if byte_count > self._left:
            return False
        self._left -= byte_count
        return True
