"""Kinds of op. Analyses and rewrites ask for a kind, and keep no lists of names."""

from typing import ClassVar, Literal

from xdsl.ir import Operation, SSAValue
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from xrewrite.dialects.onnx.base import (
    Input,
    OnnxOp,
    OptionalInput,
    integer,
    integers,
    opset_of,
    string,
    traits,
)

Ints = tuple[int, ...] | SSAValue | None
"""A list of integers that is an attribute in old opsets and an input in new ones."""

Terms = tuple[tuple[int, ...], ...]

Rounding = Literal["never", "correct", "exact if whole", "open"]
"""How far IEEE 754 fixes the bits of a float result. Whole numbers add up in any order."""

ONE, TWO = range(1, 2), range(2, 3)
FIRST, ALL = slice(1), slice(None)


class Tensorial(OnnxOp):
    """An op on tensors whose meaning we know."""

    output_count = ONE
    same_element = FIRST

    terms: ClassVar[Terms] = ()
    """The result as a sum of products of operands, as far as scaling goes.

    Gemm is `((0, 1), (2,))`: scaling one operand of every term scales the result.
    """
    positive_only: ClassVar[bool] = False
    """Whether `terms` holds only for positive factors."""
    rounding: ClassVar[Rounding] = "open"

    x = Input(0)

    def linear_terms(self) -> Terms:
        """`terms`, given this op's attributes and operand count."""
        return self.terms


class Pointwise(Tensorial):
    """Each element of the result depends on the same element of each broadcast operand."""

    commutative: ClassVar[bool] = False


class Unary(Pointwise):
    input_count = ONE

    idempotent: ClassVar[bool] = False


class Binary(Pointwise):
    input_count = TWO
    same_element = ALL

    neutral: ClassVar[int | None] = None
    """The second operand that leaves the first as it is."""
    broadcasts_first: ClassVar[bool] = True
    """Whether the first operand may be the smaller one."""

    y = Input(1)


class Variadic(Pointwise):
    same_element = ALL
    commutative = True

    def linear_terms(self) -> Terms:
        return tuple((index,) for index in range(len(self.operands)))


class Predicate(Pointwise):
    """The result is boolean, whatever the operands are."""


class Comparison(Binary, Predicate): ...


class Logical(Pointwise):
    """Operands and result are boolean."""


class Movement(Tensorial):
    """Copies elements of its data, and computes nothing."""

    terms = ((0,),)
    rounding = "never"


class Reshaping(Movement):
    """Keeps the elements and their order, and changes only the shape."""


class WithAxes(Tensorial):
    input_count = range(1, 3)

    axes_attribute = integers("axes")
    axes_input = OptionalInput(1)

    @property
    def axes(self) -> Ints:
        return self.axes_input or self.axes_attribute


class Reduction(WithAxes):
    keeps_a_single_element: ClassVar[bool] = False
    """Whether one element is reduced to itself."""

    keepdims = integer(1)
    noop_with_empty_axes = integer(0)


class Rowwise(Tensorial):
    """Softmax and its kin: each element depends on one row of the input."""

    input_count = ONE

    axis_attribute = integer(None, "axis")

    @property
    def flattens(self) -> bool:
        """Before opset 13, a row is all axes from `axis` on."""
        return self.spelled_opsets is not None or opset_of(self) < 13

    @property
    def axis(self) -> int:
        return self.attr("axis", 1 if self.flattens else -1)


class Windowed(Tensorial):
    """Slides a window over the axes that follow batch and channel."""

    auto_pad = string("NOTSET")
    dilations = integers()
    kernel_shape = integers()
    pads = integers()
    strides = integers()


class Pooling(Windowed):
    input_count = ONE
    terms = ((0,),)

    ceil_mode = integer(0)


class GlobalPooling(Tensorial):
    input_count = ONE
    terms = ((0,),)


class Convolution(Windowed):
    input_count = range(2, 4)
    same_element = ALL
    terms = ((0, 1), (2,))

    weight = Input(1)
    bias = OptionalInput(2)
    group = integer(1)


class Normalization(Tensorial):
    """Normalizes its input, then applies a gain and a bias."""

    terms = ((1,), (2,))

    gain = Input(1)
    bias = OptionalInput(2)


class ChannelNormalization(Normalization):
    """The gain and bias are vectors along axis 1."""


class TrailingNormalization(Normalization):
    """Normalizes over the axes from `axis` on. The gain and bias broadcast."""

    axis = integer(-1)


class ShapeQuery(Tensorial):
    """Reads the shape of its input and none of the elements."""

    input_count = ONE
    same_element = None


class Draws(MemoryEffect):
    """A random result is a new thing each time: it may be dropped, but never merged."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        if isinstance(op, Random) and not op.is_random:
            return set()
        return {EffectInstance(MemoryEffectKind.ALLOC, result) for result in op.results}


class Random(OnnxOp):
    traits = traits(Draws())

    @property
    def is_random(self) -> bool:
        return True
