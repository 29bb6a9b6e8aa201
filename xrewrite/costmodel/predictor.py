"""The time of one kernel: a roofline with corrections. docs/hardware.md explains each term."""

from typing import Literal, NamedTuple

from xrewrite.costmodel.hardware import Hardware, Kernel
from xrewrite.costmodel.work import Kind, Work

_NS, _US = 1e-9, 1e-6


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
    busy = (compute**kernel.overlap + memory**kernel.overlap) ** (1 / kernel.overlap)
    bound = "launch" if launch >= busy else "compute" if compute > memory else "memory"
    return Prediction(launch + busy, bound)


def _memory_seconds(work: Work[int], kernel: Kernel, hardware: Hardware) -> float:
    warm = max(work.bytes - work.cold_bytes, 0)
    room = hardware.cache_bytes * hardware.cache_usable
    hits = warm / (1 + (warm / room) ** hardware.cache_sharpness) if room else 0.0
    in_cache = hardware.cache_speedup * kernel.cache_efficiency
    return ((work.bytes - hits) / kernel.memory_efficiency + hits / in_cache) / hardware.bandwidth


def _compute_seconds(work: Work[int], kernel: Kernel, hardware: Hardware) -> float:
    overhead = (work.rows * kernel.row_ns + work.elements * kernel.element_ns) * _NS
    seconds = overhead / hardware.units
    if work.flops > work.matrix_flops:
        rate = hardware.peak(work.dtype, False) * kernel.compute_efficiency
        seconds += (work.flops - work.matrix_flops) / rate
    if work.matrix_flops:
        rate = hardware.peak(work.dtype, True) * kernel.compute_efficiency
        seconds += work.matrix_flops / rate
    return seconds
