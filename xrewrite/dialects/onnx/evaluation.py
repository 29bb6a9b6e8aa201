"""What ops compute, in numpy.

`onnx.reference` is slow to import and to run, and gives some old opsets a newer meaning. Where
the standard is silent or runtimes differ, the result here is left undefined.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BFLOAT16, Array, Element, element_of
from xrewrite.dialects.onnx.resize import resize
from xrewrite.dialects.onnx.structure import ConstantOfShapeOp
from xrewrite.dialects.onnx.table import OpTable
from xrewrite.dialects.onnx.undecided import UndecidedError

Static = tuple[int, ...]

KERNELS = OpTable[Callable[..., Any]]()
"""Each takes the op, its results' shapes, and its inputs, and raises ValueError if undefined."""

_OPEN_END = (1 << 31) - 1


def evaluate(
    op: OnnxOp, inputs: Sequence[Array | None], shapes: Sequence[Static], element: Element
) -> list[Array] | None:
    """The results, whose shapes and element type the caller has inferred. None if undefined.

    Ops that only move data also take arrays of objects.
    """
    if (kernel := KERNELS.get(op)) is None:
        return None
    moves = isinstance(op, families.Movement | ops.WhereOp | ConstantOfShapeOp)
    try:
        with np.errstate(all="ignore"):
            found = kernel(op, shapes, *(inputs if moves else map(_widened, inputs)))
            arrays = [np.asarray(a) for a in (found if isinstance(found, list) else [found])]
            if not moves:
                exact, arrays = arrays, [_rounded(array, element) for array in arrays]
                if element.bits == 16 and element.is_float and not isinstance(op, ops.CastOp):
                    _require(_loses_nothing(exact[0], arrays[0], element))
    except (UndecidedError, ValueError, IndexError, TypeError, ArithmeticError):
        return None  # the model fails here, or may: that is for the runtime to say
    return arrays if [array.shape for array in arrays] == list(shapes) else None


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError


def _computable(element: Element) -> bool:
    return (element.native or element is BFLOAT16) and element.kind != "complex"


def _widened(array: Array | None) -> Array | None:
    """Floats are computed in float64 and rounded once."""
    if array is None:
        return None
    _require(_computable(element := element_of(array)))
    if not element.is_float:
        return array
    wide = array.astype(np.float64)
    _require(not np.isnan(wide).any())  # Max, Relu, Sign and others differ between runtimes
    return wide


def _rounded(array: Array, element: Element) -> Array:
    _require(_computable(element))
    if element.is_integer and array.dtype.kind == "f":
        limits = element.limits
        _require(((array > limits.min - 1) & (array < limits.max + 1)).all())
    return array.astype(element.dtype)


def _loses_nothing(exact: Array, rounded: Array, element: Element) -> bool:
    """Runtimes keep half-precision intermediates in float32, so round only a lone normal number."""
    limits = element.limits
    is_normal = exact.size == 1 and float(limits.tiny) <= abs(exact.item()) <= float(limits.max)
    return is_normal or np.array_equal(exact, rounded.astype(np.float64))


# Pointwise


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return x / y
    _require(y.all())
    return (x - np.fmod(x, y)) // y  # towards zero


def _power(x: Array, y: Array) -> Array:
    exact = np.power(x.astype(np.float64), y)
    _require(x.dtype.kind == "f" or ((y >= 0) & (y % 1 == 0) & (abs(exact) < 2**24)).all())
    return exact if x.dtype.kind == "f" else np.rint(exact)


def _reducing(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *inputs: functools.reduce(function, inputs)


_POINTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Atan": np.arctan,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Cast": lambda x: x,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Div": _divide,
    "Equal": np.equal,
    "Erf": np.vectorize(math.erf, otypes=[np.float64]),
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": _reducing(np.maximum),
    "Min": _reducing(np.minimum),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": _power,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": _reducing(np.add),
    "Tan": np.tan,
    "Tanh": np.tanh,
    "Where": np.where,
    "Xor": np.logical_xor,
}


@KERNELS.register(*_POINTWISE)
def _pointwise(op: OnnxOp, _: object, *inputs: Array) -> Array:
    return _POINTWISE[op.op_type](*inputs)


@KERNELS.register("Mod")
def _mod(op: OnnxOp, _: object, x: Array, y: Array) -> Array:
    _require(y.all())
    return np.fmod(x, y) if op.attr("fmod") else np.mod(x, y)


@KERNELS.register("Clip")
def _clip(op: OnnxOp, _: object, x: Array, low: Any = None, high: Any = None) -> Array:
    _require(np.isfinite(x).all())  # a missing bound may mean the largest finite number
    for bound, function in (op.attr("min", low), np.maximum), (op.attr("max", high), np.minimum):
        x = x if bound is None else function(x, bound)
    return x


# Reductions and products

_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "ReduceL2": lambda x, **options: np.sqrt(np.sum(x * x, **options)),
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
}


@KERNELS.register(*_REDUCTIONS)
def _reduce(op: families.Reduction, _: object, x: Array, axes: Array | None = None) -> Array:
    listed = op.axes_attribute if axes is None else tuple(axes.ravel().tolist())
    _require(x.size and (listed or not op.noop_with_empty_axes))
    result = _REDUCTIONS[op.op_type](x, axis=listed or None, keepdims=bool(op.keepdims))
    _require(x.dtype.kind == "f" or (result.dtype.kind != "f" and (abs(result) < 2**31).all()))
    return result


@KERNELS.register("MatMul")
def _matmul(op: OnnxOp, _: object, x: Array, y: Array) -> Array:
    return x @ y


@KERNELS.register("Gemm")
def _gemm(op: ops.GemmOp, _: object, x: Array, y: Array, bias: Array | None = None) -> Array:
    _require(x.dtype.kind == "f" and x.ndim == 2)
    product = op.alpha * ((x.T if op.transpose_x else x) @ (y.T if op.transpose_y else y))
    return product if bias is None or not op.beta else product + op.beta * bias


@KERNELS.register("Softmax")
def _softmax(op: ops.SoftmaxOp, _: object, x: Array) -> Array:
    axes = tuple(range(op.axis % x.ndim, x.ndim)) if op.flattens else op.axis
    weights = np.exp(x - x.max(axes, keepdims=True))
    return weights / weights.sum(axes, keepdims=True)


@KERNELS.register("CumSum")
def _cumsum(op: OnnxOp, _: object, x: Array, axis: Array) -> Array:
    _require(not op.attr("exclusive") and not op.attr("reverse"))
    return np.cumsum(x, axis.item())


@KERNELS.register("Range")
def _range(op: OnnxOp, shapes: Sequence[Static], start: Array, _: Array, delta: Array) -> Array:
    _require(start % 1 == 0 and delta % 1 == 0)  # runtimes add up rounding errors
    steps = start.item() + delta.item() * np.arange(shapes[0][0])
    _require(start.dtype.kind != "f" or (abs(steps) < 2**24).all())
    return steps


KERNELS.register("Resize")(resize)


# Moving data


@KERNELS.register(families.Reshaping)
def _reshape(op: OnnxOp, shapes: Sequence[Static], x: Array, *_: object) -> Array:
    return x.reshape(shapes[0])


@KERNELS.register("Expand")
def _expand(op: OnnxOp, shapes: Sequence[Static], x: Array, _: object) -> Array:
    return np.broadcast_to(x, shapes[0])


@KERNELS.register("ConstantOfShape")
def _fill(op: ConstantOfShapeOp, shapes: Sequence[Static], _: object) -> Array:
    return np.broadcast_to(op.value.array().reshape(()), shapes[0])


@KERNELS.register("Tile")
def _tile(op: OnnxOp, _: object, x: Array, repeats: Array) -> Array:
    return np.tile(x, repeats)


@KERNELS.register("Transpose")
def _transpose(op: ops.TransposeOp, _: object, x: Array) -> Array:
    return x.transpose(op.perm)


@KERNELS.register("Concat")
def _concat(op: ops.ConcatOp, _: object, *inputs: Array) -> Array:
    return np.concatenate(inputs, op.axis)


@KERNELS.register("Split")
def _split(op: ops.SplitOp, shapes: Sequence[Static], x: Array, *_: object) -> list[Array]:
    return np.split(x, np.cumsum([shape[op.axis] for shape in shapes[:-1]], dtype=int), op.axis)


@KERNELS.register("Gather")
def _gather(op: ops.GatherOp, _: object, x: Array, indices: Array) -> Array:
    return np.asarray(x.take(indices, op.axis), x.dtype)


@KERNELS.register("GatherElements")
def _gather_elements(op: OnnxOp, _: object, x: Array, indices: Array) -> Array:
    return np.take_along_axis(x, indices, op.attr("axis", 0))


@KERNELS.register("Trilu")
def _trilu(op: OnnxOp, _: object, x: Array, k: Array | None = None) -> Array:
    _require(x.ndim >= 2 and x.dtype != object)
    return (np.triu if op.attr("upper", 1) else np.tril)(x, 0 if k is None else k.item())


@KERNELS.register("Pad")
def _pad(op: ops.PadOp, _: object, x: Array, pads: Any = None, *rest: Array | None) -> Array:
    value, axes = (*rest, None, None)[:2]
    _require(op.mode == "constant" and axes is None and x.dtype != object)
    widths = np.array(op.pads_attribute if pads is None else pads).reshape(2, x.ndim).T
    fill: Any = op.value_attribute if value is None else value.reshape(())
    return np.pad(x, widths, constant_values=fill)


def slice_range(start: int, end: int, step: int, size: int) -> range:
    """The positions that Slice takes from an axis."""
    # Going backwards from before the start, or to an open end, runtimes disagree.
    _require(step > 0 or (step < 0 and start >= -size and end < _OPEN_END))
    return range(size)[start:end:step]


@KERNELS.register("Slice")
def _slice(op: ops.SliceOp, _: object, x: Array, *given: Array | None) -> Array:
    bounds: Any = (
        (*(b if b is None else b.tolist() for b in given), None, None) if given else op.bounds
    )
    starts, ends, axes, steps = bounds[:4]
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        slice_range(start, end, step, x.shape[axis])
        index[axis] = slice(start, end, step)
    return x[tuple(index)]
