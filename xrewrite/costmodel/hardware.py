"""Hardware profiles: a machine's peaks, and how near each kind of kernel comes to them."""

import os
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from xrewrite import entry_points
from xrewrite.atomic import replacing
from xrewrite.costmodel.work import Kind
from xrewrite.errors import ModelError, UsageError, located

FORMAT = 2
DEVICES = ("cpu", "gpu")
SHIPPED = ("cpu", "cpu-openvino", "h100-sxm", "h200", "a100", "rtx-3080ti", "mi300x", "ascend-910b")
_PROFILES = Path(__file__).with_name("profiles")

BITS = {
    dtype: bits
    for bits, dtypes in {
        64: "float64 int64 uint64",
        32: "float32 int32 uint32",
        16: "float16 bfloat16 int16 uint16",
        8: "float8 int8 uint8 bool",
        4: "float4 int4 uint4",
    }.items()
    for dtype in dtypes.split()
}

RELATED = {
    Kind.MATRIX_VECTOR: Kind.MATRIX,
    Kind.CONVOLUTION: Kind.MATRIX,
    Kind.UNFOLDED_CONVOLUTION: Kind.CONVOLUTION,
    Kind.POINTWISE_CONVOLUTION: Kind.CONVOLUTION,
    Kind.ATTENTION: Kind.MATRIX,
    Kind.MULTI_HEAD_ATTENTION: Kind.ATTENTION,
    Kind.GROUP_QUERY_ATTENTION: Kind.ATTENTION,
    Kind.SKIP_NORM: Kind.NORM,
    Kind.DEPTHWISE: Kind.POOLING,
    Kind.TRANSCENDENTAL: Kind.POINTWISE,
    Kind.SELECT: Kind.POINTWISE,
    Kind.REDUCTION: Kind.NORM,
    Kind.NORM: Kind.POINTWISE,
    Kind.SOFTMAX: Kind.NORM,
    Kind.POOLING: Kind.TRANSCENDENTAL,
    Kind.TRANSPOSE: Kind.POINTWISE,
    Kind.COPY: Kind.TRANSPOSE,
    Kind.CONCAT: Kind.COPY,
    Kind.STRIDED_CONCAT: Kind.CONCAT,
    Kind.GATHER: Kind.COPY,
    Kind.STRIDED_GATHER: Kind.GATHER,
}
"""Whose parameters a kind takes if it has none of its own."""


def _between(low: float, high: float, default: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Kernel:
    """How one kind of kernel runs. The fields are keys of the file: see docs/hardware.md."""

    floor_us: float = _between(0.0, 1e4, 2.0)
    compute_efficiency: float = _between(1e-4, 1.0, 0.7)
    memory_efficiency: float = _between(1e-4, 1.0, 0.85)
    cache_efficiency: float = _between(1e-4, 1.0, 0.7)
    overlap: float = _between(1.0, 8.0, 2.0)
    tensor_ns: float = _between(0.0, 1e6, 0.0)
    row_ns: float = _between(0.0, 1e6, 0.0)
    element_ns: float = _between(0.0, 1e6, 0.0)
    step_ns: float = _between(0.0, 1e6, 0.0)
    operand_ns: float = _between(0.0, 1e6, 0.0)
    split_us: float = _between(0.0, 1e4, 2.0)
    wave_rounding: float = _between(0.0, 1.0, 0.5)
    tile_rows: int = _between(1, 4096, 1)
    tile_columns: int = _between(1, 4096, 1)
    tile_sizes: int = _between(1, 12, 1)


@dataclass(frozen=True)
class Hardware:
    """The fields are keys of the file. The properties give them in bytes and seconds."""

    name: str
    vector_tflops: Mapping[str, float]
    matrix_tflops: Mapping[str, float] = field(default_factory=dict[str, float])
    bandwidth_gb_per_s: float = _between(1e-3, 1e7, 10.0)
    cache_mib: float = _between(0.0, 1e6, 0.0)
    cache_speedup: float = _between(1.0, 100.0, 3.0)
    cache_usable: float = _between(0.01, 1.0, 0.8)
    cache_sharpness: float = _between(0.5, 16.0, 4.0)
    units: int = _between(1, 10**6, 1)
    measured: bool = False
    fit_peaks: bool = False
    """Whether calibration finds peaks, bandwidth and cache size, as no data sheet gives them."""
    device: str = "cpu"
    """`gpu` stands for any accelerator."""
    timed_in: tuple[str, ...] = ()
    """The runtimes that the kernels' times are from."""
    threads: int = _between(1, 1024, 1)
    """How many a CPU's kernels were timed on."""
    sources: tuple[str, ...] = ()
    kernels: Mapping[str, Kernel] = field(default_factory=dict[str, Kernel])
    """By kind, as "matrix", or by kind and width of the element type, as "matrix-32bit"."""

    @cached_property
    def bandwidth(self) -> float:
        return self.bandwidth_gb_per_s * 1e9

    @cached_property
    def cache_bytes(self) -> int:
        return round(self.cache_mib * 2**20)

    def peak(self, dtype: str, matrix: bool) -> float:
        """In FLOP/s."""
        table, key = self.peak_entry(dtype, matrix)
        return getattr(self, table)[key] * 1e12

    def peak_entry(self, dtype: str, matrix: bool) -> tuple[str, str]:
        """The table and key of the peak that serves a type: at worst, float32 on vector units."""
        for table in ("matrix_tflops", "vector_tflops") if matrix else ("vector_tflops",):
            for key in _spellings(dtype):
                if key in getattr(self, table):
                    return table, key
        if matrix and "float32" in self.matrix_tflops:
            return "matrix_tflops", "float32"
        return "vector_tflops", "float32"

    def kernel(self, kind: Kind, dtype: str) -> Kernel:
        for key in kernel_keys(kind, dtype):
            if key in self.kernels:
                return self.kernels[key]
        return _default_kernel(kind)


@cache
def _spellings(dtype: str) -> tuple[str, ...]:
    """uint8 runs as int8 does, bfloat16 as float16, and float8_e4m3fn as any float8."""
    return dtype, dtype.lstrip("ub").partition("_")[0]


@cache
def kernel_keys(kind: Kind, dtype: str) -> tuple[str, ...]:
    """The tables that may describe a kernel, the most specific first."""
    own = f"{kind}-{BITS.get(dtype.partition('_')[0], 32)}bit", kind.value
    return own + kernel_keys(RELATED[kind], dtype) if kind in RELATED else own


@cache
def _default_kernel(kind: Kind) -> Kernel:
    return Kernel(floor_us=0.0) if kind is Kind.VIEW else Kernel()


RANGES: dict[str, tuple[float, float]] = {
    each.name: each.metadata["range"]
    for each in (*fields(Kernel), *fields(Hardware))
    if each.metadata
} | {"tflops": (1e-6, 1e7)}

_BORROWED = (
    "kernels",
    "cache_speedup",
    "cache_usable",
    "cache_sharpness",
    "device",
    "timed_in",
)


def profile_path(name_or_path: str) -> Path:
    """A profile that is shipped or that an extension adds, or else a file."""
    path = _PROFILES / f"{name_or_path}.toml" if name_or_path in SHIPPED else Path(name_or_path)
    if path.suffix or len(path.parts) > 1 or os.path.isfile(path):
        return path
    if name_or_path not in (added := entry_points.profiles()):
        names = ", ".join([*SHIPPED, *added])
        raise UsageError(f"unknown hardware {name_or_path!r}: give a TOML file or one of {names}")
    return added[name_or_path]


def load_hardware(name_or_path: str) -> Hardware:
    path = profile_path(name_or_path)
    with located(path):
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ModelError(f"not a TOML file: {error}") from None
        return _parse({"name": path.stem} | document)


def save_hardware(hardware: Hardware, path: str | os.PathLike[str]) -> None:
    """The file appears whole or not at all."""
    import tomli_w  # only calibration writes profiles

    document = {"format": FORMAT} | asdict(hardware)
    document["kernels"] = {
        name: {key: v for key, v in table.items() if v != getattr(_inherited(name, {}), key)}
        for name, table in asdict(hardware)["kernels"].items()
    }
    with located(path), replacing(Path(path)) as stream:
        tomli_w.dump(document, stream)


def _inherited(table: str, lent: Mapping[str, Kernel]) -> Kernel:
    """What the keys that a kernel's table leaves out are."""
    return lent.get(table) or _default_kernel(Kind(table.partition("-")[0]))


def _parse(document: dict[str, Any]) -> Hardware:
    version = document.pop("format", None)
    if type(version) is int and version > FORMAT:
        raise ModelError(f"format: {version} needs a newer xrewrite; this one reads {FORMAT}")
    if type(version) is not int or version < 1:
        raise ModelError(f"format: expected the line `format = {FORMAT}`")
    quirks = {key: document.pop(key) for key in _QUIRKS if key in document and version == 1}
    _table(document, "", ["borrows", *(each.name for each in fields(Hardware))])

    base = Hardware("", {})
    if (lender := document.pop("borrows", None)) is not None:
        if lender not in SHIPPED:
            raise ModelError(f"borrows: expected one of {', '.join(SHIPPED)}, not {lender!r}")
        lent = load_hardware(lender)
        base = replace(base, **{key: getattr(lent, key) for key in _BORROWED})

    tables: dict[str, Any] = {
        key: _peaks(document.pop(key, {}), f"{key}.") for key in ("vector_tflops", "matrix_tflops")
    }
    tables["kernels"] = _kernels(document.pop("kernels", {}), base.kernels)
    hardware = replace(base, **tables, **_scalars(document, "", base))
    if "bandwidth_gb_per_s" not in document:
        raise ModelError("bandwidth_gb_per_s: missing")
    if "float32" not in hardware.vector_tflops:
        raise ModelError("vector_tflops.float32: missing")
    if hardware.device not in DEVICES:
        raise ModelError(f"device: expected {' or '.join(DEVICES)}, not {hardware.device!r}")
    return _migrated(hardware, quirks) if version == 1 else hardware


_QUIRKS = {"runtime_fuses": "onnxruntime", "strided_views": "pytorch"}
"""Format 1 had a key for the behavior of each runtime that kernels were then timed in."""


def _migrated(hardware: Hardware, quirks: dict[str, Any]) -> Hardware:
    """Format 1 names its threads only among its sources, and its device not at all."""
    for key, value in quirks.items():
        if type(value) is not bool:
            raise ModelError(f"{key}: expected true or false, not {value!r}")
    names = (name for key, name in _QUIRKS.items() if quirks.get(key, name in hardware.timed_in))
    fitted = re.search(r"\((\w+), ([1-9]\d{0,2}) threads?,", " ".join(hardware.sources))
    has_many_units = hardware.units > 1 and "float16" in hardware.matrix_tflops
    is_gpu = has_many_units or (fitted is not None and not fitted[1].upper().startswith("CPU"))
    return replace(
        hardware,
        timed_in=tuple(names),
        device="gpu" if is_gpu else hardware.device,
        threads=int(fitted[2]) if fitted else hardware.threads,
    )


def _peaks(table: Any, prefix: str) -> dict[str, float]:
    return {
        dtype: _number(peak, prefix + dtype, RANGES["tflops"], float)
        for dtype, peak in _table(table, prefix, BITS).items()
    }


def _kernels(tables: Any, lent: Mapping[str, Kernel]) -> dict[str, Kernel]:
    names = {key for kind in Kind for dtype in BITS for key in kernel_keys(kind, dtype)}
    kernels = dict(lent)
    for name, table in _table(tables, "kernels.", sorted(names)).items():
        prefix, base = f"kernels.{name}.", _inherited(name, lent)
        kernels[name] = replace(base, **_scalars(_table(table, prefix, asdict(base)), prefix, base))
    return kernels


def _table(table: Any, prefix: str, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ModelError(f"{prefix.rstrip('.')}: expected a table, not {table!r}")
    for key in table:
        if key not in known:
            from difflib import get_close_matches

            hints = (f"; did you mean {near}?" for near in get_close_matches(key, known, 1))
            raise ModelError(f"{prefix}{key}: unknown key{''.join(hints)}")
    return table


def _scalars(table: dict[str, Any], prefix: str, defaults: object) -> dict[str, Any]:
    """Each value must have the type of its default."""
    values: dict[str, Any] = {}
    for key, value in table.items():
        expected = type(getattr(defaults, key))
        if key in RANGES:
            value = _number(value, prefix + key, RANGES[key], expected)
        elif expected is tuple and type(value) is list and all(type(v) is str for v in value):
            value = tuple(value)
        elif type(value) is not expected:
            wanted = {bool: "true or false", str: "a string", tuple: "a list of strings"}[expected]
            raise ModelError(f"{prefix}{key}: expected {wanted}, not {value!r}")
        values[key] = value
    return values


def _number(value: Any, key: str, limits: tuple[float, float], expected: type) -> float:
    low, high = limits
    if type(value) not in (int, expected) or not low <= value <= high:
        wanted = "a whole number" if expected is int else "a number"
        raise ModelError(f"{key}: expected {wanted} from {low:g} to {high:g}, not {value!r}")
    return expected(value)
