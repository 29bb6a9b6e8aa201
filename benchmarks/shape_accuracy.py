"""Compare the inferred shape of every value with the one that onnxruntime produces."""

import numpy as np
import onnx
import onnxruntime
from harness import corpus_arguments, header, row, workloads

from xrewrite.analysis import dims
from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx import graphs
from xrewrite.formats import loading
from xrewrite.registry import make_context


def shape_session(path):
    """A session whose outputs are the shapes of all values, and the names of those values."""
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    for name in names:
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [f"shape of {name}"]))
        model.graph.output.add(name=f"shape of {name}")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options), names


def feeds(path, inputs):
    """Each workload, and the first one cut so that every dynamic dimension is 1."""
    samples = [dict(np.load(workload)) for workload in workloads(path)]
    ones = {}
    for info in inputs:
        lengths = {axis: 2 if name == "total" else 1 for axis, name in info.dim_names}
        array = samples[0][info.name]
        ones[info.name] = array[tuple(slice(lengths.get(axis)) for axis in range(array.ndim))]
    return [*samples, ones]


args = corpus_arguments(__doc__)
header("Model", "Shapes compared", "Wrong", "Unranked", "With a size that is its own unknown")
for path in args.models:
    module = loading.load(make_context(), path).module
    block, facts = graphs.main_graph(module).body.block, Facts()
    facts.converge(module)
    inputs = graphs.signature_of(block).inputs
    shapes = {info.name: facts.shape(value) for info, value in zip(inputs, block.args)}
    for op in list(block.ops)[:-1]:
        shapes |= {info.name: facts.shape(r) for info, r in zip(op.result_infos, op.results)}
    session, names = shape_session(path)
    compared = wrong = unranked = opaque = 0
    for feed in feeds(path, inputs):
        sizes = {}
        actual = [(name, array.shape) for name, array in feed.items()]
        for name, found in [*actual, *zip(names, map(tuple, session.run(None, feed)))]:
            if (shape := shapes[name]) is None:
                unranked += 1
                continue
            for dim, size in zip(shape, found):  # a symbol gets its value where it first stands
                if (atom := dims.as_atom(dim)) and not atom.args:
                    sizes.setdefault(atom, int(size))
            compared += 1
            wrong += tuple(dims.evaluate(dim, sizes.__getitem__) for dim in shape) != found
            opaque += any(leaf.kind == "unknown" for dim in shape for leaf in dims.leaves(dim))
    row(path.stem, compared, wrong, unranked, opaque)
