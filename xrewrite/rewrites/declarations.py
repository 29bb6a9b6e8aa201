"""What a rewritten model declares about its values.

Editing tools leave stale shapes behind. They did no harm while nothing asked for them, but a
runtime believes them, and would fold a new Shape node from one.
"""

from itertools import zip_longest

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim
from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx import graphs, labels, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.labels import Label, ValueInfo
from xrewrite.dialects.onnx.structure import ReturnOp, Terminator, yielded
from xrewrite.dialects.onnx.types import UNKNOWN, split_tensor_type, tensor_type, without_shape


def correct_declarations(module: ModuleOp, facts: Facts) -> None:
    """Drop each declared size that isn't proven. Inputs and outputs keep theirs."""
    for function in graphs.functions(module):
        if len(function.body.blocks) != 1:
            continue
        block = function.body.block
        signature, meanings = graphs.signature_of(block), dict[str, Dim]()
        for value, info in zip(
            (*block.args, *yielded(block)), (*signature.inputs, *signature.outputs)
        ):
            _proven(info, value, facts, meanings)
        for op in graphs.all_ops(function):
            if isinstance(op, OnnxOp) and op.results:
                _correct(op, op.results, facts, meanings)
            for body in (body for region in op.regions for body in region.blocks):
                _drop_minus_ones(body)
        if isinstance(end := block.last_op, ReturnOp):
            for index, info in enumerate(signature.outputs):
                if misleads(info.type, end.operands[index], facts):
                    _set_apart(end, index)


def _correct(
    op: OnnxOp, values: tuple[SSAValue, ...], facts: Facts, meanings: dict[str, Dim]
) -> None:
    infos = op.result_infos
    if any(info.type is not None for info in infos):
        proven = (_proven(info, value, facts, meanings) for info, value in zip(infos, values))
        op.attributes[labels.RESULTS] = Label(tuple(proven))


def _proven(info: ValueInfo, value: SSAValue, facts: Facts, meanings: dict[str, Dim]) -> ValueInfo:
    """`meanings` has what each name has stood for so far: equal names promise equal sizes."""
    if info.type is None:
        return info
    element, sizes = split_tensor_type(info.type) or (UNKNOWN, None)
    shape = None if sizes is None else facts.shape(value)
    if sizes is None or shape is None or len(shape) != len(sizes):
        return info._replace(type=without_shape(info.type), dim_names=())
    names = tuple(
        (axis, name)
        for axis, name in info.dim_names
        if axis < len(shape) and meanings.setdefault(name, dim := dims.by_name(shape[axis])) == dim
    )
    sizes = tuple(size if size == dim else None for size, dim in zip(sizes, shape))
    return info._replace(type=tensor_type(element, sizes), dim_names=names, has_minus_one=False)


def _drop_minus_ones(block: Block) -> None:
    """Some exporters write -1 for any size. ONNX's inference computes with it as a number."""
    if not isinstance(block.last_op, Terminator):
        return
    signature = graphs.signature_of(block)
    if any(info.has_minus_one for info in (*signature.inputs, *signature.outputs)):
        inputs, outputs = (
            [info._replace(has_minus_one=False) for info in infos]
            for infos in (signature.inputs, signature.outputs)
        )
        graphs.set_signature(block, signature._replace(inputs=inputs, outputs=outputs))


def misleads(declared: Attribute | None, value: SSAValue, facts: Facts) -> bool:
    """Whether other nodes would see what an output declares, unproven, if `value` were it."""
    if not value.has_more_than_one_use() or not any(use.operation.results for use in value.uses):
        return False
    _, sizes = split_tensor_type(declared or UNKNOWN) or (None, None)
    pairs = zip_longest(sizes or (), facts.shape(value) or ())
    return any(size is not None and size != dim for size, dim in pairs)


def _set_apart(end: Operation, index: int) -> None:
    value = end.operands[index]
    if isinstance(value.owner, Block):
        return  # writing gives it an Identity anyway
    copy = ops.IdentityOp(operands=[value], result_types=[value.type])
    Rewriter.insert_op(copy, InsertPoint.before(end))
    end.operands[index] = copy.output
