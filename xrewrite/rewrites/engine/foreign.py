"""Working with xDSL's own passes, which know nothing of our options or of ONNX's limits."""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint, Rewriter

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.uses import is_output
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.graphs import all_ops
from xrewrite.dialects.onnx.structure import CustomOp
from xrewrite.rewrites.engine.declarations import correct_declarations
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.guards import Guards, is_tensor
from xrewrite.rewrites.engine.journal import Journal
from xrewrite.rewrites.engine.options import Options
from xrewrite.rewrites.engine.rules import RuleSet
from xrewrite.rewrites.engine.state import PassState

_PIN = "xrw.pin"
_AMBIENT = ContextVar[tuple[Options, Journal]]("ambient")
"""For `canonicalize`, which hands no context to its patterns."""


class RulePattern(RewritePattern):
    """Rules for xDSL's own drivers. Facts last as long as the rewriter, which is one sweep."""

    def __init__(self, rules: RuleSet) -> None:
        self.rules = rules

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        held = vars(rewriter)
        if "xrewrite_editor" not in held:
            module = cast(ModuleOp, op.get_toplevel_object())
            options, journal = _AMBIENT.get((Options(), Journal()))
            held["xrewrite_editor"] = Editor(PassState(module, options, journal), rewriter)
        editor: Editor = held["xrewrite_editor"]
        # No one tells us when the last rule has fired, but once is enough.
        if self.rules.apply_first(op, editor) and not held.get("xrewrite_has_corrected"):
            held["xrewrite_has_corrected"] = True
            correct_declarations(editor.state.module, editor.facts)


@contextmanager
def obeying(options: Options, journal: Journal, module: ModuleOp) -> Generator[None]:
    """`canonicalize` gets the options, and neither `cse` nor `dce` takes a node that is kept."""
    is_pinned = Guards(PassState(module, options)).is_pinned
    nodes = [op for op in all_ops(module) if isinstance(op, OnnxOp) and op.results and op.next_op]
    unique = [op for op in nodes if is_pinned(op) or _cannot_be_copied(op)]
    for number, op in enumerate(unique):
        op.attributes[_PIN] = from_python(number)  # so it equals no other op
    pins = [_reader_of(op) for op in unique if is_pinned(op)]
    token = _AMBIENT.set((options, journal))
    try:
        yield
    finally:
        _AMBIENT.reset(token)
        for pin in pins:
            if pin.parent is not None:
                Rewriter.erase_op(pin)
        for op in all_ops(module) if unique else ():
            op.attributes.pop(_PIN, None)
    if any(op.parent is None for op in nodes):
        correct_declarations(module, Facts())


def _cannot_be_copied(op: OnnxOp) -> bool:
    """An output that is merged with another value needs an Identity, which takes only tensors."""
    return any(is_output(result) and not is_tensor(result) for result in op.results)


def _reader_of(op: OnnxOp) -> Operation:
    """An op that may have any effect, so that it is never dead."""
    pin = CustomOp(operands=op.results, properties=CustomOp.wrap("xrw", "Pin", {}))
    Rewriter.insert_op(pin, InsertPoint.after(op))
    return pin
