"""Forming `xrw.fused_concat` from a concat and the pointwise work around it."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Literal

from xdsl.ir import Block, Region, SSAValue

from xrewrite.dialects.onnx import families, labels, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.structure import YieldOp
from xrewrite.dialects.xrw import FusedConcatOp
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Declined, Outcome, Rule, rule
from xrewrite.rewrites.engine.trials import Trial

Policy = Literal["strict", "relaxed", "cost"]

_MANY_INPUTS = 100
"""From here on one launch beats many, whatever the kernel is like."""


def _work_before(value: SSAValue, concat: ops.ConcatOp, editor: Editor) -> list[OnnxOp]:
    """The pointwise ops that only this input needs, each after its operands."""
    found, wanted, pending = list[OnnxOp](), Counter[SSAValue](), [value]
    while pending:
        wanted[value := pending.pop()] += 1
        op = producer(value, families.Pointwise)
        if op is None or op.parent is not concat.parent or not editor.is_movable(op):
            continue
        if sum(1 for _ in islice(value.uses, wanted[value] + 1)) == wanted[value]:
            found.append(op)
            pending += op.operands
    return found[::-1]


def _work_after(concat: ops.ConcatOp, editor: Editor) -> list[OnnxOp]:
    found, value = list[OnnxOp](), concat.output
    while isinstance(op := value.get_user_of_unique_use(), families.Pointwise):
        widens = editor.facts.shape(op.output) != editor.facts.shape(value)
        if widens or op.parent is not concat.parent or not editor.is_movable(op):
            break
        found.append(op)
        value = op.output
    return found


def _stage(
    work: Sequence[OnnxOp], result: SSAValue, first: Sequence[SSAValue] = ()
) -> tuple[Region, list[SSAValue]]:
    """A region with copies of `work`, and the values that it takes."""
    inner = {op.output for op in work}
    read = [*first, *(value for op in work for value in op.operands), result]
    arguments = [value for value in dict.fromkeys(read) if value not in inner]
    block = Block(arg_types=[value.type for value in arguments])
    copies: dict[SSAValue, SSAValue] = dict(zip(arguments, block.args))
    block.add_ops([op.clone(copies) for op in work])
    block.add_op(YieldOp(operands=[copies[result]]))
    return Region(block), arguments[len(first) :]


def fusing(policy: Policy) -> Rule:
    @rule(ops.ConcatOp)
    def fuse_pointwise(op: ops.ConcatOp, editor: Editor) -> Outcome:
        """g(Concat(f1(a), f2(b), ...)) -> xrw.fused_concat, for pointwise f and g"""
        before, after = [_work_before(v, op, editor) for v in op.operands], _work_after(op, editor)
        count, copies = len(before), sum(not work for work in before)
        if copies == count and not after:
            return None
        is_many = policy == "relaxed" and count >= _MANY_INPUTS
        if policy != "cost" and copies > max(1, count / 4) and not is_many:
            return Declined(f"{copies} of its {count} inputs are plain copies")
        last = after[-1] if after else op
        stages = [*map(_stage, before, op.operands), _stage(after, last.output, [op.output])]
        fused = FusedConcatOp(
            operands=[value for _, operands in stages for value in operands],
            result_types=[last.output.type],
            properties=op.properties,
            attributes={k: v for k, v in op.attributes.items() if k == labels.NODE_NAME},
            regions=[region for region, _ in stages],
        )
        editor.at(last)
        with Trial(editor) as trial:
            editor.insert(fused)
            return trial.conclude([(last, [fused.output])], forced=policy != "cost")

    return fuse_pointwise
