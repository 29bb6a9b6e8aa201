"""The ops on tensors that rewrites reason about. One class serves every opset."""

from xdsl.utils.exceptions import VerifyException

from xrewrite.dialects.onnx.base import (
    Attr,
    Input,
    OptionalInput,
    integer,
    integers,
    real,
    string,
)
from xrewrite.dialects.onnx.elements import Element
from xrewrite.dialects.onnx.families import (
    ALL,
    ONE,
    TWO,
    Binary,
    ChannelNormalization,
    Convolution,
    Ints,
    Logical,
    Movement,
    Pointwise,
    Pooling,
    Predicate,
    Random,
    Reduction,
    Reshaping,
    Rowwise,
    ShapeQuery,
    Tensorial,
    Terms,
    TrailingNormalization,
    Unary,
    WithAxes,
)

# Arithmetic


class AddOp(Binary):
    neutral = 0
    rounding = "correct"
    commutative = True
    terms = ((0,), (1,))


class SubOp(Binary):
    neutral = 0
    rounding = "correct"
    terms = ((0,), (1,))


class MulOp(Binary):
    neutral = 1
    rounding = "correct"
    commutative = True
    terms = ((0, 1),)


class DivOp(Binary):
    """Its term has the divisor too, which takes the reciprocal of a factor."""

    neutral = 1
    rounding = "correct"
    terms = ((0, 1),)


class PowOp(Binary):
    neutral = 1
    rounding = "exact if whole"
    same_element = slice(1)


class NegOp(Unary):
    rounding = "never"
    terms = ((0,),)


class ReluOp(Unary):
    idempotent = True
    rounding = "never"
    terms = ((0,),)
    positive_only = True


class SqrtOp(Unary):
    rounding = "correct"


class ReciprocalOp(Unary):
    rounding = "correct"


class ErfOp(Unary): ...


class TanhOp(Unary): ...


class SigmoidOp(Unary): ...


class NotOp(Unary, Logical): ...


class AndOp(Binary, Logical):
    neutral = 1
    commutative = True


class OrOp(Binary, Logical):
    neutral = 0
    commutative = True


class IsNaNOp(Unary, Predicate): ...


class ClipOp(Pointwise):
    rounding = "never"
    input_count = range(1, 4)
    same_element = ALL


class WhereOp(Pointwise):
    rounding = "never"
    input_count = range(3, 4)
    same_element = slice(1, 3)
    terms = ((1,), (2,))

    chosen = Input(1)
    otherwise = Input(2)


class CastOp(Unary):
    rounding = "correct"
    same_element = None

    to = Attr[Element](Element, ...)


class CastLikeOp(Tensorial):
    input_count = TWO
    same_element = slice(1, 2)

    like = Input(1)


# Products


class MatMulOp(Tensorial):
    rounding = "exact if whole"
    input_count = TWO
    same_element = ALL
    terms = ((0, 1),)

    y = Input(1)


class GemmOp(Tensorial):
    input_count = range(2, 4)
    same_element = ALL
    terms = ((0, 1), (2,))

    y = Input(1)
    bias = OptionalInput(2)
    alpha = real(1.0)
    beta = real(1.0)
    transpose_x = integer(0, "transA")
    transpose_y = integer(0, "transB")


class ConvOp(Convolution): ...


class ConvTransposeOp(Convolution):
    output_padding = integers()
    output_shape = integers()


# Normalization, pooling and reduction


class BatchNormalizationOp(ChannelNormalization):
    input_count = range(5, 6)
    output_count = range(1, 6)

    mean = Input(3)
    variance = Input(4)
    epsilon = real(1e-5)
    training_mode = integer(0)
    spatial = integer(1)


class LayerNormalizationOp(TrailingNormalization):
    input_count = range(2, 4)
    output_count = range(1, 4)


class RMSNormalizationOp(TrailingNormalization):
    input_count = TWO
    same_element = slice(1, 2)


class SoftmaxOp(Rowwise): ...


class MaxPoolOp(Pooling):
    output_count = range(1, 3)
    positive_only = True


class AveragePoolOp(Pooling): ...


class ReduceMeanOp(Reduction):
    keeps_a_single_element = True
    terms = ((0,),)


class DropoutOp(Tensorial, Random):
    input_count = range(1, 4)
    output_count = range(1, 3)
    terms = ((0,),)

    training_mode = OptionalInput(2)

    @property
    def is_random(self) -> bool:
        return self.training_mode is not None


# Quantization


class Quantization(Tensorial):
    input_count = range(2, 4)
    same_element = None

    scale = Input(1)
    zero_point = OptionalInput(2)
    axis = integer(1)
    block_size = integer(0)
    output_dtype = integer(0)


class QuantizeLinearOp(Quantization): ...


class DequantizeLinearOp(Quantization):
    terms = ((1,),)
    positive_only = True  # runtimes expect a positive scale


# Moving data


class IdentityOp(Reshaping, Unary): ...


class ReshapeOp(Reshaping):
    input_count = TWO

    shape = Input(1)
    allowzero = integer(0)


class FlattenOp(Reshaping):
    input_count = ONE

    axis = integer(1)


class SqueezeOp(Reshaping, WithAxes): ...


class UnsqueezeOp(Reshaping, WithAxes):
    def verify_(self) -> None:
        super().verify_()
        if self.axes is None:
            raise VerifyException("it has no axes")


class TransposeOp(Movement):
    input_count = ONE

    perm = integers()

    def permutation(self, rank: int) -> tuple[int, ...]:
        perm = self.perm
        return tuple(reversed(range(rank))) if perm is None else perm

    def verify_(self) -> None:
        super().verify_()
        perm = self.perm or ()
        if sorted(perm) != list(range(len(perm))):
            raise VerifyException(f"perm {list(perm)} is not a permutation")


class ExpandOp(Movement):
    input_count = TWO

    shape = Input(1)


class TileOp(Movement):
    input_count = TWO

    repeats = Input(1)


class SliceOp(Movement):
    input_count = range(1, 6)

    starts_attribute = integers("starts")
    ends_attribute = integers("ends")
    axes_attribute = integers("axes")

    @property
    def bounds(self) -> tuple[Ints, Ints, Ints, Ints]:
        """Starts, ends, axes and steps."""
        if len(self.operands) == 1:
            return self.starts_attribute, self.ends_attribute, self.axes_attribute, None
        return self.input(1), self.input(2), self.input(3), self.input(4)

    def verify_(self) -> None:
        super().verify_()
        if None in self.bounds[:2]:
            raise VerifyException("it needs starts and ends")


class GatherOp(Movement):
    input_count = TWO

    indices = Input(1)
    axis = integer(0)


class ConcatOp(Movement):
    same_element = ALL

    axis = integer()

    def linear_terms(self) -> Terms:
        return tuple((index,) for index in range(len(self.operands)))


class SplitOp(Movement):
    input_count = range(1, 3)
    output_count = range(1, 1 << 31)

    axis = integer(0)
    split_attribute = integers("split")

    @property
    def sizes(self) -> Ints:
        return self.input(1) or self.split_attribute


class PadOp(Movement):
    input_count = range(1, 5)

    mode = string("constant")
    pads_attribute = integers("pads")
    value_attribute = Attr[float](float, 0.0, "value")
    value = OptionalInput(2)
    axes = OptionalInput(3)

    @property
    def pads(self) -> Ints:
        return self.input(1) or self.pads_attribute

    def linear_terms(self) -> Terms:
        return () if self.value_attribute else ((0,), (2,))


# Shapes


class ShapeOp(ShapeQuery):
    start = integer(0)
    end = Attr[int | None](int)


class SizeOp(ShapeQuery): ...


class DimOp(ShapeQuery):
    """One dimension, as a vector. Only onnx-mlir has it."""

    axis = integer(0)


class RangeOp(Tensorial):
    rounding = "correct"
    input_count = range(3, 4)
    same_element = ALL
