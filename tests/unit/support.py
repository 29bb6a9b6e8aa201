"""Judging a rewrite from outside: only onnx and onnxruntime touch the models here."""

import itertools
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

from xrewrite.checking import agreement
from xrewrite.rewrites.attention import lowering
from xrewrite.tools import opt

TESTS = Path(__file__).parent.parent
HAZARDS = sorted((TESTS / "hazards").glob("*.onnxtxt"))


def parse(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return onnx.parser.parse_model(text if "ir_version" in text else header + text)


def rewrite(model, *flags, through=()):
    """The model after xrewrite-opt, by way of the given formats."""
    with tempfile.TemporaryDirectory() as folder:
        suffixes = ["onnx", *through, "onnx"]
        paths = [f"{folder}/{i}.{suffix}" for i, suffix in enumerate(suffixes)]
        Path(paths[0]).write_bytes(model.SerializeToString())
        for source, target in itertools.pairwise(paths):
            assert opt.main([source, "-q", "-o", target, *flags]) == 0
        return onnx.load(paths[-1])


def op_types(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def session(model, optimized=False):
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    # In opset 10, ONNX infers that a Slice keeps a symbolic size, and buffers are planned by that.
    options.enable_mem_reuse = model.opset_import[0].version != 10
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def feeds(model):
    """Symbolic dimensions are all 3, and then each combination of 0, 1, 2 and 5."""
    random = np.random.default_rng(0)
    types = {value.name: value.type.tensor_type for value in model.graph.input}
    names = sorted(
        {d.dim_param for t in types.values() for d in t.shape.dim if not d.HasField("dim_value")}
    )
    combinations = itertools.islice(itertools.product((0, 1, 2, 5), repeat=len(names)), 256)
    for sizes in [*[(3,) * len(names)] * 4, *combinations]:
        size_of, feed = dict(zip(names, sizes)), {}
        for name, type in types.items():
            shape = [
                d.dim_value if d.HasField("dim_value") else size_of[d.dim_param]
                for d in type.shape.dim
            ]
            dtype = helper.tensor_dtype_to_np_dtype(type.elem_type)
            values = (
                random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 3, shape)
            )
            feed[name] = np.asarray(values).astype(dtype)
        yield feed


def assert_close(expected, found, tolerance=1e-4):
    for a, b in zip(expected, found, strict=True):
        is_half = getattr(a, "dtype", None) == np.float16
        assert agreement.error(a, b) <= (1e-2 if is_half else tolerance), (a, b)


def assert_same_values(before, after, tolerance=1e-4):
    runners = [(session(before), session(after))]
    if any(
        value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for value in before.graph.input
    ):
        # onnxruntime computes float16 in float32, which hides overflow.
        runners.append((ReferenceEvaluator(before), ReferenceEvaluator(after)))
    for original, rewritten in runners:
        compared = 0
        for feed in feeds(before):
            try:
                expected = original.run(None, feed)
            except Exception:
                continue  # the original refuses these sizes
            assert_close(expected, rewritten.run(None, feed), tolerance)
            compared += 1
        assert compared


def assert_equivalent(before, after, spare_bytes=512):
    onnx.checker.check_model(after, full_check=True)
    assert after.graph.input == before.graph.input
    assert after.graph.output == before.graph.output
    for field in ("doc_string", "domain", "model_version", "metadata_props"):
        assert getattr(after, field) == getattr(before, field)
    assert after.ByteSize() <= before.ByteSize() * 1.1 + spare_bytes
    assert_same_values(before, after)


EVERY_PASS = [
    "--simplify",
    "--scale-fold",
    "--concat-fuse --slice-hoist --bias-fold --idiom-fuse --kernel-select",
    "--attention-fuse --runtime onnxruntime",
    "--infer-shapes",
    "-O",
    "-O --runtime onnxruntime",
    "-p canonicalize,cse,dce",
]


def assert_same_on(before, after, feed, tolerance=1e-4, may_fail=False):
    """In a default session, and in one with its optimizations off."""
    for optimized in (False, True):
        expected, runner = session(before, optimized).run(None, feed), session(after, optimized)
        try:
            found = runner.run(None, feed)
        except Exception:
            if may_fail:
                continue
            raise
        assert_close(expected, found, tolerance)


def only_forms(forms):
    """Of those that the target wants, attention may take only these."""
    names, wanted = {form.name for form in forms}, lowering.candidates
    return mock.patch.object(
        lowering, "candidates", lambda editor: [f for f in wanted(editor) if f.name in names]
    )


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def with_arrays(model, **arrays):
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    return model
