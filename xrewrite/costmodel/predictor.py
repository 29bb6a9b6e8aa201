"""The time of one kernel: a roofline with corrections. docs/hardware.md explains each term."""

from math import inf
from typing import Literal, NamedTuple

from xrewrite.costmodel.hardware import Hardware, Kernel
from xrewrite.costmodel.work import ATTENTION_KINDS, Kind, Work

_NS, _US = 1e-9, 1e-6
_FLOPS_PER_ATTENDED_POINT = 4
"""A multiply-add in each of attention's two products."""


class Prediction(NamedTuple):
    seconds: float
    bound: Literal["compute", "memory", "launch"]


def predict(work: Work[int], hardware: Hardware) -> Prediction:
    kernel = hardware.kernel(work.kind, work.dtype)
    launch = kernel.floor_us * _US + work.tensors * kernel.tensor_ns * _NS
    if work.kind is Kind.VIEW:
        return Prediction(launch, "launch")
    compute = _compute_seconds(work, kernel, hardware)
    memory = _memory_seconds(work, kernel, hardware)
    busy, hidden = (compute, memory) if compute > memory else (memory, compute)
    if hidden:
        busy *= (1 + (hidden / busy) ** kernel.overlap) ** (1 / kernel.overlap)
    bound = "launch" if launch >= busy else "compute" if compute > memory else "memory"
    return Prediction(launch + busy, bound)


def _memory_seconds(work: Work[int], kernel: Kernel, hardware: Hardware) -> float:
    warm = max(work.bytes - work.cold_bytes, 0)
    room = hardware.cache_bytes * hardware.cache_usable
    hits = warm / (1 + min(warm / room, 1e9) ** hardware.cache_sharpness) if room else 0.0
    in_cache = max(hardware.cache_speedup * kernel.cache_efficiency, kernel.memory_efficiency)
    return ((work.bytes - hits) / kernel.memory_efficiency + hits / in_cache) / hardware.bandwidth


def _compute_seconds(work: Work[int], kernel: Kernel, hardware: Hardware) -> float:
    seconds = work.rows * kernel.row_ns * _NS / hardware.units
    if work.flops > work.matrix_flops:
        rate = hardware.peak(work.dtype, False) * kernel.compute_efficiency
        seconds += (work.flops - work.matrix_flops) / rate
    if work.matrix_flops:
        rate = hardware.peak(work.dtype, True) * kernel.compute_efficiency
        if work.product is not None and all(work.product):
            return seconds + _tiled_seconds(work, work.product, rate, kernel, hardware.units)
        seconds += work.matrix_flops / rate
    if work.rows:  # however many units there are, one row takes its time
        seconds += work.elements / work.rows * kernel.step_ns * _NS
    return seconds + work.elements * kernel.element_ns * _NS / hardware.units


def _tiled_seconds(
    work: Work[int], product: tuple[int, int, int, int], rate: float, kernel: Kernel, units: int
) -> float:
    """A unit computes one tile of the result at a time. The library picks the fastest shape."""
    batch, rows, columns, depth = product
    height, width = min(kernel.tile_rows, rows), min(kernel.tile_columns, columns)
    flops_per_point, attended = work.matrix_flops / (batch * rows * columns * depth), 1.0
    if attention := work.kind in ATTENTION_KINDS:  # a tile of queries steps through the keys
        columns, depth, width = depth, columns, depth
        # A mask shortens most tiles but not the longest, and those on its edge are computed whole.
        attended = min(flops_per_point / _FLOPS_PER_ATTENDED_POINT + height / (2 * rows), 1)
        flops_per_point = max(flops_per_point, _FLOPS_PER_ATTENDED_POINT)
    per_point, best = flops_per_point * units / rate, inf
    for _ in range(kernel.tile_sizes):
        tiles = batch * -(-rows // height) * -(-columns // width)
        loading = (height + width) * kernel.operand_ns * _NS
        stepping = depth * (height * width * per_point + loading + kernel.step_ns * _NS)
        if 2 * tiles <= units:  # idle units may share the depth, and add up their results
            stepping = min(stepping, stepping / (units // tiles) + kernel.split_us * _US)
        waves = _waves(tiles / units, attended, kernel.wave_rounding)
        best = min(best, waves * (stepping + height * width * kernel.element_ns * _NS))
        if width > height and not attention:
            width = -(-width // 2)
        else:
            height = -(-height // 2)
    return best


def _waves(tiles_per_unit: float, attended: float, rounding: float) -> float:
    """How many whole tiles' time passes until the last unit is done."""
    if tiles_per_unit <= 1:
        return 1
    if attended < 1:  # tiles of unequal length leave a tail, not a part-filled wave
        return max(min(tiles_per_unit * attended + rounding, tiles_per_unit), 1)
    return tiles_per_unit + rounding * (-tiles_per_unit % 1)
