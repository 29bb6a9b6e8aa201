"""`-O`, then one of onnxruntime's tools that lower precision, then `-O --runtime onnxruntime`:
how fast is that, beside the tool alone? Each error is against the original in float32."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from harness import command, corpus_arguments, header, mean_row, measure, row, speeds, workloads
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def dynamic(source, target, feed):
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)


def static_qdq(source, target, feed):
    quantization.quantize_static(source, target, OneSample(feed))


def four_bits(source, target, feed):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def half(source, target, feed):
    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.topological_sort()
    onnx.save(model.model, target)


def lowered(tool, source, target, feed):
    try:
        tool(source, target, feed)
    except Exception as error:
        print(f"{tool.__name__} fails on {source.name}: {str(error)[:150]}")
    return target.exists()


logging.disable(logging.WARNING)
args = corpus_arguments(__doc__, repeats=7)
header("Workload", "Tool", "Alone, over the original", "With ours, over alone", "Errors")
rows = []
for model in args.models:
    sample = min(workloads(model), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as name:
        folder, feed, paths = Path(name), dict(np.load(sample)), {}
        first = folder / "optimized.onnx"
        assert measure(command("-O", model, first))
        tools = [dynamic, static_qdq, four_bits, half]
        for tool in tools:
            alone, middle, ours = (folder / f"{tool.__name__}-{step}.onnx" for step in range(3))
            if lowered(tool, model, alone, feed) and lowered(tool, first, middle, feed):
                assert measure(command("-O --runtime onnxruntime", middle, ours))
                paths |= {f"{tool.__name__} alone": alone, tool.__name__: ours}
        for timed in speeds(model, paths, args.repeats, only=[sample]):
            for tool in (tool.__name__ for tool in tools):
                if (alone := timed.speeds.get(f"{tool} alone")) is not None:
                    gain = timed.speeds.get(tool, 0.0) / alone
                    errors = (timed.errors.get(key, np.nan) for key in (f"{tool} alone", tool))
                    row(timed.workload, tool, alone, gain, " and ".join(f"{e:.2g}" for e in errors))
                    rows.append([alone, gain or 1e-9])
mean_row("Geometric mean |", rows)
row("Worst |", *map(min, zip(*rows)))
