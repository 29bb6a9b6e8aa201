"""The shape of each result of an op."""

from xrewrite.analysis.shapes import computing, contrib, moving, windows
from xrewrite.analysis.shapes.rules import SHAPE_RULES, Known, NotKnownError

__all__ = ["SHAPE_RULES", "Known", "NotKnownError", "computing", "contrib", "moving", "windows"]
