"""Symbolic dimensions that a model's own weights leave only one useful size."""

from collections.abc import Iterator

from xdsl.ir import Block

from xrewrite.analysis import dims
from xrewrite.analysis.axes import indexing_of
from xrewrite.analysis.dims import Expr
from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx import families, ops


def implied_sizes(block: Block, facts: Facts) -> dict[str, int]:
    """Such as the channels of an image, or the length that a position table is made for."""
    sizes: dict[str, int] = {}
    solutions = (dims.solve(*meeting) for meeting in dict.fromkeys(_meetings(block, facts)))
    for leaf, size in filter(None, solutions):
        if leaf.kind == "symbol":
            sizes.setdefault(leaf.name, size)
    return sizes


def _meetings(block: Block, facts: Facts) -> Iterator[tuple[Expr, int]]:
    """Each symbolic dimension that an op pairs with a static one."""
    for op in block.ops:
        if isinstance(op, families.Binary | families.Convolution | ops.MatMulOp | ops.GemmOp):
            sides = []
            for value, axes in zip(op.operands[:2], indexing_of(op, facts).operands):
                shape = axes.view or facts.shape(value) or ()
                sides.append(dict(zip(reversed(axes.labels), reversed(shape))))
            for mine, theirs in zip(sides, reversed(sides)):
                for label, dim in mine.items():
                    size = None if label is None else theirs.get(label)
                    if isinstance(dim, Expr) and isinstance(size, int) and size > 1:
                        yield dim, size
