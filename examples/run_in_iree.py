"""Optimize a model, compile it with IREE, and compare its outputs with onnxruntime's.

usage: run_in_iree.py MODEL.onnx INPUTS.npz
needs: the extras `iree` and `check`
"""

import sys
import tempfile
from pathlib import Path

import iree.compiler
import iree.runtime
import numpy as np

import xrewrite

FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
]


def compiled(model, passes="optimize"):
    """A function from the model's inputs, in order, to a list of its outputs."""
    module = xrewrite.optimize(
        xrewrite.load(model), [passes, "convert-onnx-to-linalg"], fused_kernels=True
    )
    with tempfile.TemporaryDirectory() as folder:
        xrewrite.save(module, path := Path(folder) / "model.mlir")
        program = iree.compiler.compile_file(str(path), extra_args=FLAGS)
    function = iree.runtime.load_vm_flatbuffer(program, driver="local-sync").main_graph

    def run(*inputs):
        results = function(*inputs)
        return [r.to_host().copy() for r in (results if isinstance(results, tuple) else [results])]

    return run


if __name__ == "__main__":
    import onnxruntime

    model, feed = sys.argv[1], dict(np.load(sys.argv[2]))
    session = onnxruntime.InferenceSession(model)
    found = compiled(model)(*(feed[value.name] for value in session.get_inputs()))
    for value, ours, theirs in zip(session.get_outputs(), found, session.run(None, feed)):
        print(f"{value.name}: largest difference {abs(ours - theirs).max():.2g}")
