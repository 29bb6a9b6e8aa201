"""`--convert-onnx-to-linalg`: from the `onnx` and `xrw` dialects to ones that compilers take."""

from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import FunctionType, ModuleOp, TensorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import PassFailedException

from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx import graphs
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.structure import EntryPointOp, NoValueOp, ReturnOp
from xrewrite.dialects.onnx.tensors import MAX_ELEMENTS
from xrewrite.dialects.undecided import UndecidedError
from xrewrite.rewrites.attention.passes import decompose_attention
from xrewrite.rewrites.engine.rules import RuleSet
from xrewrite.rewrites.engine.state import PassState
from xrewrite.rewrites.to_linalg import moving
from xrewrite.rewrites.to_linalg.computing import LOWERINGS
from xrewrite.rewrites.to_linalg.emitter import Emitter, UnsupportedError

__all__ = ["ConvertToLinalgPass", "moving"]


@dataclass(frozen=True)
class ConvertToLinalgPass(ModulePass):
    """Lower to `linalg`, `tensor` and `arith`. An op without a lowering is an error."""

    name = "convert-onnx-to-linalg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        RuleSet([decompose_attention]).run(PassState(op, is_mandatory=True))
        facts, old_ops = Facts(), list[Operation]()
        facts.converge(op)
        _lower_block(op.body.block, Emitter(facts), old_ops)
        for old in reversed(old_ops):
            cast(Block, old.parent).erase_op(old)
        for scope in (op, *graphs.functions(op)):
            scope.attributes = {
                k: v for k, v in scope.attributes.items() if not k.startswith("onnx.")
            }


def _lower_block(block: Block, emitter: Emitter, old_ops: list[Operation]) -> None:
    nodes = list(block.ops)
    for argument in block.args if nodes else ():
        emitter.anchor = nodes[0]
        emitter.learn_sizes(argument)
        emitter.require_learned_sizes(argument)
    for op in nodes:
        emitter.anchor = op
        try:
            if isinstance(op, OnnxOp):
                _lower(op, emitter)
                old_ops.append(op)
            else:
                op.operands = [_as_it_was(value, emitter) for value in op.operands]
        except (UnsupportedError, UndecidedError) as error:
            is_named = isinstance(error, UnsupportedError)
            cause = error if is_named else "the ranks and types of its values must be known"
            name = op.describe() if isinstance(op, OnnxOp) else op.name
            raise PassFailedException(f"{name}: {cause}") from None
        if not isinstance(op, OnnxOp):
            for inner in (inner for region in op.regions for inner in region.blocks):
                _lower_block(inner, Emitter(emitter.facts, emitter), old_ops)
            for result in op.results:
                emitter.learn_sizes(result)


def _as_it_was(old: SSAValue, emitter: Emitter) -> SSAValue:
    """For an op of another dialect, which takes no other type."""
    new = emitter.value(old)
    if new.type == old.type:
        return new
    return emitter.emit(tensor.CastOp(new, cast(TensorType[Attribute], old.type)))


def _lower(op: OnnxOp, emitter: Emitter) -> None:
    if isinstance(op, ReturnOp) and isinstance(function := op.parent_op(), func.FuncOp):
        values = list(map(emitter.value, op.operands))
        emitter.emit_statement(func.ReturnOp(*values))
        function.function_type = FunctionType.from_lists(
            function.function_type.inputs.data, [v.type for v in values]
        )
        return
    if isinstance(op, NoValueOp | EntryPointOp) or (
        op.results and all(map(emitter.is_known, op.results))
    ):
        return
    if (lower := LOWERINGS.get(op)) is None:
        raise UnsupportedError("there is no lowering of it")
    shapes = (emitter.facts.shape(value) or () for value in (*op.operands, *op.results))
    sizes = (dim for shape in shapes for dim in shape if isinstance(dim, int))
    if emitter.facts.is_malformed(op) or max(sizes, default=0) > MAX_ELEMENTS:
        raise UnsupportedError("its operands or attributes make no sense")
    for value in filter(None, op.inputs):
        emitter.element(value)
    results = found if isinstance(found := lower(op, emitter), list) else [found]
    if any(result.first_use for result in op.results[len(results) :]):
        raise UnsupportedError("only its first result is lowered")
    emitter.lowered.update(zip(op.results, results))
