"""What we ask of xDSL's own passes, which know nothing of our settings or of ONNX's limits."""

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from xrewrite.analysis.facts import Facts
from xrewrite.analysis.uses import is_output
from xrewrite.dialects.onnx.attributes import from_python
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.graphs import all_ops
from xrewrite.dialects.onnx.structure import CustomOp
from xrewrite.rewrites.declarations import correct_declarations
from xrewrite.rewrites.refusals import is_tensor
from xrewrite.rewrites.settings import AMBIENT_SETTINGS, Settings

_PIN = "xrw.pin"


@contextmanager
def obeying(settings: Settings, module: ModuleOp) -> Generator[None]:
    """`canonicalize` gets the settings, and neither `cse` nor `dce` takes a node that is kept."""
    nodes = [op for op in all_ops(module) if isinstance(op, OnnxOp) and op.results and op.next_op]
    unique = [op for op in nodes if settings.keeps(op) or _cannot_be_copied(op)]
    for number, op in enumerate(unique):
        op.attributes[_PIN] = from_python(number)  # so it equals no other op
    pins = [_reader_of(op) for op in unique if settings.keeps(op)]
    token = AMBIENT_SETTINGS.set(settings)
    try:
        yield
    finally:
        AMBIENT_SETTINGS.reset(token)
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
