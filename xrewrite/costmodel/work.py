"""What one kernel does, apart from any hardware. Graphs, traces and timings all reduce to this."""

from collections.abc import Callable
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from xrewrite.analysis.dims import Dim

N = TypeVar("N", int, Dim)


class Kind(StrEnum):
    """Kernels of one kind reach about the same share of a machine's peaks."""

    MATRIX = "matrix"
    MATRIX_VECTOR = "matrix_vector"
    """A product with one row, which libraries have another kernel for."""
    CONVOLUTION = "convolution"
    """In two dimensions, which runtimes have direct kernels for."""
    POINTWISE_CONVOLUTION = "pointwise_convolution"
    """The same with a window of one: a matrix product, by another kernel."""
    UNFOLDED_CONVOLUTION = "unfolded_convolution"
    """In one or three dimensions, or transposed: a matrix product on a copy of the windows."""
    DEPTHWISE = "depthwise"
    ATTENTION = "attention"
    MULTI_HEAD_ATTENTION = "multi_head_attention"
    GROUP_QUERY_ATTENTION = "group_query_attention"
    """These two are onnxruntime's own ops."""
    POINTWISE = "pointwise"
    TRANSCENDENTAL = "transcendental"
    SELECT = "select"
    """Where, comparisons, casts and others that work on one element at a time."""
    NORM = "norm"
    SKIP_NORM = "skip_norm"
    """A norm that first adds two tensors."""
    SOFTMAX = "softmax"
    REDUCTION = "reduction"
    POOLING = "pooling"
    TRANSPOSE = "transpose"
    COPY = "copy"
    CONCAT = "concat"
    STRIDED_CONCAT = "strided_concat"
    """Of slices that are not contiguous in the tensors that they are cut from."""
    GATHER = "gather"
    STRIDED_GATHER = "strided_gather"
    """Along an inner axis, so that each index picks many runs."""
    VIEW = "view"
    """Moves no data: a Reshape, or arithmetic on shapes."""


ATTENTION_KINDS = (Kind.ATTENTION, Kind.MULTI_HEAD_ATTENTION, Kind.GROUP_QUERY_ATTENTION)


class Work(NamedTuple, Generic[N]):
    """Counts are numbers, or expressions in a model's dimensions."""

    kind: Kind
    dtype: str
    """The numpy name of the type that it computes in."""
    flops: N
    bytes: N
    """Each input read once, and each output written once."""
    matrix_flops: N | int = 0
    """The part of `flops` in products and convolutions: 2 per multiply-add, without any bias."""
    product: tuple[N, N, N, N] | None = None
    """Batch, rows, columns and depth. For attention: batch * heads, queries, keys, head size."""
    elements: N | int = 0
    """Of the first output."""
    rows: N | int = 0
    """The rows normalized or reduced, or the contiguous runs copied."""
    tensors: int = 1
    """The inputs of a Concat, or the outputs of a Split."""
    cold_bytes: N | int = 0
    """The part of `bytes` that can't be in the cache: the weights of a model too large for it."""
    strips: N | int = 0
    """The rows of pixels in the result of a 2-D convolution, over all its images."""


def evaluated(work: Work[Dim], value: Callable[[Dim], int]) -> Work[int]:
    product = None
    if work.product is not None:
        batch, rows, columns, depth = map(value, work.product)
        product = batch, rows, columns, depth
    is_vector = work.kind is Kind.MATRIX and product is not None and product[1] == 1
    return Work(
        Kind.MATRIX_VECTOR if is_vector else work.kind,
        work.dtype,
        value(work.flops),
        value(work.bytes),
        value(work.matrix_flops),
        product,
        value(work.elements),
        value(work.rows),
        work.tensors,
        value(work.cold_bytes),
        work.strips and value(work.strips),
    )
