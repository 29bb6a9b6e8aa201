"""`--raise-opset`: the same model, in the spellings of a newer opset."""

import dataclasses
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import PassFailedException

from xrewrite.analysis.opsets import why_not_raise
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import KNOWN_OPSETS, OPSETS, OnnxOp, opset_of, opsets_of
from xrewrite.dialects.onnx.catalog import FLATTENING_SPELLINGS
from xrewrite.rewrites.editor import Editor
from xrewrite.rewrites.respelling import RAISING_RULES
from xrewrite.rewrites.rules import RuleSet, editor_for
from xrewrite.rewrites.settings import Journal, Settings, settings_of


@dataclass(frozen=True)
class RaiseOpsetPass(ModulePass):
    """Raise the opset of the standard ops. It fails where one of them would change its meaning."""

    name = "raise-opset"

    to: int

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        raise_opset(op, self.to, settings_of(ctx))


def raise_opset(module: ModuleOp, opset: int, settings: Settings) -> None:
    if opset not in range(current := opset_of(module), KNOWN_OPSETS.stop):
        raise PassFailedException(
            f"the model has opset {current}, and can go up to {KNOWN_OPSETS[-1]} but not to {opset}"
        )
    journal = settings.journal
    settings = dataclasses.replace(settings, is_mandatory=True, journal=Journal())
    editor = editor_for(module, settings)
    if reason := why_not_raise(module, opset, editor.facts):
        raise PassFailedException(reason)
    _pin_meanings(module, opset, editor)
    version = max(graphs.ir_version(module), graphs.least_ir_version(opset))
    module.attributes[graphs.IR_VERSION] = from_python(version)
    for scope in (module, *(f for f in graphs.functions(module) if OPSETS in f.attributes)):
        _import_opset(scope, opset)
    RuleSet(RAISING_RULES).run(module, settings)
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
