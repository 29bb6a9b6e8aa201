"""Timing single kernels of every kind on this machine, for fitting a hardware profile."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr, FunctionType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.analysis.facts import Facts
from xrewrite.checking.session import RunError, Session
from xrewrite.checking.timing import interleaved
from xrewrite.costmodel.counting import work_of
from xrewrite.costmodel.work import Work, evaluated
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import OPSETS, OnnxOp
from xrewrite.dialects.onnx.catalog import op_class
from xrewrite.dialects.onnx.elements import INT64, Array, element_of
from xrewrite.dialects.onnx.history import first_opset_of
from xrewrite.dialects.onnx.structure import ConstantOp, CustomOp, NoValueOp, ReturnOp
from xrewrite.dialects.onnx.tensors import tensor_of
from xrewrite.dialects.onnx.types import UNKNOWN, tensor_type
from xrewrite.rewrites.engine.target import SessionOptions, Target

_COLD_BYTES = 100e6
"""Weights of this size, read in turn, have left any cache when they are needed again."""

_OPSET = 18
"""Unless an op is newer. Any runtime that is supported loads it."""
_RANDOM = np.random.default_rng(0)


class Weight(NamedTuple):
    array: Array


class Kernel(NamedTuple):
    op_type: str
    inputs: Sequence[Array | Weight | None]
    attributes: Mapping[str, Any] = {}
    outputs: int = 1
    chained: bool = False
    """Whether each copy reads the one before, with the runtime's optimizations on."""


def _floats(*shape: int) -> Array:
    return np.resize(_RANDOM.normal(0, 0.1, 4099).astype(np.float32), shape)


def _ints(*numbers: int) -> Weight:
    return Weight(np.array(numbers, np.int64))


def _products() -> Iterator[Kernel]:
    for rows, depth, columns in [
        *[(1, 576, 1536), (1, 2048, 512), (2, 768, 768), (8, 512, 1024), (32, 384, 1536)],
        *[(32, 768, 3072), (128, 576, 576), (128, 1536, 576), (512, 768, 768), (1024, 384, 1536)],
        *[(16, 1024, 1024), (48, 1536, 576), (96, 1024, 1024), (512, 1024, 1024)],
        *[(1, 64, 64), (32, 128, 64), (512, 256, 64), (1, 3072, 64), (64, 3072, 64)],
    ]:
        yield Kernel("MatMul", [_floats(rows, depth), Weight(_floats(depth, columns))])
    for heads, rows, depth, columns in [
        *[(12, 32, 64, 32), (12, 32, 32, 32), (24, 256, 64, 256), (24, 256, 256, 32)],
        *[(6, 1024, 64, 1024), (6, 1024, 1024, 64), (9, 1, 64, 128), (18, 1, 1024, 64)],
    ]:
        yield Kernel("MatMul", [_floats(heads, rows, depth), _floats(heads, depth, columns)])
    for rows, depth, columns in [(1, 768, 768), (32, 384, 1536), (32, 384, 384), (512, 1536, 384)]:
        weight = Weight((_floats(depth, columns) * 100).astype(np.int8))
        yield Kernel("MatMulInteger", [np.ones((rows, depth), np.uint8), weight])


def _convolutions() -> Iterator[Kernel]:
    for channels, side, window, groups in [
        *[(64, 56, 3, 1), (256, 14, 3, 1), (512, 7, 3, 1), (128, 56, 1, 1), (512, 14, 1, 1)],
        *[(1024, 7, 1, 1), (96, 56, 3, 96), (384, 14, 3, 384), (192, 28, 7, 192)],
    ]:
        weight = Weight(_floats(channels, channels // groups, window, window))
        attributes = {"group": groups, "pads": [window // 2] * 4}
        yield Kernel("Conv", [_floats(1, channels, side, side), weight], attributes, chained=True)
    for channels, pixels in [
        (768, 1),
        (768, 4),
        (1024, 16),
        (768, 32),
        (1024, 48),
        (1024, 96),
        (1024, 512),
        (64, 16),
    ]:
        inputs = [_floats(1, channels, 1, pixels), Weight(_floats(channels, channels, 1, 1))]
        yield Kernel("Conv", inputs, chained=True)
    for channels, length, window in [(192, 40, 3), (256, 100, 5), (64, 6000, 7), (32, 20000, 3)]:
        inputs = [_floats(1, channels, 1, length), Weight(_floats(channels, channels, 1, window))]
        yield Kernel("Conv", inputs, {"pads": [0, window // 2] * 2}, chained=True)
    for channels, length, window in [
        (192, 40, 1),
        (192, 160, 5),
        (128, 1500, 3),
        (32, 20000, 7),
        (384, 1500, 3),
    ]:
        inputs = [_floats(1, channels, length), Weight(_floats(channels, channels, window))]
        yield Kernel("Conv", inputs, {"pads": [window // 2] * 2})
    for channels, length in [(256, 150), (64, 4000)]:
        inputs = [_floats(1, channels, length), Weight(_floats(channels, channels // 2, 8))]
        yield Kernel("ConvTranspose", inputs, {"strides": [4]})


def _attentions() -> Iterator[Kernel]:
    for batch, heads, groups, queries, keys, size in [
        *[(1, 12, 12, 32, 32, 64), (1, 8, 8, 8, 8, 32), (4, 8, 8, 192, 192, 64)],
        *[(2, 12, 12, 384, 384, 32), (1, 4, 4, 1024, 1024, 64), (8, 8, 2, 64, 64, 64)],
        *[(1, 8, 2, 1, 100, 64), (4, 16, 4, 1, 1024, 64), (4, 4, 4, 4, 1024, 64)],
    ]:
        qkv = [_floats(batch, n, h * size) for n, h in [(queries, heads), *[(keys, groups)] * 2]]
        mask = _floats(batch, 1, queries, keys)
        yield Kernel("Attention", [*qkv, mask], {"q_num_heads": heads, "kv_num_heads": groups})
        if heads == groups:
            inputs = [*qkv, None, None, mask]
            yield Kernel("com.microsoft.MultiHeadAttention", inputs, {"num_heads": heads})
        if queries == keys:
            lengths = np.full(batch, keys - 1, np.int32), np.array(keys, np.int32)
            counts = {"num_heads": heads, "kv_num_heads": groups}
            yield Kernel(
                "com.microsoft.GroupQueryAttention", [*qkv, None, None, *lengths], counts, 3
            )


def _streams(rows: int, width: int) -> Iterator[Kernel]:
    x, vector = _floats(rows, width), Weight(_floats(width))
    yield Kernel("Add", [x, x.copy()])
    yield Kernel("Mul", [x, vector])
    yield Kernel("Relu", [x])
    yield Kernel("Tanh", [x])
    yield Kernel("Gelu", [x])
    yield Kernel("IsNaN", [x])
    yield Kernel("Where", [x > 1, Weight(_floats()), x])
    yield Kernel("Cast", [x], {"to": INT64})
    yield Kernel("Softmax", [x])
    yield Kernel("LayerNormalization", [x, vector, vector])
    yield Kernel("com.microsoft.SkipLayerNormalization", [x[None], x[None].copy(), vector, vector])
    yield Kernel("ReduceMean", [x, _ints(-1)])
    yield Kernel("MaxPool", [x.reshape(1, rows, 4, -1)], {"kernel_shape": [2, 2]})
    yield Kernel("Reshape", [x, _ints(-1)])
    yield Kernel("Transpose", [x])
    yield Kernel("Transpose", [x.reshape(rows, 4, -1)], {"perm": [1, 0, 2]})
    yield Kernel("Slice", [x, _ints(0), _ints(width // 2), _ints(1)])
    yield Kernel("Expand", [x.reshape(rows, 1, width), _ints(3, 1)])
    yield Kernel("Split", [x], {"axis": 1, "num_outputs": 2}, outputs=2)
    yield Kernel("Gather", [Weight(_floats(1000, width)), _RANDOM.integers(0, 1000, rows)])
    yield Kernel("Gather", [x, Weight(_RANDOM.permutation(width))], {"axis": 1})
    runs = x.reshape(rows, width // 16, 16)
    yield Kernel("Gather", [runs, Weight(_RANDOM.permutation(width // 16))], {"axis": 1})
    for count in (2, 16) if rows > 512 else (2, 128):
        yield Kernel("Concat", [x.copy() for _ in range(count)], {"axis": 1})


def kernels() -> Iterator[Kernel]:
    yield from _products()
    yield from _convolutions()
    yield from _attentions()
    for rows, width in [
        (1, 16),
        (32, 16),
        (512, 16),
        (32, 384),
        (256, 256),
        (1024, 768),
        (3072, 1024),
    ]:
        yield from _streams(rows, width)


def _module(kernel: Kernel, copies: int, *, are_outputs: bool = False) -> tuple[ModuleOp, OnnxOp]:
    """Copies of one node, and the first of them.

    Nothing reads their results, unless they `are_outputs`. Then each has inputs of its own too, so
    that an optimizer can neither drop nor merge them.
    """
    fed = _fed(kernel, copies if are_outputs else 1)
    function = FuncOp("main", ([tensor_type(element_of(a).type, a.shape) for a in fed], []))
    body, nodes, arguments = function.body.block, list[OnnxOp](), cycle(function.args)
    properties = {key: from_python(value) for key, value in kernel.attributes.items()}
    domain, _, op_type = kernel.op_type.rpartition(".")
    opset = _OPSET if domain else max(_OPSET, first_opset_of(op_type))
    cls = CustomOp if domain else op_class(op_type, opset)
    properties = CustomOp.wrap(domain, op_type, properties) if domain else properties
    for number in range(copies):
        operands = list[SSAValue]()
        for given in kernel.inputs:
            if isinstance(given, Weight):
                # Runtimes share equal weights.
                array = given.array if given.array.ndim < 2 else np.roll(given.array, number)
                body.add_op(constant := ConstantOp.of(tensor_of(array)))
                operands.append(constant.output)
            elif given is None:
                body.add_op(nothing := NoValueOp.of())
                operands.append(nothing.output)
            else:
                operands.append(next(arguments))
        if kernel.chained and nodes:
            operands[0] = nodes[-1].output
        nodes.append(
            cls(operands=operands, result_types=[UNKNOWN] * kernel.outputs, properties=properties)
        )
    outputs = [node.output for node in (nodes if are_outputs else nodes[-1:])]
    body.add_ops([*nodes, ReturnOp(operands=outputs)])
    function.function_type = FunctionType.from_lists(body.arg_types, [UNKNOWN] * len(outputs))
    return ModuleOp([function], {OPSETS: DictionaryAttr({"": from_python(opset)})}), nodes[0]


def _fed(kernel: Kernel, times: int) -> list[Array]:
    return [array for array in kernel.inputs if isinstance(array, np.ndarray)] * times


def time_kernel(
    kernel: Kernel, target: Target, options: SessionOptions
) -> tuple[Work[int], float] | None:
    """The time that one more copy of the node adds to a run. None if the target lacks the op."""
    counted = work_of(_module(kernel, 1)[1], Facts())
    assert counted is not None
    work = evaluated(counted, lambda dim: dims.evaluate(dim, lambda _: 0))
    weights = sum(given.array.nbytes for given in kernel.inputs if isinstance(given, Weight))
    copies = min(max(round(1e-3 / (work.flops * 1e-11 + work.bytes * 5e-11 + 5e-7)), 3), 64)
    if work.product and weights >= 1 << 20 and work.flops < 64 * weights:
        copies, work = math.ceil(_COLD_BYTES / weights), work._replace(cold_bytes=weights)
    options = options._replace(optimize=kernel.chained)
    are_outputs = not (target.runs_as_written or kernel.chained)
    with ExitStack() as stack:
        runs = []
        try:
            for count in (1, 1 + copies):
                module, _ = _module(kernel, count, are_outputs=are_outputs)
                session = stack.enter_context(Session(module, target, options))
                feed = dict(zip(session.input_names, _fed(kernel, count)))
                runs.append(session.repeater(feed))
            few, many = interleaved(runs, rounds=9, least_seconds=0.008)
        except RunError:
            return None
    return work, max(statistics.median(b - a for a, b in zip(few, many)) / copies, 1e-8)
