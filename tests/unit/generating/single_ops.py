"""Steps that add an op or two."""

import math

import numpy as np
from onnx import numpy_helper

from generating.builder import END, static_size, step, type_code, value_info

# Arithmetic


@step(12)
def scale(g, x):
    choices = [0.5, 0.25, 0.3, 2, 3, -1, -0.5, 1] if g.dtype.kind == "f" else [1, 2, 3, -2]
    factor = g.constant(g.arrays.choice(choices, g.broadcasting(x)))
    if g.chance(0.15):
        factor = g.node(g.choice(["Sqrt", "Reciprocal", "Neg", "Identity"]), factor)
    if g.chance(0.3):
        return g.node("Div", x, factor)
    return g.node("Mul", *g.sample([x, factor], 2))


@step(4)
def shift(g, x):
    return g.node(g.choice(["Add", "Add", "Sub"]), *g.sample([x, g.weight(*g.broadcasting(x))], 2))


@step(4)
def combine(g, x):
    op_type = g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean"])
    y = g.partner(x)
    if y.shape == x.shape and g.chance(0.1):
        return g.node("PRelu", x, y)
    if g.chance(0.2):
        y = g.node("Neg", y)
    elif g.dtype.kind == "f" and g.chance(0.2):
        y = g.node("Add", g.node("Abs", y), g.constant(1))
        y = g.node("Reciprocal", y) if g.chance() else g.node("Div", g.constant([1]), y)
    return g.node(op_type, *g.sample([x, y], 2))


@step(4)
def unary(g, x):
    names = """Relu Relu Neg Abs LeakyRelu Tanh Sigmoid Softmax Identity Dropout Sum Trilu
        GlobalAveragePool GlobalMaxPool"""
    op_type = g.choice(names.split())
    y = g.node(op_type, x)
    return g.node(op_type, y) if g.chance(0.2) else y


@step(1)
def cast(g, x):
    wide = g.node("Cast", x, to=type_code(g.choice([g.dtype, "f8", "f4"])))
    if g.opset >= 15 and g.chance():
        return g.node("CastLike", wide, g.partner(x))
    return g.node("Cast", wide, to=type_code(g.dtype))


def _condition(g, x):
    """Never a comparison of computed floats, which rounding could flip."""
    if g.chance(0.3):
        condition = g.constant(g.chance(), np.bool_)
    elif g.chance(0.3):
        condition = "flag"
    else:
        other = g.size_expression(x) if g.chance() else g.ints([g.randrange(4)])
        condition = g.node(g.choice(["Equal", "Less", "Greater"]), g.size_expression(x), other)
    return g.node("Not", condition) if g.chance(0.3) else condition


@step(2)
def where(g, x):
    mask = g.constant(g.arrays.random(g.broadcasting(x)) < 0.5, np.bool_)
    other = g.partner(x) if g.chance() else g.weight(*g.broadcasting(x))
    return g.node("Where", mask if g.chance() else _condition(g, x), *g.sample([x, other], 2))


@step(1)
def add_size(g, x):
    return g.node("Add", x, g.node("Cast", g.size_expression(x), to=type_code(g.dtype)))


@step(2)
def reduce(g, x):
    op_type = g.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1"])
    since = 13 if op_type == "ReduceSum" else 18
    # onnxruntime doesn't reduce a negative axis of an empty tensor.
    axes = g.sample(range(x.rank), g.choice([1, 1, 2]))
    return g.with_ints(op_type, x, "axes", axes, since, keepdims=g.choice([0, 1, 1]))


# Layers


@step(7)
def matmul(g, x):
    width = g.choice([1, 2, 4, 6])
    if g.chance(0.15):
        return g.node("MatMul", g.weight(width, x.shape[-2]), x)
    shape = g.choice([*[[x.shape[-1], width]] * 6, [x.shape[-1]], [2, x.shape[-1], width]])
    y = g.node("MatMul", x, g.weight(*shape))
    return g.node("Add", y, g.weight(width)) if g.chance(0.4) else y


@step(2)
def scores(g, x):
    perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    y = g.node("MatMul", *g.sample([x, g.node("Transpose", g.partner(x), perm=perm)], 2))
    return g.node("Add", y, g.weight(*g.broadcasting(x))) if g.chance(0.4) else y


@step(3)
def gemm(g, x):
    flips, width = {"transA": g.randrange(2), "transB": g.randrange(2)}, g.choice([1, 2, 4])
    rows, inner = x.shape[::-1] if flips["transA"] else x.shape
    weight = g.weight(*([width, inner] if flips["transB"] else [inner, width]))
    shape = g.choice([[], [width], [1, width], [static_size(rows), 1], [static_size(rows), width]])
    bias = [g.weight(*shape)] if g.opset < 11 or g.chance(0.7) else []
    factors = {key: g.choice([0.5, -2.0, 0.0, 1.0]) for key in ("alpha", "beta") if g.chance(0.3)}
    return g.node("Gemm", x, weight, *bias, **flips, **factors)


def _window(g, x):
    count = x.rank - 2
    attributes = {"kernel_shape": g.choices([1, 2, 2, 3], k=count)}
    if g.chance(0.3):
        attributes["strides"] = g.choices([1, 2], k=count)
    if g.chance(0.3):
        attributes["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    elif g.chance():
        attributes["pads"] = g.choices([0, 1], k=2 * count)
    return attributes


@step(5)
def convolution(g, x):
    channels, window = x.shape[1], _window(g, x)
    group = g.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    width, kernel = g.choice([1, 2]), window["kernel_shape"]
    bias = [g.weight(group * width)] if g.chance() else []
    # onnxruntime's ConvTranspose crashes on an empty image.
    if g.chance(0.4) and all(isinstance(d, int) and d for d in x.shape[1:]):
        weight = g.weight(channels, width, *kernel)
        return g.node("ConvTranspose", x, weight, *bias, group=group, **window)
    weight = g.weight(group * width, channels // group, *kernel)
    source = pad(g, x, first=g.choice([2, 2, 0])) if g.chance(0.3) else x
    y = g.node("Conv", source, weight, *bias, group=group, **window)
    return _batch_norm(g, y, group * width) if g.chance(0.3) else y


@step(1)
def pool(g, x):
    return g.node(g.choice(["MaxPool", "AveragePool"]), x, **_window(g, x))


def _batch_norm(g, x, channels):
    variance = g.constant(g.arrays.uniform(0.5, 2, channels))
    return g.node("BatchNormalization", x, *(g.weight(channels) for _ in range(3)), variance)


@step(3)
def norm(g, x):
    op_type = g.choice(["Batch", "Batch", "Layer", "Layer", "RMS", "Instance"]) + "Normalization"
    if op_type == "BatchNormalization" or g.opset < 17:
        return _batch_norm(g, x, x.shape[1])
    # A large epsilon, or else a constant row would magnify its rounding errors.
    if op_type == "InstanceNormalization" and not g.dynamic:  # it crashes on an empty input
        return g.node(op_type, x, g.weight(x.shape[1]), g.weight(x.shape[1]), epsilon=0.5)
    axis = g.choice([-1, -1, -2])
    affine = [g.weight(*x.shape[g.choice([axis, -1]) :]) for _ in range(g.randint(1, 2))]
    return g.node(op_type, x, *affine, axis=axis, epsilon=0.5)


# Moving data


@step(8)
def reshape(g, x):
    target, axis = [], 0
    while axis < x.rank:
        dim = x.shape[axis]
        if axis + 1 < x.rank and g.chance(0.25):
            pair = x.shape[axis : axis + 2]
            if all(isinstance(d, int) for d in pair):
                target.append(math.prod(pair))
            else:
                target.append(g.node("Mul", g.size(x, axis), g.size(x, axis + 1)))
            axis += 1
        elif dim in (4, 6) and g.chance(0.4):
            target += g.sample([2, dim // 2], 2)
        elif len(target) == axis and g.chance(0.2):
            target.append(0)
        elif dim != 1 or g.chance():
            target.append(dim if isinstance(dim, int) and g.chance(0.8) else g.size(x, axis))
        if g.chance(0.1):
            target.append(1)
        axis += 1
    if g.chance(0.2):
        g.shuffle(target)
    # With allowzero, the standard forbids a -1 beside a 0, where onnxruntime makes up a size.
    options = {"allowzero": 1} if g.opset >= 14 and g.chance(0.2) else {}
    if target and g.chance(0.3) and not (options and (g.dynamic or 0 in x.shape)):
        target[g.randrange(len(target))] = -1
    return g.node("Reshape", x, g.vector(target), **options)


@step(1)
def reshape_like(g, x):
    return g.node("Reshape", x, g.node("Shape", g.choice(g.values)))


@step(1)
def merge_transpose_split(g, x):
    *front, a, b = (g.size(x, axis) for axis in range(x.rank))
    merged = g.node("Reshape", x, g.vector([*front, g.node("Mul", a, b)]))
    moved = g.node("Transpose", merged, perm=[len(front), *range(len(front))])
    return g.node("Reshape", moved, g.vector([*g.sample([a, b], 2), *front]))


@step(1)
def reshape_to_shuffled_shape(g, x):
    order = g.sample(range(x.rank), x.rank)
    sizes = g.vector([g.size(x, axis) for axis in range(x.rank)])
    return g.node("Reshape", x, g.node("Gather", sizes, g.ints(order)))


@step(5)
def transpose(g, x):
    perm = g.sample(range(x.rank), x.rank)
    return g.node("Transpose", x, **{"perm": perm} if g.chance(0.85) else {})


@step(4)
def change_rank(g, x):
    if g.chance(0.25):
        return g.node("Flatten", x, axis=g.axis(x.rank))
    if (ones := [axis for axis in range(x.rank) if x.shape[axis] == 1]) and g.chance(0.7):
        return g.with_ints("Squeeze", x, "axes", [g.spelled(g.choice(ones), x.rank)])
    return g.with_ints("Unsqueeze", x, "axes", [g.axis(x.rank + 1)])


@step(3)
def expand(g, x):
    y = g.partner(x)
    if g.chance(0.3):
        target = g.node("Shape", y)
    else:
        entries = [g.size(x, a) if g.chance() else 1 for a in range(x.rank)]
        entries = [
            g.choice([e, 2, g.size(y, 0)]) if d == 1 else e for e, d in zip(entries, x.shape)
        ]
        target = g.vector([*[2] * g.chance(0.2), *entries])
    if g.chance(0.25):
        fill = numpy_helper.from_array(np.array([g.choice([0, 1, 2])], g.dtype))
        return g.node(g.choice(["Add", "Mul"]), x, g.node("ConstantOfShape", target, value=fill))
    y = g.node("Expand", x, target)
    return g.node("Expand", y, g.ints([2, *[1] * (x.rank + 1)])) if g.chance(0.3) else y


@step(1)
def tile(g, x):
    return g.node("Tile", x, g.ints(g.choices([1, 1, 2], k=x.rank)))


@step(5)
def constant_slice(g, x):
    axes = [g.spelled(a, x.rank) for a in g.sample(range(x.rank), g.choice([1, 1, 1, 2]))]
    starts = g.choices([0, 0, 1, 2, -1, -2, -9], k=len(axes))
    ends = g.choices([END, END, 2, 3, 4, -1, 9], k=len(axes))
    steps = g.choices([1, 1, 2], k=len(axes)) if g.chance() else None
    if steps and g.chance(0.3):
        starts[0], ends[0], steps[0] = g.choice([-1, 2, 9]), g.choice([-END, 0]), -steps[0]
    return g.slice(x, starts, ends, axes, steps)


@step(3)
def computed_slice(g, x):
    start = g.size_expression(x) if g.chance() else g.ints([g.choice([0, 0, 1])])
    end = g.size_expression(x) if g.chance(0.7) else g.ints([END])
    return g.node("Slice", x, start, end, g.ints([g.axis(x.rank)]))


@step(4)
def split(g, x):
    axis = g.axis(x.rank)
    size = x.shape[axis]
    cut = g.randrange(1, size)
    if g.chance(0.4):
        rest = cut + g.choice([0, 0, 0, -1])
        pieces = [g.slice(x, [0], [cut], [axis]), g.slice(x, [rest], [END], [axis])]
    elif g.chance(0.3):
        pieces = g.node(
            "Split", x, axis=axis, outputs=2, **{"num_outputs": 2} if g.opset > 17 else {}
        )
    else:
        pieces = g.with_ints("Split", x, "split", [cut, size - cut], axis=axis, outputs=2)
    return g.node("Concat", *g.sample(pieces, 2), axis=axis) if g.chance(0.2) else pieces


@step(3)
def concat(g, x):
    def across(value):  # onnxruntime doesn't compare these for an empty input
        return value.rank, value.shape[:axis], value.shape[axis + 1 :]

    axis = g.randrange(x.rank)
    others = g.choices([v for v in g.values if across(v) == across(x)], k=g.choice([0, 1, 1, 2]))
    y = g.node("Concat", *g.sample([x, *others], len(others) + 1), axis=g.spelled(axis, x.rank))
    return g.node("Concat", x, y, axis=g.spelled(axis, x.rank)) if g.chance(0.2) else y


@step(3)
def gather(g, x):
    axis = g.axis(x.rank)
    size = static_size(x.shape[axis])
    if g.chance(0.2):
        (end,) = g.node("Squeeze", g.size_expression(x), outputs=1)
        indices = g.node("Range", g.ints(g.choice([0, 1])), end, g.ints(g.choice([1, 2])))
    elif g.chance(0.2):
        indices = g.ints(range(size))
    else:
        shape = g.choice([[], [1], [3], [2, 2]])
        indices = g.ints(g.arrays.integers(-size * (g.opset >= 11), size, shape))
    return g.node("Gather", x, indices, axis=axis)


@step(2)
def pad(g, x, first=0):
    amounts = [g.choice([0, 0, 0, 1, 1, 2]) * (a >= first) for a in [*range(x.rank)] * 2]
    mode, fill = g.choice([*["constant"] * 5, "edge"]), g.choice([0.0, 0.0, 1.0])
    if g.opset < 11:
        return g.node("Pad", x, pads=amounts, mode=mode, value=fill)
    return g.node("Pad", x, g.ints(amounts), *[g.constant(fill)][: g.randrange(2)], mode=mode)


# Subgraphs


def _inner(g, x):
    """A value of a subgraph that is computed from `x`, and mostly has its shape."""
    # A subgraph may not run while the graph grows, so it can't be careless about shapes.
    if g.chance(0.2):
        alike = [value for value in g.values if value.shape == x.shape]
        x = x._replace(name=g.node("Add", x, g.choice(alike)))
    if g.chance(0.2):
        x = x._replace(name=g.choice([branch, pad])(g, x))
    for function in g.choices([scale, scale, shift, unary, cast], k=g.randint(1, 2)):
        x = x._replace(name=function(g, x))
    return x


@step(2)
def branch(g, x):
    if g.opset < 11:  # until then, both branches had to give the same shape
        return unary(g, x)

    def body():
        return [value_info(_inner(g, g.choice([x, g.partner(x)])).name, g.dtype, None)]

    bodies = {key: g.subgraph([], body) for key in ("then_branch", "else_branch")}
    return g.node("If", _condition(g, x), **bodies)


@step(2)
def loop(g, x):
    count, going, carried = g.name(), g.name(), x._replace(name=g.name())
    stacks = g.chance(0.3)

    def body():
        y = _inner(g, carried)
        if g.chance(0.3):
            y = y._replace(name=g.node("Concat", y, x, axis=0))
        results = [y.name, *([_inner(g, x).name] if stacks else [])]
        condition = value_info(g.node("Identity", going), np.bool_, [])
        return [condition, *(value_info(name, g.dtype, None) for name in results)]

    inputs = [
        value_info(count, np.int64, []),
        value_info(going, np.bool_, []),
        value_info(carried.name, g.dtype, None),
    ]
    trips = g.ints(g.randint(stacks, 2))
    start = g.constant(True, np.bool_)
    return g.node("Loop", trips, start, x, body=g.subgraph(inputs, body), outputs=1 + stacks)


@step(1)
def pad_twice(g, x):
    return pad(g, x._replace(name=pad(g, x)))


@step(1)
def padded_convolution(g, x):
    if x.rank > 3:  # onnxruntime aborts on an empty one
        return pad(g, x)
    image = g.with_ints("Unsqueeze", x, "axes", [0, 1])
    padded = pad(g, x._replace(name=image, shape=(1, 1, *x.shape)), first=g.choice([2, 2, 0]))
    return g.node("Conv", padded, g.weight(2, 1, *[1] * x.rank))
