"""How time and memory grow: up to 100,000 ops in each format, and a 5 GB model."""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from harness import command, header, measure, row
from onnx import TensorProto, numpy_helper

FLAGS = sys.argv[1:] or ["--scale-fold", "--simplify"]


def layers(count, width, weight):
    """Ten ops a layer: projection, a reshape with computed sizes, a scale, and a way back."""
    text = "".join(
        f"""p{i} = MatMul(x{i}, w{i}) a{i} = Add(p{i}, b{i}) s{i} = Shape<end = 1>(a{i})
        t{i} = Concat<axis = 0>(s{i}, heads) r{i} = Reshape(a{i}, t{i})
        u{i} = Transpose<perm = [0, 2, 1]>(r{i}) m{i} = Div(u{i}, k) h{i} = Tanh(m{i})
        f{i} = Flatten(h{i}) x{i + 1} = Add(f{i}, x{i})\n"""
        for i in range(count)
    )
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[N,{width}] x0) => (float[N,{width}] x{count})
        <int64[2] heads = {{2, {width // 2}}}, float k = {{3}}> {{ {text} }}"""
    )
    for i in range(count):
        bias = numpy_helper.from_array(RANDOM.normal(size=width).astype(np.float32), f"b{i}")
        model.graph.initializer.extend([weight(f"w{i}"), bias])
    return model


def wide_concat(count):
    parts = "".join(f"g{i} = Gather<axis = 1>(x, i{i}) " for i in range(count))
    names = ", ".join(f"g{i}" for i in range(count))
    indices = ", ".join(f"int64[1] i{i} = {{{j}}}" for i, j in enumerate(RANDOM.permutation(count)))
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[N,{count}] x) => (float[N,{count}] y)
        <{indices}> {{ {parts} y = Concat<axis = 1>({names}) }}"""
    )


def small_weight(name):
    return numpy_helper.from_array(RANDOM.normal(size=(4, 4)).astype(np.float32), name)


def stored_weight(name, stream, width=8192):
    tensor = TensorProto(name=name, dims=[width, width], data_type=1, data_location=1)
    for key, value in {"location": "large.data", "offset": stream.tell()}.items():
        tensor.external_data.add(key=key, value=str(value))
    block = RANDOM.normal(size=(width // 8, width)).astype(np.float32).tobytes()
    stream.writelines([block] * 8)
    return tensor


def report(label, source):
    target = source.with_stem("out")
    costs = [measure(command(flags, source, target)) for flags in FLAGS]
    row(label, *(cell for seconds, megabytes in costs for cell in (seconds, round(megabytes))))


def build(kind, count, path):
    if kind == "large":
        with open(Path(path).with_name("large.data"), "wb") as stream:
            model = layers(count, 8192, lambda name: stored_weight(name, stream))
    else:
        model = layers(count // 10, 4, small_weight) if kind == "chain" else wide_concat(count)
    Path(path).write_bytes(model.SerializeToString())


def build_apart(*arguments):
    """A child starts with its parent's peak memory, so the parent must stay small."""
    builder = multiprocessing.Process(target=build, args=arguments)
    builder.start()
    builder.join()


RANDOM = np.random.default_rng(0)

if __name__ == "__main__":
    header("Input", *(f"`{flags}`, {unit}" for flags in FLAGS for unit in ("s", "MB")))
    with tempfile.TemporaryDirectory() as name:
        model, text = Path(name) / "in.onnx", Path(name) / "in.mlir"
        for count in (1000, 10_000, 100_000):
            build_apart("chain", count, model)
            report(f"{count:,} ops, .onnx", model)
            measure(command("", model, text))
            report(f"{count:,} ops, .mlir", text)
        for count in (1000, 10_000):
            build_apart("concat", count, model)
            report(f"concat of {count:,}", model)
        build_apart("large", 19, model)
        report("5.1 GB, every weight scaled", model)
