"""`--infer-shapes` and `--fix-dim`: writing shapes into a model."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain, repeat

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, OpResult, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from xrewrite.analysis import dims
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.meetings import with_combined_namesakes
from xrewrite.analysis.uses import is_output
from xrewrite.analysis.value_types import inner_values, type_of
from xrewrite.dialects.onnx import graphs, labels
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.labels import Label, ValueInfo
from xrewrite.dialects.onnx.structure import ConstantOp, yielded
from xrewrite.dialects.onnx.types import UNKNOWN, split_tensor_type, tensor_type
from xrewrite.errors import UsageError, choices
from xrewrite.rewrites.engine.declarations import correct_declarations


@dataclass(frozen=True)
class InferShapesPass(ModulePass):
    """Give each value its inferred type. Outputs keep what they declare."""

    name = "infer-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        facts, taken = Facts(), _dimension_names(op) | _invented_names(op)
        facts.converge(op)
        hints = facts
        for block in _bodies(op):
            hints = with_combined_namesakes(block, hints)[1]

        def described(info: ValueInfo, value: SSAValue) -> ValueInfo:
            """Numbers are proven. Names may take axes to be equal that the graph combines."""
            axes = enumerate(zip(facts.shape(value) or (), hints.shape(value) or ()))
            names = tuple(
                (axis, _spelling(hint, taken))
                for axis, (dim, hint) in axes
                if not isinstance(dim, int) and not isinstance(hint, int)
            )
            return info._replace(type=type_of(facts[value]), dim_names=names)

        for block in _bodies(op):
            signature = graphs.signature_of(block)
            outputs = [
                _completed(info, described(info, value))
                for info, value in zip(signature.outputs, yielded(block))
            ]
            if isinstance(block.last_op, OnnxOp):  # `func.return` pins the signature
                graphs.set_signature(block, signature._replace(outputs=outputs))
        inferred = [(value, described(labels.UNNAMED, value)) for value in inner_values(op)]
        for value, found in inferred:
            if found.type is None or found.type is UNKNOWN:
                continue
            if isinstance(value, OpResult) and not isinstance(value.op, ConstantOp):
                _declare(value, found, is_from_onnx=graphs.IR_VERSION in op.attributes)
            Rewriter.replace_value_with_new_type(value, found.type)


def _declare(value: OpResult, found: ValueInfo, *, is_from_onnx: bool) -> None:
    if (info := labels.info_of(value)).name or is_from_onnx:
        declared = info._replace(type=found.type, dim_names=found.dim_names)
        labels.set_info(value, info._replace(type=None) if is_output(value) else declared)


def _bodies(module: ModuleOp) -> list[Block]:
    functions = graphs.top_level_graphs(module)
    return [function.body.block for function in functions if len(function.body.blocks) == 1]


def _dimension_names(module: ModuleOp) -> set[str]:
    signatures = map(graphs.signature_of, _bodies(module))
    return {name for s in signatures for info in s.inputs for _, name in info.dim_names}


def _invented_names(module: ModuleOp) -> set[str]:
    """Outputs keep the names from an earlier run, which numbered its unknowns differently."""
    outputs = (info for block in _bodies(module) for info in graphs.signature_of(block).outputs)
    return {name for info in outputs for _, name in info.dim_names if "unknown_" in name}


def _spelling(dim: dims.Dim, taken: Collection[str]) -> str:
    """Equal names promise equal sizes, so an expression must not look like an input's name."""
    if (atom := dims.as_atom(dim)) and atom.kind == "symbol" and dims.by_name(dim) == dim:
        return atom.name
    text = re.sub(r"\?(\d+)", r"unknown_\1", str(dim))
    while text in taken:
        text = f"({text})"
    return text


def _completed(declared: ValueInfo, inferred: ValueInfo) -> ValueInfo:
    _, known = split_tensor_type(inferred.type or UNKNOWN) or (None, None)
    element, sizes = split_tensor_type(declared.type or UNKNOWN) or (UNKNOWN, None)
    if known is None or (sizes is not None and len(sizes) != len(known)):
        return declared
    if sizes is None:
        return inferred
    names = dict(declared.dim_names)
    sizes = tuple(
        k if s is None and a not in names else s for a, (s, k) in enumerate(zip(sizes, known))
    )
    names = {axis: name for axis, name in inferred.dim_names if sizes[axis] is None} | names
    return declared._replace(
        type=tensor_type(element, sizes), dim_names=tuple(sorted(names.items()))
    )


def fix_dims(module: ModuleOp, sizes: Mapping[str, int]) -> None:
    """Make named dimensions static, and with them each output dimension that follows."""
    names = _dimension_names(module)
    if unknown := sizes.keys() - names:
        name = min(unknown)
        raise UsageError(f"--fix-dim: no input has a dimension {name!r}{choices(name, names)}")
    for block in _bodies(module):
        signature = graphs.signature_of(block)
        inputs = [_fixed(info, sizes, ()) for info in signature.inputs]
        for argument, info in zip(block.args, inputs):
            Rewriter.replace_value_with_new_type(argument, info.type or UNKNOWN)
        graphs.set_signature(block, signature := signature._replace(inputs=inputs))
        facts = Facts()
        outputs = [
            _fixed(info, sizes, facts.shape(value) or ())
            if isinstance(block.last_op, OnnxOp)
            else info._replace(type=value.type)
            for info, value in zip(signature.outputs, yielded(block))
        ]
        graphs.set_signature(block, signature._replace(outputs=outputs))
        for op in block.walk():
            # A stale name is harmless, but a wrong number stops the model from loading.
            described = (labels.RESULTS, op.results or op.operands), (labels.ARGUMENTS, ())
            for key, values in described:
                if infos := labels.label(op, key, ()):
                    shapes = chain((facts.shape(value) or () for value in values), repeat(()))
                    op.attributes[key] = Label(tuple(map(_fixed, infos, repeat(sizes), shapes)))
    correct_declarations(module, Facts())


def _fixed(info: ValueInfo, sizes: Mapping[str, int], inferred: dims.Shape) -> ValueInfo:
    element, shape = split_tensor_type(info.type or UNKNOWN) or (UNKNOWN, None)
    if shape is None:
        return info
    chosen = {axis: sizes[name] for axis, name in info.dim_names if name in sizes}
    if len(inferred) == len(shape):
        chosen |= {axis: dim for axis, dim in enumerate(inferred) if isinstance(dim, int)}
    shape = tuple(chosen.get(axis) if size is None else size for axis, size in enumerate(shape))
    names = tuple((axis, name) for axis, name in info.dim_names if axis not in chosen)
    return info._replace(type=tensor_type(element, shape), dim_names=names)
