"""Nodes, attention scales and bytes that each tool leaves. Run tool_cost.py first."""

import statistics

import onnx
from harness import PEERS, corpus_arguments, header, output_of, row


def graph(path):
    return onnx.load(path, load_external_data=False).graph


def nodes(path):
    return sum(node.op_type != "Constant" for node in graph(path).node)


def size(path):
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def attention_scales(path):
    """Each Mul or Div by a constant just before or after a product that feeds a Softmax."""
    body = graph(path)
    producers = {name: node for node in body.node for name in node.output}
    varying = {value.name for value in body.input}
    for node in body.node:
        if node.op_type != "Shape" and not varying.isdisjoint(node.input):
            varying.update(node.output)

    def count(name, past_product):
        """The scales on the way up, or None where no product is found."""
        node = producers.get(name)
        kind, inputs = (node.op_type, [n for n in node.input if n in varying]) if node else ("", [])
        if kind == "MatMul" and not past_product:
            return sum(count(n, True) for n in inputs)
        is_scale = kind in ("Mul", "Div") and len(inputs) == 1
        if is_scale or kind in (
            "Cast",
            *(("Transpose", "Reshape") if past_product else ("Add", "Where")),
        ):
            counts = [
                c
                for n in inputs[: 1 if past_product else None]
                if (c := count(n, past_product)) is not None
            ]
            return is_scale + max(counts) if counts else None
        return 0 if past_product else None

    return sum(count(node.input[0], False) or 0 for node in body.node if node.op_type == "Softmax")


args = corpus_arguments(__doc__)
header(
    *("Model", "Attention scales", "Best peer", "`--scale-fold`"),
    *("Nodes", "Best peer", "`--simplify`", "Ratio", "Size"),
)
ratios = []
for model in args.models:
    peers = [path for peer in PEERS if (path := output_of(peer, model)).exists()]
    folded, simplified = output_of("--scale-fold", model), output_of("--simplify", model)
    best, ours = min(map(nodes, peers)), nodes(simplified)
    scales = attention_scales(model), min(map(attention_scales, peers)), attention_scales(folded)
    row(model.stem, *scales, nodes(model), best, ours, ours / best, size(simplified) / size(model))
    ratios += [] if model.stem.startswith("clicks") else [ours / best]
print(f"\nGeometric mean of the ratio, click models aside: {statistics.geometric_mean(ratios):.3f}")
