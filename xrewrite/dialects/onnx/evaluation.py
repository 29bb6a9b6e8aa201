"""What ops compute, in numpy.

`onnx.reference` is slow to import and to run, and gives some old opsets a newer meaning. Where
the standard is silent or runtimes differ, the result here is left undefined.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BFLOAT16, Array, Element, element_of
from xrewrite.dialects.onnx.resize import resize
from xrewrite.dialects.onnx.structure import ConstantOfShapeOp
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.onnx.tensors import LARGE_BYTES, MAX_ELEMENTS
from xrewrite.dialects.undecided import (
    MalformedOpError,
    UndecidedError,
    axis_in,
    expect,
    only,
    paired,
    require,
)

Static = tuple[int, ...]

KERNELS = OpTable[Callable[..., Any]]()
"""Each takes the op, its results' shapes, and its inputs, and may raise UndecidedError."""

_MOVERS = {families.Movement, ops.WhereOp, ConstantOfShapeOp}
_OPEN_END = (1 << 31) - 1
_HALF_ROUNDING = 2**-8
"""The most, relatively, that a normal number loses in either 16-bit float."""


def evaluate(
    op: OnnxOp, inputs: Sequence[Array | None], shapes: Sequence[Static], element: Element
) -> list[Array] | None:
    """The results, whose shapes and element type the caller has inferred. None if undefined.

    Ops that only move data also take arrays of objects.
    """
    if (kernel := KERNELS.get(op)) is None:
        return None
    try:
        _check_operands(op, inputs, shapes)
        if _MOVERS.isdisjoint(type(op).__mro__):
            arrays = [_computed(kernel, op, inputs, shapes, element)]
        else:
            found = kernel(op, shapes, *inputs)
            arrays = found if type(found) is list else [found]
    except UndecidedError:
        return None  # the model fails here, or may: that is for the runtime to say
    return arrays if [array.shape for array in arrays] == list(shapes) else None


def _computed(
    kernel: Callable[..., Any],
    op: OnnxOp,
    inputs: Sequence[Array | None],
    shapes: Sequence[Static],
    element: Element,
) -> Array:
    with np.errstate(all="ignore"):
        exact = np.asarray(kernel(op, shapes, *map(_widened, inputs)))
        rounded = _rounded(exact, element)
        if element.bits == 16 and element.is_float:
            if isinstance(op, ops.CastOp):
                require(_survives_cast(exact, rounded))
            else:
                require(_loses_nothing(exact, rounded, element))
    return rounded


# Operands


def _check_operands(op: OnnxOp, inputs: Sequence[Array | None], shapes: Sequence[Static]) -> None:
    for shape in shapes:
        if 0 in shape:  # numpy refuses even an empty array whose other sizes are too large
            require(math.prod(filter(None, shape)) <= MAX_ELEMENTS)
    if len(alike := inputs[op.same_element or slice(0)]) > 1:
        # The verifier doesn't know the types of computed values.
        expect(len({array.dtype for array in alike if array is not None}) == 1)


def _present(inputs: Sequence[Array | None]) -> list[Array]:
    arrays = [array for array in inputs if array is not None]
    expect(len(arrays) == len(inputs))
    return arrays


def _integers(array: Array) -> Static:
    expect(array.dtype.kind == "i")
    return tuple(array.ravel().tolist())


def _listed(array: Array | None, attribute: Static | None) -> Static:
    """Integers that are an input in new opsets, and an attribute in old ones."""
    return attribute or () if array is None else _integers(array)


def expect_indices(indices: Array, size: int) -> None:
    expect(indices.dtype.kind == "i")
    if indices.size == 1:  # the usual case, and ten times as fast
        expect(-size <= indices.item() < size)
    elif indices.size:
        expect(-size <= int(indices.min()) and int(indices.max()) < size)


def expect_broadcast(arrays: Iterable[Array], shape: Static) -> None:
    for array in arrays:
        pairs = zip(reversed(array.shape), reversed(shape))
        expect(array.ndim <= len(shape) and all(size in (1, whole) for size, whole in pairs))


def _judged(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of numpy's that refuses the same shapes and axes as the op does."""
    try:
        return function(*arguments)
    except ValueError as error:
        raise MalformedOpError(str(error)) from None


# Precision


def _computable(element: Element) -> bool:
    return (element.native or element is BFLOAT16) and element.kind != "complex"


def _widened(array: Array | None) -> Array | None:
    """Floats are computed in float64 and rounded once."""
    if array is None:
        return None
    require(_computable(element := element_of(array)))
    if not element.is_float:
        return array
    wide = array.astype(np.float64)
    require(not np.isnan(wide).any())  # Max, Relu, Sign and others differ between runtimes
    return wide


def _rounded(array: Array, element: Element) -> Array:
    require(_computable(element))
    if element.is_integer and array.dtype.kind == "f":
        limits = element.limits
        require(((array > limits.min - 1) & (array < limits.max + 1)).all())
    return array.astype(element.dtype)


def _loses_nothing(exact: Array, rounded: Array, element: Element) -> bool:
    """Runtimes keep half-precision intermediates in float32, so round only a lone normal number."""
    limits = element.limits
    is_normal = exact.size == 1 and float(limits.tiny) <= abs(exact.item()) <= float(limits.max)
    return is_normal or np.array_equal(exact, rounded.astype(np.float64))


def _survives_cast(exact: Array, rounded: Array) -> bool:
    """Runtimes may skip a Cast to half precision, so it must do no more than round.

    Tiny entries are nothing beside the rest of a weight, but a small tensor may be an epsilon.
    """
    if not np.array_equal(np.isinf(exact), np.isinf(rounded)):
        return False
    if rounded.nbytes >= LARGE_BYTES:
        return True
    # onnxruntime rounds twice, by way of float32.
    return np.array_equal(rounded, exact.astype(np.float32).astype(rounded.dtype)) and np.allclose(
        rounded.astype(np.float64), exact, rtol=_HALF_ROUNDING, atol=0
    )


def _magnitudes(x: Array) -> Array:
    """At least 1, so that a sum or product of all bounds that of any few."""
    return np.maximum(abs(x.astype(np.float64)), 1)


def _require_room(bound: Any, x: Array) -> None:
    """Runtimes accumulate in any order: floats in float32, and some integers in float64."""
    require(np.all(bound < (2.0**127 if x.dtype.kind == "f" else 2.0**53)))


# Pointwise


def _require_quotient(x: Array, y: Array) -> None:
    """Processors trap on the two integer divisions that have no result."""
    overflows = x.dtype.kind == "i" and ((x == np.iinfo(x.dtype).min) & (y == -1)).any()
    require(y.all() and not overflows)


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return x / y
    _require_quotient(x, y)
    return (x - np.fmod(x, y)) // y  # towards zero


def _power(x: Array, y: Array) -> Array:
    exact = np.power(x.astype(np.float64), y)
    require(x.dtype.kind == "f" or ((y >= 0) & (y % 1 == 0) & (abs(exact) < 2**24)).all())
    return exact if x.dtype.kind == "f" else np.rint(exact)


def _sum(*inputs: Array) -> Array:
    _require_room(sum(map(_magnitudes, inputs)), inputs[0])
    return functools.reduce(np.add, inputs)


def _reducing(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *inputs: functools.reduce(function, inputs)


# By the kinds of dtype that they take.
_POINTWISE_BY_KINDS: dict[str, dict[str, Callable[..., Any]]] = {
    "b": {
        "And": np.logical_and,
        "Not": np.logical_not,
        "Or": np.logical_or,
        "Xor": np.logical_xor,
    },
    "iu": {
        "BitwiseAnd": np.bitwise_and,
        "BitwiseNot": np.invert,
        "BitwiseOr": np.bitwise_or,
        "BitwiseXor": np.bitwise_xor,
    },
    "f": {
        "Atan": np.arctan,
        "Ceil": np.ceil,
        "Cos": np.cos,
        "Erf": np.vectorize(math.erf, otypes=[np.float64]),
        "Exp": np.exp,
        "Floor": np.floor,
        "IsNaN": np.isnan,
        "Log": np.log,
        "Reciprocal": lambda x: 1 / x,
        "Round": np.rint,
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "Sin": np.sin,
        "Softplus": lambda x: np.logaddexp(x, 0),
        "Sqrt": np.sqrt,
        "Sum": _sum,
        "Tan": np.tan,
        "Tanh": np.tanh,
    },
    "fiu": {
        "Abs": np.abs,
        "Add": np.add,
        "Div": _divide,
        "Greater": np.greater,
        "GreaterOrEqual": np.greater_equal,
        "Less": np.less,
        "LessOrEqual": np.less_equal,
        "Max": _reducing(np.maximum),
        "Min": _reducing(np.minimum),
        "Mul": np.multiply,
        "Neg": np.negative,
        "Pow": _power,
        "Relu": lambda x: np.maximum(x, 0),
        "Sign": np.sign,
        "Sub": np.subtract,
    },
    "bfiu": {"Cast": lambda x: x, "Equal": np.equal},
}


def _register_pointwise(name: str, kinds: str, function: Callable[..., Any]) -> None:
    @KERNELS.register(name)
    def kernel(op: OnnxOp, shapes: Sequence[Static], *inputs: Array | None) -> Array:
        expect_broadcast(arrays := _present(inputs), shapes[0])
        expect(all(array.dtype.kind in kinds for array in arrays))
        return function(*arrays)


for _kinds, _functions in _POINTWISE_BY_KINDS.items():
    for _name, _function in _functions.items():
        _register_pointwise(_name, _kinds, _function)


@KERNELS.register("Where")
def _where(op: OnnxOp, shapes: Sequence[Static], condition: Array, x: Array, y: Array) -> Array:
    expect(condition.dtype == bool)
    expect_broadcast((condition, x, y), shapes[0])
    return np.where(condition, x, y)


@KERNELS.register("Mod")
def _mod(op: OnnxOp, shapes: Sequence[Static], x: Array, y: Array) -> Array:
    expect_broadcast((x, y), shapes[0])
    _require_quotient(x, y)
    if op.int_attr("fmod", 0):
        return np.fmod(x, y)
    require(x.dtype.kind != "f")  # which onnxruntime refuses
    return np.mod(x, y)


@KERNELS.register("Clip")
def _clip(
    op: OnnxOp, _: object, x: Array, low: Array | None = None, high: Array | None = None
) -> Array:
    require(np.isfinite(x).all())  # a missing bound may mean the largest finite number
    for key, bound, function in ("min", low, np.maximum), ("max", high, np.minimum):
        if key in op.properties:
            x = function(x, op.float_attr(key))
        elif bound is not None:
            x = function(x, only(list(bound.flat)))
    return x


# Reductions and products


def _sum_of_squares(x: Array, axis: Static | None, keepdims: bool = False) -> Array:
    return np.sum(x * x, axis, keepdims=keepdims)


_REDUCTIONS: dict[str, tuple[Callable[..., Array], Callable[..., Array] | None]] = {
    "ReduceL2": (lambda x, **options: np.sqrt(_sum_of_squares(x, **options)), _sum_of_squares),
    "ReduceMax": (np.max, None),
    "ReduceMean": (np.mean, np.sum),
    "ReduceMin": (np.min, None),
    "ReduceProd": (np.prod, np.prod),
    "ReduceSum": (np.sum, np.sum),
}
"""What each computes, and what it accumulates on the way."""


@KERNELS.register(*_REDUCTIONS)
def _reduce(op: families.Reduction, _: object, x: Array, axes: Array | None = None) -> Array:
    listed = tuple(axis_in(axis, x.ndim) for axis in _listed(axes, op.axes_attribute))
    require(x.size and (listed or not op.noop_with_empty_axes) and len({*listed}) == len(listed))
    function, accumulate = _REDUCTIONS[op.op_type]
    if accumulate:
        _require_room(accumulate(_magnitudes(x), listed or None), x)
    result = function(x, axis=listed or None, keepdims=bool(op.keepdims))
    require(x.dtype.kind == "f" or (result.dtype.kind != "f" and (abs(result) < 2**31).all()))
    return result


@KERNELS.register("MatMul")
def _matmul(op: OnnxOp, _: object, x: Array, y: Array) -> Array:
    expect(x.ndim)
    _require_room(_magnitudes(x).max(initial=1) * _magnitudes(y).max(initial=1) * x.shape[-1], x)
    return _judged(np.matmul, x, y)


@KERNELS.register("Gemm")
def _gemm(op: ops.GemmOp, _: object, x: Array, y: Array, bias: Array | None = None) -> Array:
    require(x.dtype.kind == "f" and x.ndim == y.ndim == 2)
    product = _matmul(op, _, x.T if op.transpose_x else x, y.T if op.transpose_y else y)
    if bias is None or not op.beta:
        return op.alpha * product
    expect_broadcast([bias], product.shape)
    return _sum(op.alpha * product, op.beta * bias)


@KERNELS.register("Softmax")
def _softmax(op: ops.SoftmaxOp, _: object, x: Array) -> Array:
    expect(x.dtype.kind == "f")
    axes = tuple(range(axis_in(op.axis, x.ndim), x.ndim))[: None if op.flattens else 1]
    weights = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axes, keepdims=True)


@KERNELS.register("CumSum")
def _cumsum(op: OnnxOp, _: object, x: Array, *rest: Array | None) -> Array:
    require(not op.int_attr("exclusive", 0) and not op.int_attr("reverse", 0))
    axis = only(_integers(only(_present(rest))))
    _require_room(_magnitudes(x).sum(), x)
    return np.cumsum(x, axis_in(axis, x.ndim))


@KERNELS.register("Range")
def _range(op: OnnxOp, shapes: Sequence[Static], *bounds: Array | None) -> Array:
    start, _, delta = (only(bound.ravel().tolist()) for bound in _present(bounds))
    require(start % 1 == 0 and delta % 1 == 0)  # runtimes add up rounding errors
    count = only(shapes[0])
    # Floats stop counting at 2^24, and onnxruntime works out any count in float64.
    limit = 2**24 if isinstance(start, float) else 2**53
    require(abs(start) + abs(delta) * max(count - 1, 1) < limit)
    return start + delta * np.arange(count)


KERNELS.register("Resize")(resize)


# Moving data


@KERNELS.register(families.Reshaping)
def _reshape(op: OnnxOp, shapes: Sequence[Static], x: Array, *_: object) -> Array:
    expect(x.size == math.prod(shapes[0]))
    return x.reshape(shapes[0])


@KERNELS.register("Expand")
def _expand(op: OnnxOp, shapes: Sequence[Static], x: Array, _: object) -> Array:
    expect_broadcast([x], shapes[0])
    return np.broadcast_to(x, shapes[0])


@KERNELS.register("ConstantOfShape")
def _fill(op: ConstantOfShapeOp, shapes: Sequence[Static], _: object) -> Array:
    return np.broadcast_to(op.value.array().reshape(()), shapes[0])


@KERNELS.register("Tile")
def _tile(op: OnnxOp, shapes: Sequence[Static], x: Array, repeats: Array) -> Array:
    counts = _integers(repeats)
    expect(tuple(size * count for size, count in paired(x.shape, counts)) == shapes[0])
    return np.tile(x, counts) if all(shapes[0]) else np.empty(shapes[0], x.dtype)


@KERNELS.register("Transpose")
def _transpose(op: ops.TransposeOp, _: object, x: Array) -> Array:
    return _judged(np.transpose, x, op.perm)


@KERNELS.register("Concat")
def _concat(op: ops.ConcatOp, _: object, x: Array, *rest: Array | None) -> Array:
    return _judged(np.concatenate, [x, *_present(rest)], axis_in(op.axis, x.ndim))


@KERNELS.register("Split")
def _split(op: ops.SplitOp, shapes: Sequence[Static], x: Array, *_: object) -> list[Array]:
    axis = axis_in(op.axis, x.ndim)
    expect(all(len(shape) == x.ndim for shape in shapes))
    return np.split(x, np.cumsum([shape[axis] for shape in shapes[:-1]], dtype=int), axis)


@KERNELS.register("Gather")
def _gather(op: ops.GatherOp, _: object, x: Array, indices: Array) -> Array:
    axis = axis_in(op.axis, x.ndim)
    expect_indices(indices, x.shape[axis])
    return np.asarray(x.take(indices, axis), x.dtype)


@KERNELS.register("GatherElements")
def _gather_elements(op: OnnxOp, _: object, x: Array, *rest: Array | None) -> Array:
    indices, axis = only(_present(rest)), axis_in(op.int_attr("axis", 0), x.ndim)
    expect_indices(indices, x.shape[axis])
    sizes = enumerate(paired(x.shape, indices.shape))
    require(all(a == axis or size == count for a, (size, count) in sizes))  # numpy would broadcast
    return np.take_along_axis(x, indices, axis) if indices.size else indices.astype(x.dtype)


@KERNELS.register("Trilu")
def _trilu(op: OnnxOp, _: object, x: Array, k: Array | None = None, *rest: object) -> Array:
    expect(x.ndim >= 2 and not rest)
    diagonal = 0 if k is None else only(_integers(k))
    require(x.dtype != object and abs(diagonal) < _OPEN_END)
    return (np.triu if op.int_attr("upper", 1) else np.tril)(x, diagonal) if x.size else x


@KERNELS.register("Pad")
def _pad(op: ops.PadOp, shapes: Sequence[Static], x: Array, *rest: Array | None) -> Array:
    pads, value, axes = (*rest, None, None, None)[:3]
    require(op.mode == "constant" and axes is None and x.dtype != object and x.ndim)
    listed = _listed(pads, op.pads_attribute)
    widths = list(paired(listed[: x.ndim], listed[x.ndim :]))
    expect(tuple(size + a + b for size, (a, b) in paired(x.shape, widths)) == shapes[0])
    require(min(listed) >= 0)
    if value is None:
        expect(element_of(x).is_float or not op.value_attribute)
        with np.errstate(over="ignore"):
            value = np.array(op.value_attribute).astype(x.dtype)
    expect(value.size == 1 and value.dtype == x.dtype)
    return np.pad(x, widths, constant_values=value.reshape(()))


def slice_range(start: int, end: int, step: int, size: int) -> range:
    """The positions that Slice takes from an axis."""
    expect(step != 0)
    # Going backwards from before the start, or to an open end, runtimes disagree.
    require(size <= MAX_ELEMENTS and (step > 0 or (start >= -size and end < _OPEN_END)))
    return range(size)[start:end:step]


@KERNELS.register("Slice")
def _slice(op: ops.SliceOp, _: object, x: Array, *given: Array | None) -> Array:
    attributes = op.starts_attribute, op.ends_attribute, op.axes_attribute, None
    starts, ends, axes, steps = map(_listed, (*given, *[None] * 4), attributes)
    index = [slice(None)] * x.ndim
    for start, end, axis, step in paired(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts)
    ):
        slice_range(start, end, step, x.shape[axis_in(axis, x.ndim)])
        index[axis] = slice(start, end, step)
    return x[(*index, ...)]
