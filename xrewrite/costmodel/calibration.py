"""Fitting a hardware profile to timings, by robust least squares in log time."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from xrewrite.costmodel.hardware import RANGES, Hardware, kernel_keys
from xrewrite.costmodel.predictor import predict
from xrewrite.costmodel.work import Kind, Work

Sample = tuple[Work[int], float]
Array = np.ndarray[Any, np.dtype[Any]]

_NOISE = 0.05
"""Errors in log time count by their square below this, and by their size above it."""
_PULL = 0.03
"""The error in one sample that costs as much as moving a parameter by a factor of e."""
_RESOLUTION = 1e-9
"""In seconds. It keeps the logarithm finite for a kernel that takes no time."""
_SAMPLES_PER_WIDTH = 30
_MAX_STEPS = 60
_NUDGE = 1e-3

_SCALES = {
    "floor_us": 0.3,
    "compute_efficiency": 1e-4,
    "memory_efficiency": 1e-4,
    "cache_efficiency": 1e-4,
    "overlap": 0.1,
    "tensor_ns": 10.0,
    "row_ns": 1.0,
    "element_ns": 0.03,
    "step_ns": 0.3,
    "operand_ns": 0.01,
    "split_us": 1.0,
    "wave_rounding": 0.3,
}
"""A kernel's parameters move by factors above these sizes, and by steps below, down to 0."""


class _Parameter(NamedTuple):
    table: str | None
    """A kernel's name, a table of peaks, or None for a field of the hardware itself."""
    key: str
    start: float
    scale: float = 1e-4

    @property
    def limits(self) -> tuple[float, float]:
        return RANGES.get(self.key, RANGES["tflops"])


def fit(samples: Sequence[Sample], start: Hardware) -> Hardware:
    """Whatever the samples don't determine stays as in `start`. So do units and tile shapes."""
    if not samples:
        return start
    works = [work for work, _ in samples]
    tables = _tables(works, start)
    start = _with_entries(start, works, tables)
    parameters = _parameters(start, works, tables)

    scales = np.array([p.scale for p in parameters])
    origin, low, high = np.arcsinh(np.array([(p.start, *p.limits) for p in parameters]).T / scales)
    measured = _log([max(seconds, 0) for _, seconds in samples])
    by_table = {name: np.flatnonzero(np.array(tables) == name) for name in set(tables)}
    everywhere = np.arange(len(works))

    def errors(point: Array, places: Array) -> Array:
        hardware = _assigned(start, parameters, (np.sinh(point) * scales).tolist())
        return _log([predict(works[i], hardware).seconds for i in places]) - measured[places]

    def residuals(point: Array) -> Array:
        return np.concatenate([errors(point, everywhere), _NOISE * (point - origin)])

    def slopes(point: Array) -> Array:
        """A parameter of one table moves only the errors of that table's samples."""
        now, found = errors(point, everywhere), np.zeros((len(works), len(point)))
        for index, nudge in enumerate(np.eye(len(point)) * _NUDGE):
            places = by_table.get(parameters[index].table or "", everywhere)
            found[places, index] = (errors(point + nudge, places) - now[places]) / _NUDGE
        return np.vstack([found, _NOISE * np.eye(len(point))])

    weights = np.concatenate([np.ones(len(works)), np.full(len(origin), _PULL / _NOISE)])

    def soft_l1(squares: Array) -> Array:
        """With its first two derivatives. scipy's own has no weights."""
        root = np.sqrt(1 + squares)
        return weights * np.array([2 * (root - 1), 1 / root, -0.5 / root**3])

    solve: Any = least_squares  # which has no annotations
    best = solve(
        residuals, origin, slopes, (low, high), loss=soft_l1, f_scale=_NOISE, max_nfev=_MAX_STEPS
    ).x
    best = np.where(best - low < 0.02, low, best)  # an overhead this small only clutters the file
    values = [float(f"{value:.4g}") for value in np.sinh(best) * scales]
    return replace(_assigned(start, parameters, values), measured=True)


def held_out_seconds(
    samples: Sequence[Sample], start: Hardware, folds: Sequence[int]
) -> list[float]:
    """Each sample's time as predicted by a fit to the other folds. `folds` has one per sample."""
    fitted = {
        fold: fit([sample for sample, its in zip(samples, folds) if its != fold], start)
        for fold in set(folds)
    }
    return [predict(work, fitted[fold]).seconds for (work, _), fold in zip(samples, folds)]


def cross_validate(samples: Sequence[Sample], start: Hardware, folds: int = 5) -> list[float]:
    """Each sample's absolute relative error, if `start` was not itself fitted to the samples."""
    predicted = held_out_seconds(samples, start, dealt(len(samples), folds))
    return [abs(guess / seconds - 1) for guess, (_, seconds) in zip(predicted, samples)]


def dealt(count: int, folds: int) -> list[int]:
    """A fold for each of `count` items: shuffled, and the same on every call."""
    return [place % folds for place in random.Random(0).sample(range(count), count)]


def _log(seconds: list[float]) -> Array:
    return np.log(np.array(seconds) + _RESOLUTION)


def _tables(works: Sequence[Work[int]], start: Hardware) -> list[str]:
    """The kernel table that each sample fits.

    Products of different widths run on different units, so they part if there are enough of each.
    """
    keys = [kernel_keys(work.kind, work.dtype)[:2] for work in works]
    counts = Counter(keys)
    commonest = {wide: narrow for (narrow, wide), _ in reversed(counts.most_common())}

    def table(work: Work[int], narrow: str, wide: str) -> str:
        parts = narrow != commonest[wide] and counts[narrow, wide] >= _SAMPLES_PER_WIDTH
        return narrow if narrow in start.kernels or (work.product and parts) else wide

    return [table(work, *pair) for work, pair in zip(works, keys)]


def _with_entries(start: Hardware, works: Sequence[Work[int]], tables: list[str]) -> Hardware:
    """Write out what the samples' kernels and types have so far taken from related ones."""
    kernels = dict(start.kernels)
    for work, table in zip(works, tables):
        kernels.setdefault(table, start.kernel(work.kind, work.dtype))
    matrix = dict(start.matrix_tflops)
    if start.fit_peaks:
        for work in works:
            if work.matrix_flops:
                matrix.setdefault(work.dtype, start.peak(work.dtype, True) / 1e12)
    return replace(start, kernels=kernels, matrix_tflops=matrix)


def _parameters(start: Hardware, works: Sequence[Work[int]], tables: list[str]) -> list[_Parameter]:
    scales = _SCALES | {"row_ns": _SCALES["row_ns"] * start.units}  # rows are dealt to all units
    cache_size = "cache_mib" if start.fit_peaks else "cache_usable"
    parameters = [
        _Parameter(table, key, getattr(start.kernels[table], key), scale)
        for table in sorted(set(tables))
        for key, scale in scales.items()
        if table != Kind.VIEW or key == "floor_us"
    ]
    parameters += (
        _Parameter(None, key, getattr(start, key))
        for key in ("cache_speedup", "cache_sharpness", cache_size)
    )
    if start.fit_peaks:
        peaks = {start.peak_entry(work.dtype, work.matrix_flops > 0) for work in works}
        parameters.append(_Parameter(None, "bandwidth_gb_per_s", start.bandwidth_gb_per_s))
        parameters += (_Parameter(t, key, getattr(start, t)[key]) for t, key in sorted(peaks))
    return parameters


def _assigned(start: Hardware, parameters: list[_Parameter], values: list[float]) -> Hardware:
    changes: dict[str | None, dict[str, Any]] = {}
    for parameter, value in zip(parameters, values):
        changes.setdefault(parameter.table, {})[parameter.key] = value
    return replace(
        start,
        vector_tflops={**start.vector_tflops, **changes.get("vector_tflops", {})},
        matrix_tflops={**start.matrix_tflops, **changes.get("matrix_tflops", {})},
        kernels={name: replace(k, **changes.get(name, {})) for name, k in start.kernels.items()},
        **changes[None],
    )
