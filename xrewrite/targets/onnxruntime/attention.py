"""Attention as onnxruntime's own ops. Each form raises where it doesn't apply."""

import math
from typing import cast

from xdsl.ir import Block, Region, SSAValue

from xrewrite.analysis import dims
from xrewrite.dialects.onnx.base import OnnxOp
from xrewrite.dialects.onnx.elements import BOOL, INT32
from xrewrite.dialects.onnx.structure import IfOp, YieldOp
from xrewrite.dialects.undecided import require
from xrewrite.dialects.xrw import AttentionOp
from xrewrite.rewrites.attention import forms, heads, kernels, masking
from xrewrite.rewrites.attention.plain import Operands
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.reshaping import sizes
from xrewrite.targets.onnxruntime import faults
from xrewrite.targets.onnxruntime.kernels import GROUP_QUERY_ATTENTION, MULTI_HEAD_ATTENTION


def _unless_empty(kernel: SSAValue, operands: Operands, editor: Editor) -> SSAValue:
    """`kernel`, moved into an If. Without queries or keys, the result is all zeros."""
    if not kernels.may_be_empty(operands, editor):
        return kernel
    (*_, length, size), (*_, keys, width) = map(editor.facts.known.shape, operands[:3:2])
    require(size == width)  # so that the query has the shape of the result
    query, _, value = cast(OnnxOp, kernel.owner).operands[:3]
    is_full = editor.build("Cast", editor.build("Size", query), to=BOOL)
    if dims.zero_implies_zero(keys, length):
        otherwise = editor.build("Identity", query)
    else:
        has_keys = editor.build("Cast", editor.build("Size", value), to=BOOL)
        is_full = editor.build("And", is_full, has_keys)
        otherwise = editor.build("Expand", editor.number(0, query), editor.build("Shape", query))
    branches = []
    for op in (cast(OnnxOp, result.owner) for result in (kernel, otherwise)):
        editor.built.remove(op)
        op.detach()
        branches.append(Region(Block([op, YieldOp(operands=[op.output])])))
    choice = IfOp(operands=[is_full], result_types=[kernel.type], regions=branches)
    return editor.insert(choice).output


def _multi_head(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    require(not editor.why_not_use(MULTI_HEAD_ATTENTION, editor.facts.element(op.query)))
    count, groups = kernels.head_counts(op, operands, editor)
    require(count == groups)
    query, key, value, mask = operands = kernels.of_one_batch(operands, editor)
    version, is_on_cpu, factors = editor.target.version, editor.target.device == "cpu", None
    if mask:
        require(version or not is_on_cpu)  # or the model might get to a release that misreads it
        mask, factors = kernels.open_bias(op, mask, editor)
        mask = masking.with_every_pair(mask, query, key, editor)
    flat = (heads.merge_heads(x, editor) for x in (query, key, value))
    output = editor.build_custom(
        MULTI_HEAD_ATTENTION, *flat, None, None, mask, num_heads=count, scale=op.scale
    )
    if is_on_cpu and not (version and version >= faults.TAKES_EMPTY_HEADS):
        output = _unless_empty(output, operands, editor)
    output = heads.split_heads(output, count, editor)
    return [editor.build("Mul", output, factors) if factors else output]


def _group_query(op: AttentionOp, operands: Operands, editor: Editor) -> list[SSAValue]:
    require(not editor.why_not_use(GROUP_QUERY_ATTENTION, editor.facts.element(op.query)))
    require(op.is_causal and op.mask is None)
    count, groups = kernels.head_counts(op, operands, editor)
    require(not kernels.may_be_empty(operands, editor))
    query, key, value = map(editor.facts.known.shape, operands[:3])
    require(operands.query is op.query and query[2:] == key[2:] == value[2:])
    require(query[0] == key[0] == value[0])
    require(math.gcd(*dims.static(query[3:]) or (), 8) == 8)
    length = editor.build("Cast", sizes(query[2:3], [op.query], editor), to=INT32)
    last = editor.build("Sub", length, editor.number(1, length))
    lasts = editor.build("Expand", last, sizes(query[:1], [op.query], editor))
    output = editor.build_custom(
        GROUP_QUERY_ATTENTION,
        *(heads.merge_heads(x, editor) for x in operands[:3]),
        *(None, None, lasts, length),
        outputs=3,
        num_heads=count,
        kv_num_heads=groups,
        scale=op.scale,
    )
    return [heads.split_heads(output, count, editor)]


_OWN_FORMS = (
    forms.Form("MultiHeadAttention", _multi_head, is_kernel=True),
    forms.Form("GroupQueryAttention", _group_query, is_kernel=True),
)
CPU_FORMS = (*forms.PLAIN_FORMS, *forms.standard_forms(_unless_empty), *_OWN_FORMS)
GPU_FORMS = (*forms.USUAL_FORMS, *_OWN_FORMS)
"""No If: it waits for the device, and rules out a CUDA graph."""
