"""The value of a linear or cubic Resize, with which vision models fit their position tables."""

from collections.abc import Sequence

import numpy as np

from xrewrite.dialects.onnx.base import OnnxOp, opset_of
from xrewrite.dialects.onnx.elements import Array
from xrewrite.dialects.undecided import NotKnownError, expect, only, require

_UNSUPPORTED = ("antialias", "axes", "exclude_outside")
_MAX_WEIGHTS = 1 << 24


def resize(op: OnnxOp, shapes: Sequence[tuple[int, ...]], x: Array, *rest: Array | None) -> Array:
    require(opset_of(op) >= 11 and x.dtype.kind == "f" and not any(map(op.attr, _UNSUPPORTED)))
    # An infinity would spread by way of the zero weights.
    require(x.size and all(shapes[0]) and np.isfinite(x).all())
    expect(len(shapes[0]) == x.ndim)
    scales = only(rest[1:2])
    if scales is None or not scales.size:
        scales = np.divide(shapes[0], x.shape)
    expect(scales.shape == (x.ndim,) and (scales > 0).all())
    for axis, (old, new, scale) in enumerate(zip(x.shape, shapes[0], scales.tolist())):
        if scale != 1:
            require(new != old)  # some runtimes copy the input
            require(new * old <= _MAX_WEIGHTS)
            x = np.moveaxis(np.tensordot(_weights(op, old, new, scale), x, (1, axis)), 0, axis)
    return x


def _weights(op: OnnxOp, old: int, new: int, scale: float) -> Array:
    """How much of each old position goes into each new one."""
    source = _source_positions(op, old, new, scale)
    taps = np.floor(source)[:, None] + np.arange(-1, 3)
    d = abs(taps - source[:, None])
    match op.attr("mode", "nearest"):
        case "linear":
            shares = np.maximum(1 - d, 0)
        case "cubic":
            a = op.float_attr("cubic_coeff_a", -0.75)
            near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
            shares = np.where(d <= 1, near, far)
        case _:
            raise NotKnownError  # nearest depends on how a runtime rounds positions
    weights = np.zeros((new, old))
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), shares)
    return weights


def _source_positions(op: OnnxOp, old: int, new: int, scale: float) -> Array:
    position = np.arange(new)
    match op.attr("coordinate_transformation_mode", "half_pixel"):
        case "half_pixel":
            return (position + 0.5) / scale - 0.5
        case "pytorch_half_pixel" if new > 1:
            return (position + 0.5) / scale - 0.5
        case "asymmetric":
            return position / scale
        case "align_corners" if new > 1 and new == round(old * scale, 4):
            return position * (old - 1) / (new - 1)
        case _:
            raise NotKnownError
