"""The names for writing a rule, a target, or an op's shape and cost. See docs/embedding.md."""

from xrewrite.analysis.element_types import ELEMENT_RULES
from xrewrite.analysis.shapes.rules import Known, shape_rule
from xrewrite.costmodel.behavior import Behavior
from xrewrite.costmodel.counting.rules import size_of, streaming, work_rule
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.dialects.undecided import NotKnownError
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.passes import RulePass
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule
from xrewrite.rewrites.engine.target import Runner, SessionOptions, Target
from xrewrite.rewrites.engine.trials import Trial

element_rule = ELEMENT_RULES.register

__all__ = [
    "Behavior",
    "Declined",
    "Editor",
    "Kind",
    "Known",
    "NotKnownError",
    "Outcome",
    "RulePass",
    "Runner",
    "SessionOptions",
    "Target",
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
