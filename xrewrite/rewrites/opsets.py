"""`--raise-opset`: the same model, in the spellings of a newer opset."""

import dataclasses
from dataclasses import dataclass

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp
from xdsl.ir import Operation
from xdsl.utils.exceptions import PassFailedException

from xrewrite.analysis.opsets import why_not_raise
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import OPSETS, OnnxOp, opset_of, opsets_of
from xrewrite.dialects.onnx.catalog import FLATTENING_SPELLINGS
from xrewrite.dialects.onnx.history import KNOWN_OPSETS, least_ir_version
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.journal import Journal
from xrewrite.rewrites.engine.passes import OnnxPass
from xrewrite.rewrites.engine.rules import RuleSet
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.respelling import RAISING_RULES


@dataclass(frozen=True)
class RaiseOpsetPass(OnnxPass):
    """Raise the opset of the standard ops. It fails where one of them would change its meaning."""

    name = "raise-opset"

    to: int

    def run(self, state: PassState) -> None:
        raise_opset(self.to, state)


def raise_opset(opset: int, state: PassState) -> None:
    module, journal, target = state.module, state.journal, state.target
    if opset not in range(current := opset_of(module), KNOWN_OPSETS.stop):
        raise PassFailedException(
            f"the model has opset {current}, and can go up to {KNOWN_OPSETS[-1]} but not to {opset}"
        )
    if opset > max(current, target.max_opset):
        raise PassFailedException(f"{target} loads opsets up to {target.max_opset}, not {opset}")
    if reason := why_not_raise(module, opset, state.facts, target.obstacles):
        raise PassFailedException(reason)
    state = dataclasses.replace(state.mandatory(), journal=Journal())
    editor = Editor(state)
    _pin_meanings(module, opset, editor)
    version = max(graphs.ir_version(module), least_ir_version(opset))
    module.attributes[graphs.IR_VERSION] = from_python(version)
    for scope in (module, *(f for f in graphs.functions(module) if OPSETS in f.attributes)):
        _import_opset(scope, opset)
    RuleSet(RAISING_RULES).run(state)
    if opset != current:
        journal.applied(RaiseOpsetPass.name, None, f"from {current} to {opset}")


def _pin_meanings(module: ModuleOp, opset: int, editor: Editor) -> None:
    """Some ops have one spelling for two meanings, so theirs must be said while it is known."""
    for op in graphs.all_ops(module):
        if not isinstance(op, OnnxOp):
            continue
        if op.op_type in FLATTENING_SPELLINGS and opset_of(op) < 13 <= opset:
            editor.at(op)
            pinned = editor.build_op(FLATTENING_SPELLINGS[op.op_type], op.inputs, op.properties)
            editor.replace(op, pinned.results)
        elif op.op_type == "RoiAlign" and opset_of(op) < 16 <= opset:
            op.properties["coordinate_transformation_mode"] = from_python("output_half_pixel")


def _import_opset(scope: Operation, opset: int) -> None:
    """A function that is ahead of its model stays there."""
    versions = opsets_of(scope)
    for domain in [domain for domain in ("", "ai.onnx") if domain in versions] or [""]:
        versions[domain] = max(versions.get(domain, opset), opset)
    scope.attributes[OPSETS] = DictionaryAttr({k: from_python(v) for k, v in versions.items()})
