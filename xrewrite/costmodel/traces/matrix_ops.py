"""The work of PyTorch's matrix products."""

import math
from typing import NamedTuple

from xrewrite.analysis import dims
from xrewrite.costmodel.attention import element_bytes
from xrewrite.costmodel.traces.arguments import Arguments
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.undecided import MalformedOpError
from xrewrite.errors import ModelError


class MatrixOp(NamedTuple):
    """Positions of arguments. The right factor follows the left."""

    left: int = 0
    bias: int | None = None
    transposes_right: bool = False
    result_dtype: str | None = None
    """If it isn't that of the factors."""
    is_wrapper: bool = False

    def work(self, arguments: Arguments) -> Work[dims.Dim]:
        left, right = arguments.shape(self.left), arguments.shape(self.left + 1)
        batch, rows, columns, depth = _product(
            left, right[::-1] if self.transposes_right else right
        )
        dtype = arguments.dtype(self.left)
        elements = batch * rows * columns
        matrix_flops = 2 * elements * depth
        bias_bytes = arguments.bytes(self.bias)
        read = arguments.bytes(self.left) + arguments.bytes(self.left + 1) + bias_bytes
        return Work(
            Kind.MATRIX,
            dtype,
            matrix_flops + (elements if bias_bytes else 0),
            read + elements * element_bytes(self.result_dtype or dtype),
            matrix_flops,
            (batch, rows, columns, depth),
            elements,
        )


_WITH_BIAS = MatrixOp(left=1, bias=0)

MATRIX_OPS = {
    "aten::linear": MatrixOp(bias=2, transposes_right=True, is_wrapper=True),
    "aten::matmul": MatrixOp(is_wrapper=True),
    "aten::mm": MatrixOp(),
    "aten::bmm": MatrixOp(),
    "aten::mv": MatrixOp(),
    "aten::dot": MatrixOp(),
    "aten::addmm": _WITH_BIAS,
    "aten::addmm_": _WITH_BIAS,
    "aten::_addmm_activation": _WITH_BIAS,
    "aten::baddbmm": _WITH_BIAS,
    "aten::baddbmm_": _WITH_BIAS,
    "aten::addmv": _WITH_BIAS,
    "aten::addmv_": _WITH_BIAS,
    "aten::_int_mm": MatrixOp(result_dtype="int32"),
    "aten::_scaled_mm": MatrixOp(bias=4, result_dtype="bfloat16"),
}


def _product(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[dims.Dim, int, int, int]:
    """Batch, rows, columns and depth, by the rules of `torch.matmul`."""
    matrix = (*right, 1) if len(right) == 1 else right
    if not left or not right or left[-1] != matrix[-2]:
        raise ModelError(f"{list(left)} and {list(right)} can't be multiplied")
    depth, columns = matrix[-2:]
    if len(matrix) == 2:
        return 1, math.prod(left[:-1]), columns, depth
    return broadcast_batch(left[:-2], right[:-2]), math.prod(left[-2:-1]), columns, depth


def broadcast_batch(*leading_axes: tuple[int, ...]) -> dims.Dim:
    try:
        return dims.product(dims.broadcast_shapes(*leading_axes))
    except MalformedOpError:
        named = " and ".join(str(list(axes)) for axes in leading_axes)
        raise ModelError(f"the batch axes {named} don't broadcast") from None
