"""Hardware profiles, the predictor, and fitting one to timings."""

import itertools
import json
import random
import re
from dataclasses import replace
from pathlib import Path
from statistics import mean

import pytest

from xrewrite.costmodel.calibration import cross_validate, fit
from xrewrite.costmodel.hardware import SHIPPED, Hardware, Kernel, load_hardware, save_hardware
from xrewrite.costmodel.predictor import predict
from xrewrite.costmodel.timings import read_timings
from xrewrite.costmodel.work import Kind, Work
from xrewrite.errors import ModelError, UsageError

DATA = Path(__file__).parents[2] / "benchmarks" / "data"
MINIMAL = "format = 1\nbandwidth_gb_per_s = 100\nvector_tflops.float32 = 2\n"


def profile(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_text(text, encoding="utf-8")
    return load_hardware(str(path))


def matmul(rows, columns, depth, dtype="float32"):
    flops, moved = 2 * rows * columns * depth, 4 * (rows * depth + (rows + depth) * columns)
    return Work(Kind.MATRIX, dtype, flops, moved, flops, (1, rows, columns, depth), rows * columns)


def streaming(kind, rows, width):
    return Work(kind, "float32", rows * width, 8 * rows * width, elements=rows * width, rows=rows)


def mean_error(samples, hardware):
    return mean(abs(predict(work, hardware).seconds / seconds - 1) for work, seconds in samples)


# Profiles


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_profiles_round_trip(name, tmp_path):
    hardware = load_hardware(name)
    assert hardware.name == name and hardware.sources
    save_hardware(hardware, tmp_path / "copy.toml")
    assert load_hardware(str(tmp_path / "copy.toml")) == hardware


def test_three_lines_suffice_also_after_a_bom(tmp_path):
    hardware = profile(tmp_path, "\ufeff" + MINIMAL)
    assert (hardware.name, hardware.bandwidth, hardware.measured) == ("mine", 1e11, False)
    assert hardware.peak("int8", matrix=True) == 2e12


def test_peaks_serve_related_types():
    h100 = load_hardware("h100-sxm")
    assert h100.peak("uint8", True) == h100.peak("float8_e4m3fn", True) == pytest.approx(1978.9e12)
    assert h100.peak("float32", True) == h100.peak("int64", False) == pytest.approx(66.9e12)


def test_a_borrowed_kernel_can_be_amended(tmp_path):
    hardware = profile(tmp_path, MINIMAL + 'borrows = "h100-sxm"\nkernels.matrix.floor_us = 9')
    lent = load_hardware("h100-sxm").kernels["matrix"]
    assert hardware.kernel(Kind.CONVOLUTION, "float16") == replace(lent, floor_us=9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 3\nnovel = 1", "format: 3 needs a newer xrewrite"),
        ("units = 1", "format: expected the line `format = 2`"),
        (MINIMAL + "runtime_fuses = 1", "runtime_fuses: expected true or false"),
        (
            MINIMAL.replace("format = 1", "format = 2") + "runtime_fuses = true",
            "runtime_fuses: unknown key",
        ),
        (MINIMAL + 'device = "tpu"', "device: expected cpu or gpu"),
        ("format = ", "not a TOML file"),
        ("format = 1\nvector_tflops.float32 = 2", "bandwidth_gb_per_s: missing"),
        ("format = 1\nbandwidth_gb_per_s = 2", "vector_tflops.float32: missing"),
        (MINIMAL + "cache_mb = 3", "cache_mb: unknown key; did you mean cache_mib?"),
        (MINIMAL + "cache_mib = nan", "cache_mib: expected a number from 0"),
        (MINIMAL + "units = 1.5", "units: expected a whole number"),
        (MINIMAL + "units = true", "units: expected a whole number"),
        (MINIMAL + "measured = 1", "measured: expected true or false"),
        (MINIMAL + "sources = [1]", "sources: expected a list of strings"),
        (MINIMAL + 'borrows = "tpu"', "borrows: expected one of cpu"),
        (MINIMAL + "matrix_tflops = 3", "matrix_tflops: expected a table"),
        (MINIMAL + "matrix_tflops.int8 = 0", "matrix_tflops.int8: expected a number"),
        (MINIMAL + "kernels.matmul.floor_us = 1", "kernels.matmul: unknown key"),
        (MINIMAL + "kernels.norm.memory_efficiency = 80", "kernels.norm.memory_efficiency: exp"),
    ],
)
def test_a_bad_profile_names_file_key_and_cause(text, cause, tmp_path):
    with pytest.raises(ModelError, match=re.escape(f"mine.toml: {cause}")):
        profile(tmp_path, text)


def test_absent_profiles(tmp_path):
    with pytest.raises(UsageError, match=r"'h100'.*h100-sxm"):
        load_hardware("h100")
    with pytest.raises(ModelError, match=r"absent\.toml: No such file"):
        load_hardware(str(tmp_path / "absent.toml"))


# The predictor


def test_bounds():
    works = matmul(4096, 4096, 4096), streaming(Kind.POINTWISE, 10**5, 10**3), matmul(1, 8, 8)
    bounds = [predict(work, load_hardware("h100-sxm")).bound for work in works]
    assert bounds == ["compute", "memory", "launch"]


def test_a_view_is_free_only_on_a_gpu():
    view = Work(Kind.VIEW, "float32", 0, 0)
    assert predict(view, load_hardware("h100-sxm")).seconds == 0
    assert predict(view, load_hardware("cpu")).seconds > 0


def test_cold_bytes_come_from_memory():
    hardware = Hardware("toy", {"float32": 1e3}, bandwidth_gb_per_s=1, cache_mib=100)
    work = Work(Kind.COPY, "float32", 0, 10**6)
    cold = predict(work._replace(cold_bytes=10**6), hardware).seconds
    assert predict(work, hardware).seconds < 1e-3 < cold


@pytest.mark.parametrize("name", SHIPPED)
def test_more_work_never_takes_less_time(name):
    hardware, sizes = load_hardware(name), [0, *(round(1.3**n) for n in range(45))]
    series = [[streaming(kind, n, 512) for n in sizes] for kind in Kind]
    for dtype in ("float32", "float16"):
        series += zip(
            *(
                [matmul(*shape, dtype) for shape in itertools.permutations((n, 96, 1000))]
                for n in sizes
            )
        )
    for works in series:
        times = [predict(work, hardware).seconds for work in works]
        assert all(0 <= a <= b * 1.02 for a, b in itertools.pairwise(times))


# Calibration


def test_fit_finds_a_planted_cpu_despite_outliers():
    start = Hardware("cpu", {"float32": 0.05}, cache_mib=8, fit_peaks=True)
    kernels = {
        "matrix": Kernel(floor_us=4),
        "pointwise": Kernel(floor_us=0.8),
        "norm": Kernel(floor_us=1.5, row_ns=40),
    }
    planted = replace(
        start, matrix_tflops={"float32": 0.15, "int8": 0.6}, bandwidth_gb_per_s=25, cache_mib=2
    )
    planted = replace(planted, kernels=kernels)
    dice = random.Random(1)
    works = []
    for _ in range(60):
        a, b, c = (round(2 ** dice.uniform(0, 12)) for _ in range(3))
        works += matmul(a, b, c), matmul(b, c, a, "int8")
        works += streaming(Kind.POINTWISE, a, b), streaming(Kind.NORM, c, b)
    exact = [(work, predict(work, planted).seconds) for work in works]
    noisy = [(work, t * (5 if i % 23 == 0 else 1)) for i, (work, t) in enumerate(exact)]

    fitted = fit(noisy, start)
    assert fitted.measured and fitted == fit(noisy, start)
    assert mean_error(exact, fitted) < 0.01 < 0.5 < mean_error(exact, start)
    assert fitted.kernels["norm"].row_ns == pytest.approx(40, rel=0.1)
    assert fitted.kernels["matrix"].floor_us == pytest.approx(4, rel=0.05)
    assert fitted.cache_bytes == pytest.approx(planted.cache_bytes, rel=0.2)
    assert fitted.peak("int8", True) / fitted.peak("float32", True) == pytest.approx(4, rel=0.1)


def test_fit_keeps_the_data_sheet_and_what_was_not_timed():
    start = load_hardware("a100")
    fitted = fit([(streaming(Kind.NORM, 8, 8), 9e-6)], start)
    assert (fitted.bandwidth, fitted.matrix_tflops) == (start.bandwidth, start.matrix_tflops)
    assert fitted.kernels["matrix"] == start.kernels["matrix"]
    assert fitted.kernels["norm"].floor_us > 2 * start.kernels["norm"].floor_us


def test_h100_error():
    samples = read_timings(DATA / "h100-sxm.jsonl")
    assert mean_error(samples, load_hardware("h100-sxm")) < 0.08
    assert mean(cross_validate(samples, load_hardware(str(DATA / "h100-sxm.toml")), 3)) < 0.10


# Timings

ROW = {"op": "MatMul", "dtype": "bf16", "inputs": [[2, 3], [3, 5]], "us": 2}


def test_timings_are_counted_as_graphs_are(tmp_path):
    (tmp_path / "t.jsonl").write_text(f"\ufeff{json.dumps(ROW)}\n\n", encoding="utf-8")
    work = Work(Kind.MATRIX, "bfloat16", 60, 62, 60, (1, 2, 5, 3), 10)
    assert read_timings(tmp_path / "t.jsonl") == [(work, 2e-6)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([], "not a JSON object"),
        ({"op": "Add"}, "dtype: missing"),
        (ROW | {"us": 0}, "us: expected a positive number"),
        (ROW | {"dtype": "half"}, "dtype: unknown type 'half'"),
        (ROW | {"op": "Matmul"}, "op: unknown op 'Matmul'"),
        (ROW | {"inputs": [[-1]]}, "inputs: expected a list of shapes"),
        (ROW | {"copies": 0}, "copies: expected 1 to"),
        (ROW | {"inputs": [[2, 3]]}, "can't count MatMul of [[2, 3]]"),
        (ROW | {"op": "Transpose", "perm": {"a": 1}}, "can't count Transpose"),
    ],
)
def test_a_bad_timing_names_file_and_line(row, cause, tmp_path):
    (tmp_path / "t.jsonl").write_text(f"{json.dumps(ROW)}\n{json.dumps(row)}\n")
    with pytest.raises(ModelError, match=re.escape(f"t.jsonl:2: {cause}")):
        read_timings(tmp_path / "t.jsonl")
