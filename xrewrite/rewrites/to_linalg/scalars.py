"""What pointwise ops do to one element."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

from xdsl.dialects import arith
from xdsl.dialects import math as maths
from xdsl.dialects.builtin import IntegerType, f32, i1
from xdsl.ir import Attribute, SSAValue

from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.rewrites.to_linalg.emitter import Emitter, UnsupportedError

_BINARY: dict[str, tuple[Any, Any]] = {
    "Add": (arith.AddfOp, arith.AddiOp),
    "And": (None, arith.AndIOp),
    "Div": (arith.DivfOp, arith.DivSIOp),
    "Max": (arith.MaximumfOp, arith.MaxSIOp),
    "Min": (arith.MinimumfOp, arith.MinSIOp),
    "Mul": (arith.MulfOp, arith.MuliOp),
    "Or": (None, arith.OrIOp),
    "Sub": (arith.SubfOp, arith.SubiOp),
    "Sum": (arith.AddfOp, arith.AddiOp),
    "Xor": (None, arith.XOrIOp),
}
"""For floats, and for integers."""

_UNARY: dict[str, tuple[Any, Any]] = {
    "Abs": (maths.AbsFOp, maths.AbsIOp),
    "Ceil": (maths.CeilOp, None),
    "Cos": (maths.CosOp, None),
    "Erf": (maths.ErfOp, None),
    "Exp": (maths.ExpOp, None),
    "Floor": (maths.FloorOp, None),
    "Log": (maths.LogOp, None),
    "Sin": (maths.SinOp, None),
    "Sqrt": (maths.SqrtOp, None),
    "Tanh": (maths.TanhOp, None),
}

_PREDICATES = {
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
}


def is_float(type: Attribute) -> bool:
    return not isinstance(type, IntegerType)


class Scalars:
    """ONNX's ops by name, on values and on Python's numbers."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter

    def __call__(self, op_type: str, *items: SSAValue | float) -> SSAValue:
        emit, type = self.emitter.emit, next(x.type for x in items if isinstance(x, SSAValue))
        values = [x if isinstance(x, SSAValue) else self.emitter.number(x, type) for x in items]
        if predicate := _PREDICATES.get(op_type):
            a, b = values
            if is_float(type):
                return emit(arith.CmpfOp(a, b, f"o{predicate}"))
            return emit(arith.CmpiOp(a, b, predicate if predicate == "eq" else f"s{predicate}"))
        kinds = _BINARY.get(op_type) or _UNARY.get(op_type) or (None, None)
        if (kind := kinds[not is_float(type)]) is None:
            raise UnsupportedError(f"there is no lowering of it for {type}")
        if op_type in _UNARY:
            return emit(kind(*values))
        return functools.reduce(lambda a, b: emit(kind(a, b)), values)

    def cast(self, x: SSAValue, to: Any) -> SSAValue:
        emit, source = self.emitter.emit, cast(Any, x.type)
        if source == to:
            return x
        if to == i1:
            return self("Xor", self("Equal", x, 0), 1)
        if is_float(source) and is_float(to):
            if source.bitwidth == to.bitwidth:
                return self.cast(self.cast(x, f32), to)
            return emit((arith.ExtFOp if to.bitwidth > source.bitwidth else arith.TruncFOp)(x, to))
        if is_float(source):
            return emit(arith.FPToSIOp(x, to))
        if is_float(to):
            return emit((arith.UIToFPOp if source == i1 else arith.SIToFPOp)(x, to))
        if source.bitwidth > to.bitwidth:
            return emit(arith.TruncIOp(x, to))
        return emit((arith.ExtUIOp if source == i1 else arith.ExtSIOp)(x, to))

    def sigmoid(self, x: SSAValue) -> SSAValue:
        return self("Div", 1, self("Add", 1, self("Exp", self("Sub", 0, x))))

    def _gelu(self, op: OnnxOp, x: SSAValue) -> SSAValue:
        if op.attr("approximate") == "tanh":
            inner = self("Add", x, self("Mul", x, x, x, 0.044715))
            gate = self("Tanh", self("Mul", inner, math.sqrt(2 / math.pi)))
        else:
            gate = self("Erf", self("Mul", x, math.sqrt(0.5)))
        return self("Mul", x, 0.5, self("Add", gate, 1))

    def _power(self, x: SSAValue, y: SSAValue, exponent: float | None) -> SSAValue:
        if exponent in (1, 2, 3, 4):
            return self("Mul", *[x] * int(cast(float, exponent)))
        if not is_float(x.type):
            raise UnsupportedError("there is no lowering of it for integers")
        return self.emitter.emit(maths.PowFOp(x, self.cast(y, x.type)))

    def _modulo(self, op: OnnxOp, x: SSAValue, y: SSAValue) -> SSAValue:
        if is_float(x.type):
            raise UnsupportedError("there is no lowering of it for floats")
        rest = self.emitter.emit(arith.RemSIOp(x, y))
        differ = self("Xor", self("Less", rest, 0), self("Less", y, 0))
        wraps = self("And", differ, self.cast(rest, i1))
        return rest if op.attr("fmod") else self.emitter.select(wraps, self("Add", rest, y), rest)

    def apply(
        self,
        op: OnnxOp,
        items: Sequence[SSAValue | None],
        numbers: Callable[[SSAValue], float | None],
    ) -> SSAValue:
        """`items` has None for an input that is left out. `numbers` knows the constant ones."""
        x, *others = present = [item for item in items if item]
        match op.op_type:
            case "Identity":
                return x
            case "Cast":
                return self.cast(x, op.attr("to").type)
            case "Where":
                return self.emitter.select(x, *others)
            case "Neg":
                return self("Mul", x, -1)
            case "Not":
                return self("Xor", x, 1)
            case "IsNaN":
                return self("Xor", self("Equal", x, x), 1)
            case "Reciprocal":
                return self("Div", 1, x)
            case "Relu":
                return self("Max", x, 0)
            case "LeakyRelu":
                return self.emitter.select(
                    self("Less", x, 0), self("Mul", x, op.float_attr("alpha", 0.01)), x
                )
            case "Sigmoid":
                return self.sigmoid(x)
            case "Swish":
                return self("Mul", x, self.sigmoid(self("Mul", x, op.float_attr("alpha", 1.0))))
            case "Gelu":
                return self._gelu(op, x)
            case "Mean":
                return self("Div", self("Sum", *present), len(present))
            case "Pow":
                return self._power(x, others[0], numbers(op.operands[1]))
            case "Mod":
                return self._modulo(op, x, others[0])
            case "Clip":
                for name, item, key in zip(
                    ("Max", "Min"), [*items[1:], None, None], ("min", "max")
                ):
                    bound = item or (op.float_attr(key) if key in op.properties else None)
                    x = x if bound is None else self(name, x, bound)
                return x
            case _:
                return self(op.op_type, *present)
