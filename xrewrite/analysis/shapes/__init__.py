"""The shape of each result of an op."""

from xrewrite.analysis.shapes import computing, contrib, joining, moving, reshaping, windows
from xrewrite.analysis.shapes.rules import SHAPE_RULES, Known

__all__ = [
    "SHAPE_RULES",
    "Known",
    "computing",
    "contrib",
    "joining",
    "moving",
    "reshaping",
    "windows",
]
