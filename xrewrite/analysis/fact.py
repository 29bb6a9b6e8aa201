"""What is known about one value."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xrewrite.analysis.dims import Dim, Shape, static
from xrewrite.dialects.onnx.elements import Array, Element
from xrewrite.dialects.onnx.tensors import Tensor

MAX_EVALUATED = 1 << 14
"""Constant expressions of up to this many elements are evaluated."""

MAX_TRACKED = 64
"""Integer tensors of up to this many elements are tracked as expressions."""

Entries = tuple[Dim | None, ...]
"""Dimensions or elements, with None for each one that is not known."""


@dataclass(eq=False)
class Fact:
    element: Element | None = None
    shape: Shape | None = None
    tensor: Tensor | None = None
    """The value, if it is a constant."""
    symbolic: Entries | None = None
    """The elements of a small integer or boolean tensor that is not a constant."""

    @staticmethod
    def of(tensor: Tensor) -> "Fact":
        return Fact(tensor.element, tensor.shape, tensor)

    @cached_property
    def array(self) -> Array | None:
        """The value, if it is a small constant."""
        small = self.tensor is not None and self.tensor.size <= MAX_EVALUATED
        return self.tensor.array() if self.tensor and small else None

    @cached_property
    def entries(self) -> Entries | None:
        """The elements of a small integer or boolean tensor, as far as they are known."""
        if self.symbolic is not None:
            return self.symbolic
        shape = static(self.shape)
        if shape is None or self.element is None or self.element.kind not in ("int", "bool"):
            return None
        if self.array is not None:
            return tuple(self.array.astype(np.int64).ravel().tolist())
        size = math.prod(shape)
        return (None,) * size if size <= MAX_TRACKED else None

    def says_the_same_as(self, other: "Fact") -> bool:
        mine = self.element, self.shape, self.symbolic, self.tensor
        return mine == (other.element, other.shape, other.symbolic, other.tensor)


NOTHING_KNOWN = Fact()
