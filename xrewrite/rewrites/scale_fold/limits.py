"""The guards that keep a moved scale from overflowing, vanishing or touching what isn't ours."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from xdsl.ir import BlockArgument, OpResult, SSAValue

from xrewrite.analysis.factors import BlockedError, Factor, fits
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.uses import readers
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import FLOAT16, Element
from xrewrite.dialects.onnx.graphs import input_info
from xrewrite.dialects.onnx.labels import info_of
from xrewrite.dialects.onnx.tensors import Computed, Splat, Tensor
from xrewrite.rewrites.weights import harm_of_scaling, is_too_uneven, summed_axes

_HALF_RANGE = (2.0**-5, 1.0)
"""float16 has no room above, and little below: 2^-5 admits attention heads of up to 1,024."""
_WIDE_RANGE = (2.0**-40, 2.0**24)


class WeightError(BlockedError):
    """A constant can't take its factor. The message names the constant."""


def name_of(value: SSAValue) -> str:
    if isinstance(value, BlockArgument):
        name = input_info(value).name
    else:
        name = info_of(cast(OpResult, value)).name
    return repr(name) if name else f"%{value.name_hint or '?'}"


def is_overridable(value: SSAValue) -> bool:
    return isinstance(value, BlockArgument) and input_info(value).default is not None


def why_not_constant(value: SSAValue) -> str:
    if is_overridable(value):
        return f"{name_of(value)} is an initializer that the caller may override"
    return f"{name_of(value)} is an input"


def check_intermediate(factor: Factor, element: Element) -> None:
    smallest, largest = _HALF_RANGE if element is FLOAT16 else _WIDE_RANGE
    sizes = abs(factor)
    if sizes.max() > largest * (1 + 1e-12):
        raise BlockedError(f"an intermediate value would grow, and might overflow {element.name}")
    if sizes.min() < smallest:
        raise BlockedError(
            f"an intermediate value would shrink, and might vanish in {element.name}"
        )


def widened(tensor: Tensor, factor: Factor) -> Tensor:
    """A constant that its user broadcasts, at a size that can hold `factor`."""
    if fits(factor.shape, tensor.shape):
        return tensor
    shape = np.broadcast_shapes(tensor.shape, factor.shape)
    if np.prod(shape) > max(tensor.size, factor.size):
        raise WeightError("a constant would have to grow")
    if isinstance(tensor, Splat):
        return tensor.reshaped(shape)
    return Computed(tensor.element, shape, lambda: np.broadcast_to(tensor.array(), shape))


def check_even(constants: Mapping[SSAValue, Factor], facts: Facts) -> None:
    for value, factor in constants.items():
        if (facts.rank(value) or 0) > 1 and is_too_uneven(factor):
            raise WeightError(f"only a part of {name_of(value)} would take it, and quantize badly")


def check_constants(
    constants: Mapping[SSAValue, Factor],
    copies: Mapping[tuple[OnnxOp, int], Factor],
    facts: Facts,
) -> None:
    uses = [
        ((cast(OnnxOp, use.operation), use.index), factor)
        for value, factor in constants.items()
        for use in readers(value)
    ]
    for (op, index), factor in (*copies.items(), *uses):
        value = op.operands[index]
        tensor = widened(cast(Tensor, facts.tensor(value)), factor)
        summed = summed_axes(op, index, len(tensor.shape))
        if harm := harm_of_scaling(tensor, factor, summed):
            raise WeightError(f"{name_of(value)} would {harm} in {tensor.element.name}")
