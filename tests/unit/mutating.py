"""Models that are wrong in one thing: an operand, an attribute, a constant or a declaration."""

import math

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

_INTEGERS = (0, 0, 1, -1, 2, -2, 3, 5, -7, 2**31, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -1.0, 0.5, 2.0, 1e30, math.inf, math.nan)
_ELEMENTS = tuple(
    getattr(TensorProto, name)
    for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT64", "INT32", "UINT8", "BOOL")
)
_OTHER_ELEMENTS = (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.FLOAT8E4M3FN)
# onnx has no schemas for onnxruntime's own ops.
_CONTRIB_ATTRIBUTES = (
    *("axis", "bits", "gather_axis", "group", "kv_num_heads", "local_window_size", "num_heads"),
    *("qkv_hidden_sizes", "strides", "transA", "transBatchA"),
)


def mutated(model, chance):
    """A copy of `model` with one thing changed, and a line that says what. It may still be valid.

    `chance` is a `random.Random`.
    """
    result = onnx.ModelProto.FromString(model.SerializeToString())
    places = [(g, node) for g in _graphs(result.graph) for node in g.node]
    graph, node = chance.choice([p for p in places if p[1].op_type != "Constant"] or places)
    while not (change := chance.choice(_MUTATIONS)(node, graph, result, chance)):
        pass
    return result, f"{node.op_type}: {change}"


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _resized(items, chance, make):
    """A list with one item fewer, one more, one changed, or none at all."""
    items, at = list(items), chance.randrange(len(items) or 1)
    return chance.choice(
        [
            [],
            items[:at] + items[at + 1 :],
            [*items, make()],
            items + items[at : at + 1],
            *[[*items[:at], make(), *items[at + 1 :]]] * 3,
        ]
    )


def _operands(node, graph, model, chance):
    names = [value.name for value in (*graph.input, *graph.initializer)]
    changed = _resized(
        node.input, chance, lambda: chance.choice(["", chance.choice(names or [""])])
    )
    node.input[:] = changed
    return f"inputs {changed}"


def _results(node, graph, model, chance):
    """A result that goes is declared an input, so that its readers still have something."""
    changed = _resized(node.output, chance, lambda: chance.choice(["", "another"]))
    lost = sorted({*node.output} - {*changed, ""})
    model.graph.input.extend(helper.make_tensor_value_info(n, 1, None) for n in lost)
    node.output[:] = changed
    return f"outputs {changed}"


def _attribute_kinds(node):
    kinds = {attribute.name: attribute.type for attribute in node.attribute}
    if onnx.defs.has(node.op_type, node.domain):
        declared = onnx.defs.get_schema(node.op_type, node.domain).attributes
        return {name: int(attribute.type) for name, attribute in declared.items()} | kinds
    return dict.fromkeys(_CONTRIB_ATTRIBUTES, AttributeProto.INT) | kinds


def _attribute(node, graph, model, chance):
    if not (kinds := _attribute_kinds(node)):
        return None
    old = {attribute.name: attribute for attribute in node.attribute}
    name = chance.choice(sorted(old if old and chance.random() < 0.6 else kinds))
    value = helper.get_attribute_value(old[name]) if name in old else None
    integers = value if value and kinds[name] == AttributeProto.INTS else [1, 1]
    text = value if isinstance(value, bytes) else b""
    values = {
        AttributeProto.INT: chance.choice(_INTEGERS),
        AttributeProto.INTS: _resized(integers, chance, lambda: chance.choice(_INTEGERS)),
        AttributeProto.FLOAT: chance.choice(_FLOATS),
        AttributeProto.FLOATS: [chance.choice(_FLOATS)] * chance.randint(1, 4),
        AttributeProto.STRING: bytes(_resized(text, chance, lambda: chance.choice(b"i.,"))),
        AttributeProto.TENSOR: numpy_helper.from_array(np.zeros(chance.randrange(3))),
    }
    if name in old:
        node.attribute.remove(old[name])
        if chance.random() < 0.15:
            return f"no {name}"
    keeps_kind = kinds[name] in values and chance.random() < 0.7
    kind = kinds[name] if keeps_kind else chance.choice(list(values))
    node.attribute.append(helper.make_attribute(name, values[kind], attr_type=kind))
    return f"{name} = {' '.join(str(values[kind]).split())}"


def _constant(node, graph, model, chance):
    tensors = [
        *(t for g in _graphs(model.graph) for t in g.initializer if t.name in node.input),
        *(
            attribute.t
            for source in graph.node
            if source.op_type == "Constant" and source.output[0] in node.input
            for attribute in source.attribute
            if attribute.HasField("t")
        ),
    ]
    if not tensors:
        return None
    tensor = chance.choice(tensors)
    array = np.array(numpy_helper.to_array(tensor))
    way = chance.choice(["shape", "type", "value", "value"])
    with np.errstate(all="ignore"):
        if way == "shape" or not array.size or array.dtype.kind not in "fi":
            array = np.resize(array, _resized(array.shape, chance, lambda: chance.randrange(4)))
        elif way == "type":
            element = chance.choice(_ELEMENTS + _OTHER_ELEMENTS)
            dtype = helper.tensor_dtype_to_np_dtype(element)
            array = (array if array.dtype.kind == "i" else array.astype(float)).astype(dtype)
        else:
            number = np.array(chance.choice(_FLOATS if array.dtype.kind == "f" else _INTEGERS))
            array.flat[chance.randrange(array.size)] = number.astype(array.dtype)
    if array.dtype == object:
        array = array.astype(str).astype(object)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return f"{tensor.name} = {array.dtype}{list(array.shape)} {array.ravel()[:8].tolist()}"


def _declaration(node, graph, model, chance):
    inputs = [value for value in model.graph.input if value.type.HasField("tensor_type")]
    if not inputs:
        return None
    value = chance.choice([value for value in inputs if value.name in node.input] or inputs)
    type = value.type.tensor_type
    element, sizes = type.elem_type, [d.dim_param or d.dim_value for d in type.shape.dim]
    way = chance.random()
    if way < 0.1:
        element = chance.choice(_ELEMENTS + _OTHER_ELEMENTS)
    elif way < 0.2:
        sizes = None
    else:
        sizes = _resized(sizes, chance, lambda: chance.choice([0, 1, 2, 7, "n", 2**63 - 1]))
    value.CopyFrom(helper.make_tensor_value_info(value.name, element, sizes))
    return helper.printable_value_info(value)


def _subgraph(node, graph, model, chance):
    if not (bodies := [attribute.g for attribute in node.attribute if attribute.HasField("g")]):
        return None
    body = chance.choice(bodies)
    side = chance.choice(["input", "output"])
    values = getattr(body, side)
    if values and chance.random() < 0.6:
        lost = values.pop(chance.randrange(len(values)))
        model.graph.input.extend([lost] if side == "input" else [])
    else:
        name = values[0].name if values and side == "output" else "another"
        values.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return f"a subgraph has the {side}s {[value.name for value in values]}"


_MUTATIONS = (_operands, _results, *[_attribute, _constant, _declaration, _subgraph] * 2)
