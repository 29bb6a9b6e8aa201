"""The names for writing a rule, or an op's shape and cost. docs/embedding.md shows how."""

from xrewrite.analysis.element_types import ELEMENT_RULES
from xrewrite.analysis.shapes.rules import Known, shape_rule
from xrewrite.costmodel.counting.rules import size_of, streaming, work_rule
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.undecided import NotKnownError
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.profit import Trial
from xrewrite.rewrites.rules import Declined, Outcome, RulePass, rule

element_rule = ELEMENT_RULES.register

__all__ = [
    "Declined",
    "Editor",
    "Kind",
    "Known",
    "NotKnownError",
    "Outcome",
    "RulePass",
    "Trial",
    "Work",
    "element_rule",
    "families",
    "ops",
    "producer",
    "rule",
    "shape_rule",
    "size_of",
    "streaming",
    "work_rule",
]
