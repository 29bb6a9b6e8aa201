"""Whether a constant can take a factor without harm."""

from collections.abc import Sequence

import numpy as np

from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import Array
from xrewrite.dialects.onnx.tensors import Splat, Tensor

_MAX_SPREAD = 4
"""Under one scale, the smaller part of a weight then loses two of its eight bits."""


def is_too_uneven(magnitudes: Array) -> bool:
    """Whether parts of one weight with these magnitudes would be hard to quantize together."""
    return bool(abs(magnitudes).max() > _MAX_SPREAD * abs(magnitudes).min())


def harm_of_scaling(tensor: Tensor, factor: Array, summed: Sequence[int]) -> str | None:
    """Why `tensor * factor` can't be stored, if so.

    Elements along the `summed` axes go into one output channel, so only their largest must keep
    its precision.
    """
    if isinstance(tensor, Splat):
        factor, summed = factor.ravel(), ()
        tensor = tensor.reshaped(factor.shape)
    if tensor.size == 0:
        return None
    limits, axes = tensor.element.limits, tuple(summed)
    factor = abs(factor).reshape((1,) * (len(tensor.shape) - factor.ndim) + factor.shape)
    plain = tuple(axis for axis in axes if factor.shape[axis] == 1)
    channels = [1 if axis in axes else size for axis, size in enumerate(tensor.shape)]
    # Without summed axes there are as many channels as elements: judge those a block at a time.
    peaks = np.zeros((2, *channels)) if axes else None
    for index, block in tensor.blocks():
        old = _largest_finite(block, plain)
        with np.errstate(all="ignore"):
            new = old * factor[_within(index, factor.shape)]
        if new.max() > float(limits.max):
            return "overflow"
        if peaks is not None:
            for peak, found in zip(peaks, (old, new)):
                part = peak[_within(index, channels)]
                np.maximum(part, found.max(axes, keepdims=True), out=part)
        elif _vanishes(old, new, float(limits.tiny)):
            return "vanish"
    return (
        "vanish"
        if peaks is not None and _vanishes(peaks[0], peaks[1], float(limits.tiny))
        else None
    )


def _within(index: Sequence[slice], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(None) if size == 1 else part for part, size in zip(index, shape))


def _largest_finite(block: Array, axes: tuple[int, ...]) -> Array:
    sizes = np.abs(block if block.itemsize >= 4 else block.astype(np.float32))
    largest = sizes.max(axes, keepdims=True)
    if not np.isfinite(largest).all():  # a mask's -inf stays what it is
        largest = np.where(np.isfinite(sizes), sizes, 0).max(axes, keepdims=True)
    return np.asarray(largest, np.float64)


def _vanishes(old: Array, new: Array, smallest_normal: float) -> bool:
    return bool(((new < smallest_normal) & (new != old)).any())


def summed_axes(op: OnnxOp, index: int, rank: int) -> list[int]:
    """The axes of a constant whose elements are judged beside each other."""
    if rank == 0:
        return []
    if isinstance(op, families.Convolution) and index == 1:
        channel = isinstance(op, ops.ConvTransposeOp)
        return [axis for axis in range(rank) if axis != channel]
    if isinstance(op, ops.MatMulOp | ops.GemmOp) and index < 2:
        transposed = bool(op.attr("transB" if index else "transA"))
        return [max(rank - 1 - (index != transposed), 0)]
    if isinstance(op, ops.GatherOp):
        return [axis for axis in range(rank) if axis != op.axis % rank]
    is_addend = isinstance(op, ops.AddOp | ops.SubOp) or (
        index == 2 and not isinstance(op, families.Movement)
    )
    return list(range(rank)) if is_addend else []
