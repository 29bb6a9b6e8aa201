import gzip
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from xrewrite.costmodel.traces import read_trace
from xrewrite.costmodel.work import Kind
from xrewrite.errors import ModelError

SAMPLES = Path(__file__).parents[3] / "shared" / "attention" / "traces"
SDP = "aten::_scaled_dot_product"
PUBLIC = "aten::scaled_dot_product_attention"
FLASH = f"{SDP}_flash_attention"

# 2 heads, 4 queries, 8 keys, head size 16.
BNSD = (1, 2, 4, 16), (1, 2, 8, 16), (1, 2, 8, 16)
BSND = (1, 4, 2, 16), (1, 8, 2, 16), (1, 8, 2, 16)
FLOPS_PER_PAIR = 2 * 2 * 32
DENSE, TOP_LEFT, BOTTOM_RIGHT = 32, 10, 26


def event(category, name, start, duration, thread=1, **args):
    place = {"pid": 1, "tid": thread, "ts": start, "dur": duration}
    return {"ph": "X", "cat": category, "name": name, **place, "args": args}


def op(name, *leading, at=None, start=0, duration=100, thread=1, dtype="c10::BFloat16"):
    """An argument is a shape, a scalar's text, or None. `at` has the later ones by position."""
    given = dict(enumerate(leading)) | (at or {})
    slots = [given.get(i) for i in range(max(given) + 1)]
    args = {
        "External id": start + 1,
        "Input Dims": [slot if type(slot) is tuple else [] for slot in slots],
        "Input type": [{tuple: dtype, str: "Scalar"}.get(type(slot), "") for slot in slots],
        "Concrete Inputs": [slot if type(slot) is str else "" for slot in slots],
    }
    return event("cpu_op", name, start, duration, thread, **args)


def launch(correlation, time, start, duration, thread=1, by="cuda_runtime", work="kernel"):
    return [
        event(by, "launch", time, 1, thread, correlation=correlation),
        event(work, "work", start, duration, 7, correlation=correlation),
    ]


def mm(**options):
    return op("aten::mm", (2, 3), (3, 5), **options)


def encoded(*events):
    return json.dumps({"traceEvents": events}).encode()


@pytest.fixture
def read(tmp_path):
    def read_events(*events):
        (tmp_path / "trace.json").write_bytes(encoded(*events))
        return read_trace(tmp_path / "trace.json")

    return read_events


@pytest.mark.skipif(not SAMPLES.exists(), reason="the sample traces are not in the project")
@pytest.mark.parametrize("model", ["gaunernst", "Falconsai", "Qwen"])
def test_recorded_trace(model):
    (path,) = SAMPLES.glob(f"{model}*.json.gz")
    expected = json.loads((SAMPLES / "expected.json").read_text())["traces"][path.name]
    trace = read_trace(path)
    assert {call.op for call in trace.calls} == set(expected["ops"])
    assert trace.unknown == trace.warnings == []
    for name, totals in expected["ops"].items():
        calls = [call for call in trace.calls if call.op == name]
        flops = totals.get("flops_exact", totals["total_flops"])
        without_bias = totals.get("flops_without_bias", flops)
        assert len(calls) == totals["count"]
        assert sum(call.work.flops for call in calls) == flops
        assert sum(call.work.matrix_flops for call in calls) == without_bias
        assert sum(call.work.bytes for call in calls) == totals["total_bytes"]
        measured = sum(call.measured_seconds for call in calls)
        assert measured * 1e6 == pytest.approx(totals["gpu_time_us"], abs=0.05)
    assert trace.gpu_seconds * 1e6 == pytest.approx(expected["tracelens_gpu_busy_us"], abs=0.05)
    unlinked = expected["unlinked_gpu_events"]["sum_of_dur_us"]
    assert trace.unlinked_seconds * 1e6 == pytest.approx(unlinked, abs=0.05)


# Attention


@pytest.mark.parametrize(
    ("name", "shapes", "dropout", "causal", "scale", "flag", "pairs"),
    [
        (PUBLIC, BNSD, 4, 5, 6, "True", TOP_LEFT),
        (f"{SDP}_attention_math", BNSD, 4, 5, 7, "True", DENSE),
        (FLASH, BNSD, 3, 4, 6, "False", DENSE),
        (FLASH, BNSD, 3, 4, 6, "True", BOTTOM_RIGHT),
        (FLASH, BNSD, 6, 7, 9, "True", BOTTOM_RIGHT),  # the quantized overload
        (f"{FLASH}_for_cpu", BNSD, 3, 4, 6, "True", TOP_LEFT),
        (f"{SDP}_efficient_attention", BNSD, 5, 6, 7, "True", TOP_LEFT),
        (f"{SDP}_cudnn_attention", BNSD, 5, 6, 8, "True", TOP_LEFT),
        (f"{FLASH}_backward", BNSD, 10, 11, 14, "True", BOTTOM_RIGHT),
        (f"{FLASH}_for_cpu_backward", BNSD, 6, 7, 9, "True", TOP_LEFT),
        (f"{SDP}_efficient_attention_backward", BNSD, 9, 11, 12, "True", TOP_LEFT),
        (f"{SDP}_cudnn_attention_backward", BNSD, 13, 14, 15, "True", TOP_LEFT),
        ("aten::_flash_attention_forward", BSND, 7, 8, 10, "True", BOTTOM_RIGHT),
        ("aten::_flash_attention_backward", BSND, 10, 11, 14, "True", BOTTOM_RIGHT),
        ("aten::_efficient_attention_forward", BSND, 8, 9, 11, "0", DENSE),
        ("aten::_efficient_attention_forward", BSND, 8, 9, 11, "1", TOP_LEFT),
        ("aten::_efficient_attention_backward", BSND, 11, 14, 16, "2", BOTTOM_RIGHT),
    ],
)
def test_attention_operator(read, name, shapes, dropout, causal, scale, flag, pairs):
    backward = name.endswith("backward")
    tensors = shapes[:backward] + shapes
    trace = read(op(name, *tensors, at={dropout: "0.", causal: flag, scale: "0.25"}))
    (call,) = trace.calls
    assert call.work.flops == pairs * FLOPS_PER_PAIR * (2.5 if backward else 1)
    assert (call.work.kind, call.work.dtype, trace.warnings) == (Kind.ATTENTION, "bfloat16", [])


def test_mask_counts_at_its_stored_size(read):
    plain, masked = read(
        op(PUBLIC, *BNSD, None, "0.", "False"),
        op(PUBLIC, *BNSD, (1, 1, 4, 8), "0.", "False", start=200),
    ).calls
    assert masked.work.bytes - plain.work.bytes == 2 * 32


def test_leading_axes_broadcast(read):
    (call,) = read(op(PUBLIC, (3, 5, 2, 4, 16), (8, 16), (8, 16), None, "0.", "False")).calls
    assert call.work.product == (30, 4, 8, 16)


@pytest.mark.parametrize(("left", "right", "pairs"), [("1", "0", 8), ("1", "-1", 14)])
def test_flash_window(read, left, right, pairs):
    at = {7: "0.", 8: "False", 11: left, 12: right}
    (call,) = read(op("aten::_flash_attention_forward", *BSND, at=at)).calls
    assert call.work.flops == pairs * FLOPS_PER_PAIR


def test_packed_lengths_are_estimated(read):
    tensors = [(11, 2, 16)] * 3
    trace = read(
        op("aten::_flash_attention_forward", *tensors, (4,), (4,), "6", "6", "0.", "False")
    )
    assert trace.calls[0].work.flops == (36 + 9 + 4) * FLOPS_PER_PAIR
    assert "assumed one of 6 and 2 of about 2" in trace.warnings[0]


@pytest.mark.parametrize(
    ("shapes", "at", "layout", "pairs"),
    [
        (BNSD, {7: (4, 8), 16: "3"}, "BNSD", BOTTOM_RIGHT),
        (BNSD, {16: "3"}, "BNSD", DENSE),
        (BSND, {7: (4, 8), 10: "1", 11: "0", 16: "4"}, "BSND", 8),
        (BSND, {7: (4, 8), 13: "[6]", 16: "5"}, "BSND", 27),
        ([(1, 4, 32), (1, 8, 16), (1, 8, 16)], {}, "BSH", DENSE),
        ([(4, 1, 32), (8, 1, 16), (8, 1, 16)], {}, "SBH", DENSE),
        ([(5, 2, 16)] * 3, {14: "[2, 5]", 15: "[2, 5]"}, "TND", 13),
    ],
)
def test_ascend_forward(read, shapes, at, layout, pairs):
    trace = read(op("npu::npu_fusion_attention", *shapes, "2", at=at))
    assert trace.calls[0].work.flops == pairs * FLOPS_PER_PAIR
    (warning,) = trace.warnings
    assert warning.endswith(f"input_layout is not recorded; assumed {layout}")


def test_ascend_backward(read):
    at = {8: (4, 8), 24: "2"}
    trace = read(op("npu::npu_fusion_attention_grad", *BNSD, BNSD[0], "2", "BNSD", at=at))
    assert (trace.calls[0].work.flops, trace.warnings) == (2.5 * TOP_LEFT * FLOPS_PER_PAIR, [])


@pytest.mark.parametrize("text", ["abc", "", "nan", "1.5"])
def test_bad_dropout_warns_once_for_like_calls(read, text):
    trace = read(*(op(FLASH, *BNSD, text, "True", start=start) for start in (0, 200)))
    (warning,) = trace.warnings
    assert warning.startswith(f"{FLASH}#1 and 1 more: dropout_p ")
    assert warning.endswith("assumed 0.0")
    assert [call.work.flops for call in trace.calls] == [BOTTOM_RIGHT * FLOPS_PER_PAIR] * 2


def test_without_concrete_inputs_attention_is_dense(read):
    call = op(FLASH, *BNSD, "0.", "True")
    del call["args"]["Concrete Inputs"]
    trace = read(call)
    assert trace.calls[0].work.flops == DENSE * FLOPS_PER_PAIR
    assert f"{FLASH}#1: is_causal is not recorded; assumed False" in trace.warnings


# Matrix products


@pytest.mark.parametrize(
    ("name", "shapes", "product", "bias_flops", "elements_moved"),
    [
        ("mm", [(2, 3), (3, 5)], (1, 2, 5, 3), 0, 31),
        ("addmm", [(5,), (2, 3), (3, 5)], (1, 2, 5, 3), 10, 36),
        ("baddbmm", [(), (4, 2, 3), (4, 3, 5)], (4, 2, 5, 3), 40, 125),
        ("mv", [(2, 3), (3,)], (1, 2, 1, 3), 0, 11),
        ("dot", [(3,), (3,)], (1, 1, 1, 3), 0, 7),
        ("matmul", [(6, 1, 2, 3), (4, 3, 5)], (24, 2, 5, 3), 0, 336),
        ("linear", [(4, 2, 3), (5, 3), None], (1, 8, 5, 3), 0, 79),
    ],
)
def test_matrix_operator(read, name, shapes, product, bias_flops, elements_moved):
    work = read(op(f"aten::{name}", *shapes, dtype="float")).calls[0].work
    assert (work.kind, work.product, work.bytes) == (Kind.MATRIX, product, 4 * elements_moved)
    assert work.flops - work.matrix_flops == bias_flops


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (op("aten::mm", (2, 3), (4, 5)), "[2, 3] and [4, 5] can't be multiplied"),
        (op("aten::bmm", (2, 2, 3), (3, 3, 5)), "don't broadcast"),
        (op("aten::mm", ((2, 3),), (3, 5)), "no plain shape"),
        (op("aten::mm", (2, 3)), "no plain shape"),
        (mm(dtype="c10::Novel"), "c10::Novel"),
        (op(FLASH, *BNSD[:2], (1, 2, 9, 16)), "value [1, 2, 9, 16]"),
        (op("flash_attn::_flash_attn_forward", *BSND), "no formula"),
        (event("cpu_op", "aten::mm", 0, 1), "record_shapes=True"),
    ],
)
def test_call_without_a_cost_is_listed(read, call, reason):
    trace = read(call, op("aten::relu", (2,), start=200))
    ((name, cause),) = trace.unknown
    assert name.startswith(call["name"]) and reason in cause and not trace.calls


# Nesting and GPU time


@pytest.mark.parametrize(
    ("chain", "counted"),
    [
        ([PUBLIC, FLASH, "aten::_flash_attention_forward"], 1),
        ([PUBLIC, f"{SDP}_attention_math", "aten::matmul", "aten::bmm"], 1),
        ([PUBLIC, "aten::bmm"], 0),
        ([PUBLIC, f"{SDP}_fused_attention_overrideable"], 0),
        (["ScaledDotProductFlashAttentionBackward0", FLASH], 1),
        (["aten::linear", "aten::matmul", "aten::mm"], 2),
        (["aten::bmm", "aten::addmm_"], 0),
        (["aten::bmm", "aten::bmm"], 1),
    ],
)
def test_nested_calls_count_once(read, chain, counted):
    square = [(1, 2, 4, 4)] * 3
    calls = [op(name, *square, start=i, duration=100 - 2 * i) for i, name in enumerate(chain)]
    trace = read(*reversed(calls), *launch(1, 50, 900, 7))
    assert [(call.name, call.measured_seconds) for call in trace.calls] == [
        (f"{chain[counted]}#{counted + 1}", 7e-6)
    ]
    assert not trace.unknown


def test_every_product_in_a_wrapper_counts(read):
    wrapper = op("aten::matmul", (2, 3), (3, 5))
    trace = read(wrapper, mm(start=10, duration=10), mm(start=20, duration=10))
    assert [call.name for call in trace.calls] == ["aten::mm#11", "aten::mm#21"]


def test_gpu_time_follows_launches(read):
    events = [
        mm(),
        mm(start=10, duration=10, thread=2),
        *launch(1, 5, 1000, 10),
        *launch(2, 15, 1005, 10, by="cuda_driver", work="gpu_memset"),
        *launch(3, 15, 2000, 3, thread=2),
        *launch(4, 150, 50, 20),  # runs during the first call, but isn't launched by it
        event("kernel", "earlier", 0, 9, correlation=99),
        event("gpu_user_annotation", "step", 0, 5000, correlation=1),
    ]
    random.Random(0).shuffle(events)
    trace = read(*events)
    assert [call.measured_seconds for call in trace.calls] == [15e-6, 3e-6]
    assert (trace.gpu_seconds, trace.unlinked_seconds) == (38e-6, 9e-6)


# Files


@pytest.mark.parametrize("name", ["t.json", "T.JSON", "t.json.gz", "T.JSON.GZ"])
def test_names_and_encodings(tmp_path, name):
    data = b"\xef\xbb\xbf" + encoded(mm(), event("x", "BAD", 0, 1)).replace(b"BAD", b"\xff")
    (tmp_path / name).write_bytes(gzip.compress(data) if name[-1] in "zZ" else data)
    assert len(read_trace(tmp_path / name).calls) == 1


def test_brackets_in_strings_are_not_nesting(read):
    assert len(read(mm(), *[event("python_function", '\\"[{' * 999 + "\\", 0, 1)] * 50).calls) == 1


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("t.json", b"", "empty"),
        ("t.json", encoded(mm())[:-20], "cut short"),
        ("t.json", b"hello", "not valid JSON"),
        ("t.json", b"[1, 2]", "no traceEvents"),
        ("t.json", b'{"traceEvents": 3}', "no traceEvents"),
        ("t.json", encoded(3), r"traceEvents\[0\] is not a profiler event"),
        ("t.json", encoded(mm() | {"ts": "soon"}), "not a profiler event"),
        ("t.json", encoded({"ph": "X", "cat": "kernel"}), "has no 'ts'"),
        ("t.json", b'{"traceEvents":' + b"[" * 10**6, "nests"),
        ("t.json", encoded(event("cpu_op", "aten::mm", 0, 1)), "record_shapes=True"),
        ("t.json.gz", b"", "empty"),
        ("t.json.gz", encoded(mm()), "Not a gzipped file"),
        ("t.json.gz", gzip.compress(encoded(mm()))[:-20], "cut short"),
        ("t.json", None, "No such file"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_bad_file(tmp_path, name, data, cause):
    path = tmp_path / name
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(ModelError) as raised:
        read_trace(path)
    place, _, message = str(raised.value).partition(": ")
    assert place == str(path) and "\n" not in message and len(message) < 200
    assert re.search(cause, message)


def test_import_is_light():
    program = "import sys, xrewrite.costmodel.traces; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "xdsl", "onnx"} & set(modules)
