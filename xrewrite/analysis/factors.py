"""Factors: float64 arrays that broadcast to a value, and how they carry over between tensors.

NaN marks a position about which nothing is asked, such as one that a Slice leaves out.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from xrewrite.analysis import dims
from xrewrite.analysis.axes import Axes
from xrewrite.analysis.dims import Shape
from xrewrite.dialects.onnx.elements import Array

Factor = Array

ONE: Factor = np.array(1.0)

_MAX_SIZE = 1 << 20
_ROUNDING = 1e-15


class BlockedError(Exception):
    """The scale can't go this way. The message says why."""


def _misfit() -> BlockedError:
    return BlockedError("the scale varies along an axis that doesn't carry over")


def _check_size(*shapes: tuple[int, ...]) -> None:
    try:
        size = math.prod(np.broadcast_shapes(*shapes))
    except ValueError:
        raise _misfit() from None
    if size > _MAX_SIZE:
        raise BlockedError("the scale would need too many values")


def times(a: Factor, b: Factor) -> Factor:
    if a is ONE or b is ONE:
        return b if a is ONE else a
    if a.ndim and b.ndim:
        _check_size(a.shape, b.shape)
    return np.asarray(a * b)


def inverse(factor: Factor) -> Factor:
    return factor if factor is ONE else np.asarray(1 / factor)


def agree(a: Factor, b: Factor) -> bool:
    if a is b:
        return True
    if a.ndim and b.ndim:
        _check_size(a.shape, b.shape)
    return not (abs(a - b) > _ROUNDING * abs(b)).any()


def is_one(factor: Factor) -> bool:
    return agree(factor, ONE)


def merged(a: Factor, b: Factor) -> Factor:
    if not agree(a, b):
        raise BlockedError("two users need different scales")
    return a if a is b else np.where(np.isnan(a), b, a)


def completions(factor: Factor) -> Iterator[Factor]:
    """Ways to fill the open positions: with 1, then with the value of all the others."""
    if not factor.ndim or not (is_open := np.isnan(factor)).any():
        yield ONE if np.isnan(factor).all() else compact(factor)
        return
    yield compact(np.where(is_open, 1.0, factor))
    given = factor[~is_open]
    if given.size and agree(given, given[0]):
        yield np.asarray(given[0])


def compact(factor: Factor) -> Factor:
    """The same factor, without the axes along which it is constant."""
    for axis, size in enumerate(factor.shape):
        if size > 1:
            first = factor.take([0], axis)
            if agree(factor, first) and (np.isnan(factor) == np.isnan(first)).all():
                factor = first
    leading = next((axis for axis, size in enumerate(factor.shape) if size != 1), factor.ndim)
    return factor.reshape(factor.shape[leading:])


def fits(shape: tuple[int, ...], into: Shape | None) -> bool:
    """Whether broadcasting with `shape` leaves `into` as it is, at every input size."""
    if not shape or into is None:
        return not shape
    pairs = zip(reversed(shape), reversed(into))
    return len(shape) <= len(into) and all(size in (1, dim) for size, dim in pairs)


def _with_rank(factor: Factor, rank: int) -> Factor:
    if factor.ndim > rank:
        raise _misfit()
    return factor.reshape((1,) * (rank - factor.ndim) + factor.shape)


def regroup(factor: Factor, shape: Shape | None, target: Shape | None) -> Factor:
    """The factor of a tensor of `shape`, once that is reshaped to `target`.

    In storage order a factor is a repeating pattern, each value of which covers a run of elements.
    Some static axes of the target must hold a whole number of repetitions.
    """
    factor = compact(factor)
    if not factor.ndim or shape == target:
        return factor
    if shape is None or target is None or not fits(factor.shape, shape):
        raise _misfit()
    first = len(shape) - factor.ndim
    last = max(axis for axis, size in enumerate(factor.shape, first) if size != 1) + 1
    varying, run = dims.static(shape[first:last]), dims.product(shape[last:])
    for end in range(len(target) + 1):
        repeats = dims.exact_quotient(run, dims.product(target[end:]))
        if varying is None or not isinstance(repeats, int) or repeats < 1:
            continue
        period = math.prod(varying) * repeats
        for start in reversed(range(end)):
            holding = dims.static(target[start:end])
            if holding and period and all(holding) and math.prod(holding) % period == 0:
                _check_size(holding)
                pattern = np.broadcast_to(factor.reshape(factor.shape[: last - first]), varying)
                values = np.resize(pattern.ravel().repeat(repeats), holding)
                return compact(values.reshape(holding + (1,) * (len(target) - end)))
    raise _misfit()


def lift(factor: Factor, shape: Shape | None, axes: Axes, label_count: int) -> Factor:
    """A tensor's factor as an array with one axis for each label of an op."""
    if not factor.ndim and not axes.parts:
        return factor
    if not fits(factor.shape, shape):
        raise BlockedError("the scale varies along an axis that is broadcast or dynamic")
    if axes.view is not None:
        factor = regroup(factor, shape, axes.view)
    factor = _with_rank(factor, len(axes.labels))
    varying = [(label, size) for label, size in zip(axes.labels, factor.shape) if size != 1]
    sizes = {label: size for label, size in varying if label is not None}
    if len(sizes) < len(varying):
        raise _misfit()
    lifted = factor.reshape(list(sizes.values())).transpose(np.argsort(list(sizes)))
    lifted = lifted.reshape([sizes.get(label, 1) for label in range(label_count)])
    for label, (positions, extent) in axes.parts.items():
        whole_shape = (*lifted.shape[:label], extent, *lifted.shape[label + 1 :])
        _check_size(whole_shape)
        whole, index = np.full(whole_shape, np.nan), (*[slice(None)] * label, _array(positions))
        whole[index] = lifted
        if not agree(whole[index], lifted):  # a position is taken twice
            raise _misfit()
        lifted = whole
    return lifted


def project(lifted: Factor, shape: Shape | None, axes: Axes) -> Factor:
    """The inverse of `lift`."""
    if not lifted.ndim:
        return lifted
    for label, (positions, _) in axes.parts.items():
        if lifted.shape[label] != 1:
            lifted = lifted.take(_array(positions), label)
    if not lifted.size:
        return ONE
    lifted = _with_rank(compact(lifted), lifted.ndim)
    varying = [label for label, size in enumerate(lifted.shape) if size != 1]
    if not set(varying) <= set(axes.labels):
        raise _misfit()
    order = [varying.index(label) for label in axes.labels if label in varying]
    sizes = [1 if label is None else lifted.shape[label] for label in axes.labels]
    factor = lifted.squeeze().transpose(order).reshape(sizes)
    return compact(factor) if axes.view is None else regroup(factor, axes.view, shape)


def _array(positions: Sequence[int]) -> Array:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return np.array(positions, np.int64)
