"""What a rewritten model declares about its values.

Editing tools leave stale shapes behind. They did no harm while nothing asked for them, but a
runtime believes them: it folds a new Shape node from one, and gives values whose shapes are
spelled alike one buffer.
"""

from collections.abc import Mapping
from itertools import zip_longest

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Atom, Dim
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.meetings import merged_symbols
from xrewrite.analysis.uses import is_output
from xrewrite.analysis.value_types import type_of
from xrewrite.dialects.onnx import graphs, labels, ops
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.labels import Label, ValueInfo
from xrewrite.dialects.onnx.structure import ControlFlow, Terminator, yielded
from xrewrite.dialects.onnx.types import UNKNOWN, split_tensor_type, tensor_type, without_shape
from xrewrite.dialects.undecided import UndecidedError


def correct_declarations(module: ModuleOp, facts: Facts) -> None:
    """Drop each declared size that isn't proven. Inputs and outputs keep theirs."""
    for function in graphs.functions(module):
        if len(function.body.blocks) != 1:
            continue
        block = function.body.block
        signature, corrector = graphs.signature_of(block), _Corrector(block, facts)
        interface = (*signature.inputs, *signature.outputs)
        for value, info in zip((*block.args, *yielded(block)), interface):
            corrector.proven(info, value)  # their names come first
        if graphs.IR_VERSION in module.attributes:
            corrector.tell_namesakes_apart(block)
        for op in graphs.all_ops(function):
            if isinstance(op, OnnxOp) and op.results:
                corrector.correct(op)
            for body in (body for region in op.regions for body in region.blocks):
                _drop_minus_ones(body)
                if isinstance(op, ControlFlow):
                    _set_outputs_apart(body, facts)
        _set_outputs_apart(block, facts)


class _Corrector:
    def __init__(self, block: Block, facts: Facts) -> None:
        self.facts = facts
        self.merged: Mapping[Atom, Dim] = merged_symbols(block, facts)
        self.meanings: dict[str, Dim] = {}
        """What each name has stood for so far: equal names promise equal sizes."""
        self._hints: dict[Dim, Dim] = {}

    def hint(self, dim: Dim) -> Dim:
        """What `dim` is if the axes of one name that the graph combines are equal."""
        if dim not in self._hints:
            try:
                self._hints[dim] = dims.substituted(dim, self.merged.get)
            except UndecidedError:
                self._hints[dim] = dim
        return self._hints[dim]

    def proven(self, info: ValueInfo, value: SSAValue) -> ValueInfo:
        if info.type is None:
            return info
        element, sizes = split_tensor_type(info.type) or (UNKNOWN, None)
        shape = None if sizes is None else self.facts.shape(value)
        if sizes is None or shape is None or len(shape) != len(sizes):
            return info._replace(type=without_shape(info.type), dim_names=())
        hints = [self.hint(dim) for dim in shape]
        names = tuple(
            (axis, name)
            for axis, name in info.dim_names
            if axis < len(shape) and self.meanings.setdefault(name, hints[axis]) == hints[axis]
        )
        sizes = tuple(size if size == dim else None for size, dim in zip(sizes, shape))
        return info._replace(type=tensor_type(element, sizes), dim_names=names, has_minus_one=False)

    def correct(self, op: OnnxOp) -> None:
        if any(info.type is not None for info in op.result_infos):
            proven = map(self.proven, op.result_infos, op.results)
            op.attributes[labels.RESULTS] = Label(tuple(proven))

    def tell_namesakes_apart(self, block: Block) -> None:
        """Name such an axis anew where it is first read. A runtime infers the rest from there."""
        renamed = self._renamed_axes(block)

        def other_names(value: SSAValue) -> dict[int, str]:
            hints = enumerate(map(self.hint, self.facts.shape(value) or ()))
            return {axis: renamed[dim] for axis, dim in hints if dim in renamed}

        pending: list[SSAValue] = [x for x in block.args if renamed and other_names(x)]
        while pending:
            users = dict.fromkeys(use.operation for use in pending.pop().uses)
            for result in (r for op in users if isinstance(op, OnnxOp) for r in op.results):
                if not (names := other_names(result)) or not self.facts.element(result):
                    continue
                if is_output(result):
                    pending.append(result)
                    continue
                info, type = labels.info_of(result), type_of(self.facts[result])
                dim_names = tuple(sorted((dict(info.dim_names) | names).items()))
                labels.set_info(result, info._replace(type=type, dim_names=dim_names))

    def _renamed_axes(self, block: Block) -> dict[Dim, str]:
        """Each size of an input's axis whose name stands for another size already."""
        renamed, sizes_by_name = dict[Dim, str](), dict[str, list[Dim]]()
        for value, info in zip(block.args, graphs.signature_of(block).inputs):
            shape = self.facts.shape(value) or ()
            for axis, name in info.dim_names:
                if axis < len(shape) and not isinstance(dim := self.hint(shape[axis]), int):
                    if dim not in (sizes := sizes_by_name.setdefault(name, [])):
                        sizes.append(dim)
                    if number := sizes.index(dim):
                        renamed[dim] = f"{name}#{number}"
        return renamed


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


class Outputs:
    """What a graph declares of its outputs, which is interface and can't be corrected."""

    def __init__(self, block: Block, facts: Facts) -> None:
        self.facts, signature = facts, graphs.signature_of(block)
        self.infos = signature.outputs
        self.names = {name for info in signature.inputs for _, name in info.dim_names}

    def mislead(self, index: int, value: SSAValue) -> bool:
        """Whether other nodes would see a shape that may be stale, if `value` were that output."""
        if not value.has_more_than_one_use() or not any(u.operation.results for u in value.uses):
            return False
        info, shape = self.infos[index], self.facts.shape(value) or ()
        _, sizes = split_tensor_type(info.type or UNKNOWN) or (None, None)
        if any(size is not None and size != dim for size, dim in zip_longest(sizes or (), shape)):
            return True
        named = ((name, shape[a]) for a, name in info.dim_names if a < len(shape))
        return any(name in self.names and _is_another_size(dim, name) for name, dim in named)


def _is_another_size(dim: Dim, name: str) -> bool:
    leaves = dims.leaves(dim)
    is_known = bool(leaves) and all(leaf.kind == "symbol" for leaf in leaves)
    return is_known and dims.symbol(name) not in dims.broadcast_parts(dims.by_name(dim))


def _set_outputs_apart(block: Block, facts: Facts) -> None:
    if not isinstance(end := block.last_op, Terminator):
        return
    outputs = Outputs(block, facts)
    for index, value in enumerate(end.operands[: len(outputs.infos)]):
        # Writing gives an Identity to an input, and to a value from outside.
        is_own = isinstance(value.owner, Operation) and value.owner.parent is block
        if is_own and outputs.mislead(index, value):
            copy = ops.IdentityOp(operands=[value], result_types=[value.type])
            Rewriter.insert_op(copy, InsertPoint.before(end))
            end.operands[index] = copy.output
