"""A quantized lookup that onnxruntime would run on the whole dequantized table.

It recognizes `Dequantize -> Gather -> Quantize`, but may first turn only the Quantize from int8 to
uint8, and then no longer does.
"""

from xrewrite.analysis.uses import readers
from xrewrite.dialects.onnx import ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, rule
from xrewrite.rewrites.engine.trials import Trial


@rule(ops.GatherOp)
def lookup_before_dequantize(op: ops.GatherOp, editor: Editor) -> Outcome:
    """Quantize(Gather(Dequantize(table), i)) -> Quantize(Dequantize(Gather(table, i)))"""
    source, facts = producer(op.x, ops.DequantizeLinearOp), editor.facts
    if source is None or not (table := facts.tensor(source.x)) or table.element.name != "int8":
        return None
    if facts.known.shape(source.scale) != ():
        return Declined("the table has more than one scale")
    if not all(isinstance(use.operation, ops.QuantizeLinearOp) for use in readers(op.output)):
        return Declined("a layer that reads the rows might then run on integers")
    with Trial(editor) as trial:
        rows = editor.build("Gather", source.x, op.indices, axis=op.axis)
        result = editor.build_op(type(source), [rows, *source.inputs[1:]], source.properties)
        return trial.conclude([(op, [result.output])])
