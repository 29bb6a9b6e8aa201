"""Steps that add a whole layer, as exporters spell it, and often with one thing amiss."""

import math

import numpy as np

from generating.builder import END, static_size, step, type_code


def _tokens(g, x):
    """`x` as [batch, length, width]."""
    missing = list(range(3 - x.rank))
    if x.rank > 3:
        raise ValueError
    name = g.with_ints("Unsqueeze", x, "axes", missing) if missing else x.name
    return x._replace(name=name, shape=(*[1] * len(missing), *x.shape))


def _projection(g, x, width, bias=0.7):
    y = g.node("MatMul", x, g.weight(x.shape[-1], width))
    return g.node("Add", *g.sample([y, g.weight(width)], 2)) if g.chance(bias) else y


def _heads(g, x, count, size):
    split = g.node("Reshape", _projection(g, x, count * size), g.ints([0, 0, count, size]))
    return g.node("Transpose", split, perm=[0, 2, 1, 3])


def _positions(g, x):
    length = g.node("Gather", g.node("Shape", x), g.ints(1))
    return g.node("Range", g.ints(0), length, g.ints(1))


def _rotated(g, heads, x, size):
    places = g.with_ints(
        "Unsqueeze", g.node("Cast", _positions(g, x), to=type_code(g.dtype)), "axes", [1]
    )
    angles = g.node("Mul", places, g.weight(size // 2))
    angles = g.node("Concat", angles, g.node("Neg", angles) if g.chance(0.1) else angles, axis=1)
    halves = [g.slice(heads, [0], [size // 2], [3]), g.slice(heads, [size // 2], [END], [3])]
    first, second = halves[:: -1 if g.chance(0.1) else 1]
    turned = g.node("Concat", g.node("Neg", second), first, axis=3)
    pairs = (heads, "Cos"), (turned, "Sin")
    return g.node("Add", *(g.node("Mul", value, g.node(table, angles)) for value, table in pairs))


def _repeated(g, heads, count, repeats, size):
    axis = g.choice([2, 2, 2, 2, 1])
    counts = [repeats if a == axis else 1 for a in range(5)]
    wide = g.node(
        g.choice(["Expand", "Tile"]),
        g.with_ints("Unsqueeze", heads, "axes", [axis]),
        g.ints(counts),
    )
    return g.node("Reshape", wide, g.ints([0, count * repeats, -1, size]))


def _keep(g, x):
    """Causal, strictly so (which hides the first row), by key, or all or nothing."""
    columns = _positions(g, x)
    rows = g.with_ints("Unsqueeze", columns, "axes", [1])
    return g.choice(
        [
            lambda: g.node("Not", g.node("Less", rows, columns)),
            lambda: g.node("Greater", rows, columns),
            lambda: g.node("Greater", columns, g.ints(1)),
            lambda: "flag",
        ]
    )()


def _masked(g, scores, x, count):
    fill = g.constant(
        g.choice([-np.inf, -np.inf, np.finfo(g.dtype).min, -3, -6e4 if g.dtype == "f2" else -1e30])
    )
    match g.randrange(5):
        case 0:
            return g.node("Where", _keep(g, x), scores, fill)
        case 1:
            return g.node("Where", g.node("Not", _keep(g, x)), fill, scores)
        case 2:
            return g.node(g.choice(["Add", "Sub"]), scores, g.weight(g.choice([1, count]), 1, 1))
        case _:
            return g.node("Add", scores, g.node("Where", _keep(g, x), g.constant(0), fill))


@step(9)
def attention(g, x):
    x = _tokens(g, x)
    other = x if g.chance(0.8) else _tokens(g, g.choice(g.values))
    groups, repeats, size = g.choice([1, 2]), g.choice([1, 1, 2]), g.choice([2, 4, 8])
    count = groups * repeats
    query, key, value = _heads(g, x, count, size), *(_heads(g, other, groups, size) for _ in "kv")
    if g.chance(0.3):
        query, key = _rotated(g, query, x, size), _rotated(g, key, other, size)
    if repeats > 1:
        key, value = (_repeated(g, heads, groups, repeats, size) for heads in (key, value))
    if g.chance(0.3):
        query = g.node("Mul", query, g.constant(0.5))
    scores = g.node("MatMul", query, g.node("Transpose", key, perm=[0, 1, 3, 2]))
    for change in g.sample(["scale", "mask", "mask", *["cap"] * g.chance(0.2)], g.randint(0, 3)):
        if change == "scale":
            scores = g.node("Div", scores, g.constant(g.choice([2, 3, 3, -2])))
        else:
            scores = (
                _masked(g, scores, other, count) if change == "mask" else g.node("Tanh", scores)
            )
    weights = g.node("Softmax", scores, axis=g.choice([3, 3, 3, 3, 3, 2]))
    if g.opset >= 9 and g.chance(0.6):
        weights = g.node("Where", g.node("IsNaN", weights), g.constant(0), weights)
    merged = g.node("Transpose", g.node("MatMul", weights, value), perm=[0, 2, 1, 3])
    merged = g.node("Reshape", merged, g.ints([0, 0, count * size]))
    y = _projection(g, x._replace(name=merged, shape=(count * size,)), x.shape[-1])
    return [y, *g.choice([[], [], [], [], [weights], [value]])]


@step(1)
def fused_attention(g, x):
    """onnxruntime's kernels refuse empty tensors, so an original that runs has none."""
    x, groups = _tokens(g, x), g.choice([1, 2])
    qkv = [_projection(g, x, width) for width in (8, 4 * groups, 4 * groups)]
    if g.opset < 23:
        return g.node("MultiHeadAttention", *[qkv[0]] * 3, domain="com.microsoft", num_heads=2)
    return g.node("Attention", *qkv, q_num_heads=2, kv_num_heads=groups, is_causal=g.randrange(2))


@step(3)
def gate(g, x):
    if g.chance(0.3):
        return g.node(
            "Mul", x, g.node("Sigmoid", g.node("Mul", x, g.constant(1.7)) if g.chance() else x)
        )
    if g.chance():
        inner = g.node("Erf", g.node("Div", x, g.constant(g.choice([2**0.5, 2**0.5, 1.4]))))
    else:
        cube = g.node("Mul", g.node("Pow", x, g.constant(3)), g.constant(0.044715))
        inner = g.node(
            "Tanh", g.node("Mul", g.node("Add", x, cube), g.constant(math.sqrt(2 / math.pi)))
        )
    a, b, c = g.sample([x, g.constant(0.5), g.node("Add", inner, g.constant(1))], 3)
    return g.node("Mul", g.node("Mul", a, b), c)


@step(3)
def spelled_norm(g, x):
    axes = g.choice([[x.rank - 1]] * 4 + [[0], [x.rank - 2, x.rank - 1]])

    def mean(value):
        return g.with_ints("ReduceMean", value, "axes", axes, 18)

    y = g.node("Sub", x, mean(x)) if g.chance() else x
    square = g.node("Mul", y, y) if g.chance() else g.node("Pow", y, g.constant(2))
    y = g.node("Div", y, g.node("Sqrt", g.node("Add", mean(square), g.constant(0.5))))
    for op_type in ("Mul", "Add")[: g.randrange(3)]:
        y = g.node(op_type, y, g.weight(*([x.shape[-1]] if g.chance(0.8) else g.broadcasting(x))))
    return _projection(g, x._replace(name=y), 2) if g.chance() else y


@step(2)
def residual(g, x):
    if g.opset < 17:  # onnxruntime has a LayerNormalization of its own there
        return spelled_norm(g, x)
    x = _tokens(g, x)
    total = g.node("Add", *(_projection(g, x, 48) for _ in range(2)))
    y = g.node("LayerNormalization", total, g.weight(48), epsilon=0.5)
    return g.slice(y, [0], [3], [2])


@step(2)
def wide_products(g, x):
    """With enough channels to become convolutions."""
    x = x._replace(name=_projection(g, x, 16), shape=(16,))
    x = x._replace(name=g.node("Tanh", x))
    hidden = g.node(g.choice(["Tanh", "Sigmoid"]), _projection(g, x, 16))
    if g.chance():
        hidden = g.node("Mul", hidden, g.node("Tanh", _projection(g, x, 16)))
    return g.node("Tanh", _projection(g, x._replace(name=hidden), 16))


@step(2)
def voice(g, x):
    x = _tokens(g, x)
    y = g.node("Transpose", g.node("Tanh", _projection(g, x, 16)), perm=[0, 2, 1])
    for _ in range(g.randint(1, 2)):
        pads, bias = g.choices([0, 1, 2], k=2), [g.weight(16)] * g.chance()
        if g.chance() and isinstance(x.shape[1], int) and x.shape[1]:
            stride = g.choice([1, 2])
            kernel = g.weight(16, 16, g.choice([2, 3, 4]))
            y = g.node("ConvTranspose", y, kernel, *bias, strides=[stride], pads=pads)
        else:
            y = g.node(
                "Conv", y, g.weight(16, 16, 2), *bias, pads=pads, dilations=[g.randint(1, 2)]
            )
        y = g.node("Tanh", y)
    return y


@step(1)
def between_transposes(g, x):
    perm = g.sample(range(x.rank), x.rank)
    y = g.node(g.choice(["Relu", "Tanh"]), g.node("Transpose", x, perm=perm))
    back = [perm.index(axis) for axis in range(x.rank)]
    return g.node("Transpose", y, perm=back if g.chance(0.8) else perm)


def _decorated(g, pieces):
    op_type = g.choice(["Relu", "Tanh", "Neg"])
    return [g.node(op_type, piece) if g.chance(0.4) else piece for piece in pieces]


def _scored(g, pieces, width):
    joined = g.node("Concat", *pieces, axis=1)
    return g.node("MatMul", joined, g.weight(width, 2)) if g.chance() else joined


@step(4)
def lookups(g, _):
    """The tests feed integers from 0 to 2, which is out of range for a table of two rows."""
    count, name = g.randint(2, 8), f"ids{len(g.inputs)}"
    ids = g.add_input(name, np.int64, [g.choice([2, *g.dynamic]), count])
    for feed in g.feeds:
        feed[name] %= 2
    if g.chance(0.3):
        ids = g.node("Sub", ids, g.ints(1))
    order = g.choices(range(count), k=count) if g.chance(0.3) else g.sample(range(count), count)
    if g.chance(0.4):
        rows = g.node("Gather", g.weight(4, 2), ids)
        pieces = [g.node("Flatten", g.slice(rows, [i], [i + 1], [1])) for i in order]
        return _scored(g, _decorated(g, pieces), 2 * count)
    widths = g.choices([2, 2, 2, 3], k=count)
    columns = (g.node("Gather", ids, g.ints(i), axis=1) for i in order)
    tables = (g.weight(g.choice([2, *[3, 4, 5] * 5]), width) for width in widths)
    return _scored(
        g, _decorated(g, list(map(g.node, ["Gather"] * count, tables, columns))), sum(widths)
    )


@step(3)
def columns(g, x):
    axis = g.randrange(x.rank)
    starts = g.choices(range(static_size(x.shape[axis])), k=g.randint(2, 7))
    pieces = [
        g.slice(x, [i], [i + g.choice([1, 1, 2])], [axis]) for i in g.choice([sorted, list])(starts)
    ]
    return g.node("Concat", *_decorated(g, pieces), axis=axis)


@step(2)
def siblings(g, x):
    return [_projection(g, x, g.choice([1, 2, 4]), bias=0) for _ in range(g.randint(2, 3))]
