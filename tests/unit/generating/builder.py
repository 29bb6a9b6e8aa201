"""A graph that grows by random steps.

A step may be careless: it is undone unless onnx accepts it and onnxruntime
runs it. Running at two sizes also tells the static dimensions from the dynamic ones.
"""

import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import session

_SIZES = ({"N": 3, "M": 5}, {"N": 7, "M": 2})
_LARGEST_VALUE, _LARGEST_SIZE = 100, 5000
END = 2**63 - 1

STEPS = []


class Value(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple
    """A dynamic dimension is the pair of its sizes."""

    @property
    def rank(self):
        return len(self.shape)

    def info(self, exact=True):
        shape = [d if exact and isinstance(d, int) else None for d in self.shape]
        return value_info(self.name, self.dtype, shape)


def value_info(name, dtype, shape):
    return helper.make_tensor_value_info(name, type_code(dtype), shape)


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def static_size(dim):
    return dim if isinstance(dim, int) else 1


def _entering_subgraphs(model, first, flag):
    """From node `first` on, each If takes that branch and each Loop runs. Dead code must work."""
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    forced = {"If": np.array(flag), "Loop": np.array(2)}
    probe.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in forced.items())
    pending = list(probe.graph.node[first:])
    for node in pending:
        if node.op_type in forced:
            node.input[0] = node.op_type
            pending += (inner for attribute in node.attribute for inner in attribute.g.node)
    return probe


class Builder(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = self.choice([*range(7, 24), 13, 17, 18, 21, 23, 23])
        self.dtype = np.dtype(self.choice([*["f4"] * 7, "f8", "f2", "i4", "i8"]))
        self.nodes, self.constants, self.values, self.inputs = [], [], [], []
        self.feeds, self.count = [{} for _ in _SIZES], 0
        self.dynamic = self.choice([[], ["N"], ["N", "M"], ["N", "M"]])
        self.add_input("flag", np.bool_, [])
        self.feeds[0]["flag"], self.feeds[1]["flag"] = np.array(True), np.array(False)
        for index in range(self.randint(1, 2)):
            choices = [1, 2, 3, 4, 4, 6, *self.dynamic * 2]
            shape = self.choices(choices, k=self.choice([1, 2, 2, 2, 3, 3, 4]))
            self.values.append(self.add_input(f"x{index}", self.dtype, shape))

    def add_input(self, name, dtype, shape):
        self.inputs.append(value_info(name, dtype, shape))
        for feed, sizes in zip(self.feeds, _SIZES):
            feed[name] = self.numbers([sizes.get(d, d) for d in shape], dtype)
        return self.observed(name, [feed[name] for feed in self.feeds])

    def observed(self, name, arrays):
        pairs = zip(*(array.shape for array in arrays), strict=True)
        return Value(name, arrays[0].dtype, tuple(a if a == b else (a, b) for a, b in pairs))

    def model(self, outputs):
        graph = helper.make_graph(self.nodes, "g", self.inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def grow(self, seed):
        self.seed(seed)
        self.arrays = np.random.default_rng(seed)
        sizes = len(self.nodes), len(self.constants)
        try:
            made = self.choice(STEPS)(self, self.pick())
            names = [made] if isinstance(made, str) else made
            model = self.model([onnx.ValueInfoProto(name=name) for name in names])
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            if any(node.op_type in ("If", "Loop") for node in self.nodes[sizes[0] :]):
                for flag in (False, True):
                    probe = session(_entering_subgraphs(model, sizes[0], flag))
                    for feed in self.feeds:
                        probe.run(None, feed)
            runner = session(model)
            results = list(zip(*(runner.run(None, feed) for feed in self.feeds)))
            for array in (array for arrays in results for array in arrays):
                if array.size > _LARGEST_SIZE or not (abs(array) <= _LARGEST_VALUE).all():
                    raise ValueError
            self.values += list(map(self.observed, names, results))
        except Exception:  # onnxruntime's errors have no common base
            del self.nodes[sizes[0] :], self.constants[sizes[1] :]

    def finish(self):
        read = {name for node in self.nodes for name in node.input}
        chosen = [v for v in self.values[:-1] if self.chance(0.08 if v.name in read else 0.8)]
        outputs = {v.name: v for v in (*chosen, self.values[-1])}.values()
        model = self.model([v.info(exact=False) for v in outputs])
        if self.chance(0.3):
            model.graph.value_info.extend(onnx.shape_inference.infer_shapes(model).graph.value_info)
        return model

    # Choices

    def chance(self, probability=0.5):
        return self.random() < probability

    def pick(self):
        return self.values[-1] if self.chance(0.7) else self.choice(self.values)

    def partner(self, x):
        """A value that is likely to fit `x`."""
        alike = [v for v in self.values if v.shape == x.shape]
        return self.choice(alike if self.chance(0.7) else self.values)

    def axis(self, rank):
        return self.spelled(self.randrange(rank), rank)

    def spelled(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def numbers(self, shape, dtype):
        if np.dtype(dtype).kind != "f":
            return np.asarray(self.arrays.integers(-2, 4, shape)).astype(dtype)
        return np.asarray(self.arrays.normal(size=shape) * 0.7).astype(dtype)

    def broadcasting(self, x):
        """The shape of a scalar, of one number per channel, or of something larger."""
        if not x.rank or self.chance(0.35):
            return self.choice([[], [], [], [1], [1] * x.rank, [1] * (x.rank + 1)])
        axis = self.choice([x.rank - 1, min(1, x.rank - 1), self.randrange(x.rank)])
        shape = [
            static_size(d) if a == axis or self.chance(0.1) else 1 for a, d in enumerate(x.shape)
        ]
        if self.chance(0.1) and shape[axis] == 1:
            shape[axis] = 2
        return shape[self.choice([0, axis]) :]

    # Nodes

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def node(self, op_type, *inputs, outputs=None, **attributes):
        names = [self.name() for _ in range(outputs or 1)]
        inputs = [getattr(value, "name", value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, inputs, names, f"n{self.count}", **attributes))
        return names if outputs else names[0]

    def constant(self, values, dtype=None):
        tensor = numpy_helper.from_array(np.asarray(values, dtype or self.dtype), self.name())
        if self.chance(0.2):
            return self.node("Constant", value=tensor)
        self.constants.append(tensor)
        return tensor.name

    def ints(self, values):
        return self.constant(values, np.int64)

    def weight(self, *shape):
        kind = (type_code(self.dtype), list(shape))
        alike = [t.name for t in self.constants if (t.data_type, list(t.dims)) == kind]
        if alike and self.chance(0.25):
            return self.choice(alike)
        if self.chance(0.1):
            return self.node("Transpose", self.constant(self.numbers(shape[::-1], self.dtype)))
        if self.chance(0.1):
            return self.constant(np.full(shape, self.choice([0, 1, 2])))
        return self.constant(self.numbers(shape, self.dtype))

    def with_ints(self, op_type, x, key, values, since=13, **attributes):
        if self.opset >= since:
            return self.node(op_type, x, self.ints(values), **attributes)
        return self.node(op_type, x, **{key: values}, **attributes)

    def slice(self, x, starts, ends, axes, steps=None):
        if self.opset < 10:
            return self.node("Slice", x, starts=starts, ends=ends, axes=axes)
        return self.node("Slice", x, *map(self.ints, filter(None, (starts, ends, axes, steps))))

    def size(self, x, axis):
        """One dimension as a vector, in any spelling, perhaps read from another value."""
        if self.chance(0.3):
            places = [(v, a) for v in self.values for a in range(v.rank)]
            x, axis = self.choice([(v, a) for v, a in places if v.shape[a] == x.shape[axis]])
        if self.opset >= 15 and self.chance(0.25):
            return self.node("Shape", x, start=axis, end=axis + 1)
        shape = self.node("Shape", x)
        if self.chance(0.3):
            return self.slice(shape, [axis], [axis + 1], [0])
        if self.chance():
            return self.node("Gather", shape, self.ints([self.spelled(axis, x.rank)]))
        return self.with_ints("Unsqueeze", self.node("Gather", shape, self.ints(axis)), "axes", [0])

    def size_expression(self, x):
        size = self.size(x, self.randrange(x.rank))
        for _ in range(self.choice([0, 1, 1, 2, 3])):
            op_type = self.choice(["Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
            operands = [size, self.ints([self.choice([1, 1, 2, 2, 3, -2])])]
            if op_type not in ("Div", "Mod"):
                if self.chance(0.3):
                    y = self.choice(self.values)
                    operands[1] = self.size(y, self.randrange(y.rank))
                self.shuffle(operands)
            size = self.node(op_type, *operands)
        return size

    def vector(self, entries):
        if all(isinstance(entry, int) for entry in entries):
            return self.ints(entries)
        pieces = [self.ints([e]) if isinstance(e, int) else e for e in entries]
        return self.node("Concat", *pieces, axis=0)

    def subgraph(self, inputs, build):
        """`build` returns the outputs' descriptions."""
        outer, self.nodes = self.nodes, []
        try:
            outputs = build()
            return helper.make_graph(self.nodes, self.name(), inputs, outputs)
        finally:
            self.nodes = outer


def step(frequency):
    def register(function):
        STEPS.extend([function] * frequency)
        return function

    return register
