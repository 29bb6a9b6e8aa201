"""How far a model's opset can be raised: a node may have no spelling with just its meaning."""

from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrewrite.analysis.facts import Facts
from xrewrite.dialects.onnx import families, graphs, ops
from xrewrite.dialects.onnx.base import OnnxOp, opset_of
from xrewrite.dialects.onnx.elements import FLOAT, FLOAT16
from xrewrite.dialects.onnx.history import (
    CHANGES,
    EXPERIMENTAL,
    FIRST_OPSETS,
    KNOWN_OPSETS,
    Obstacle,
    since,
)
from xrewrite.dialects.onnx.structure import CustomOp
from xrewrite.dialects.onnx.table import OpTable

Finder = Callable[[Any, int, Facts], Iterable[Obstacle]]

_RULES = OpTable[Finder]()


def why_not_raise(module: ModuleOp, opset: int, facts: Facts, in_runtime: Finder) -> str | None:
    """Why the model would be wrong or invalid in that opset. A missing kernel is no reason."""
    for op, obstacle in _all_obstacles(module, facts, in_runtime):
        if opset in obstacle.opsets and obstacle.is_refused:
            return f"{op.describe()} can't go to opset {obstacle.opsets.start}: {obstacle.reason}"
    return None


def highest_opset(module: ModuleOp, limit: int, facts: Facts, in_runtime: Finder) -> int:
    """In each opset from the model's own to this one, the runtime runs it as it does now."""
    if limit <= (own := opset_of(module)):
        return own
    found = _all_obstacles(module, facts, in_runtime)
    return max(own, min([limit, *(obstacle.opsets.start - 1 for _, obstacle in found)]))


def _all_obstacles(
    module: ModuleOp, facts: Facts, in_runtime: Finder
) -> Iterator[tuple[OnnxOp, Obstacle]]:
    """Those that lie ahead of each op. A local function has an opset of its own."""
    for function in graphs.functions(module):
        own = opset_of(function)
        for op in graphs.all_ops(function):
            if isinstance(op, OnnxOp):
                found = (*_obstacles(op, own, facts), *in_runtime(op, own, facts))
                yield from ((op, obstacle) for obstacle in found if own < obstacle.opsets.start)


def _obstacles(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    """For an op of the opset `own`. Some may be about earlier opsets."""
    if isinstance(op, CustomOp):
        yield from _carried(op, own)
    elif rule := _RULES.get(op):
        yield from rule(op, own, facts)


def _carried(op: CustomOp, own: int) -> Iterator[Obstacle]:
    """We can't respell these: one in a function, say, whose attributes only the caller gives."""
    if (name := op.standard_name) is None:
        return
    if own not in KNOWN_OPSETS:
        yield Obstacle(since(own + 1), f"its meaning in opset {own} is not known")
    if name in EXPERIMENTAL:
        yield Obstacle(since(10), "the op was removed")
    if name in FIRST_OPSETS:
        yield Obstacle(since(FIRST_OPSETS[name]), "a standard op has its name there")
    for opset, op_types in CHANGES.items():
        if name in op_types:
            yield Obstacle(since(opset), "the op changes there, and its attributes are not known")


@_RULES.register("Scan")
def _scan(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    yield Obstacle(since(9), "it has a batch axis")


@_RULES.register("GroupNormalization")
def _group_norm(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    yield Obstacle(since(21), "its gain is by group")


@_RULES.register(ops.BatchNormalizationOp)
def _batch_norm(op: ops.BatchNormalizationOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    if op.spatial != 1:
        yield Obstacle(since(9), "it is not spatial")
    if len(op.results) > 1:
        yield Obstacle(since(14), "it is in training mode")


@_RULES.register(ops.LayerNormalizationOp)
def _layer_norm(op: ops.LayerNormalizationOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    """Below opset 17 it is onnxruntime's own, whose input and gain may differ in type."""
    elements = {facts.element(op.x), facts.element(op.gain)}
    if None in elements:
        yield Obstacle(since(17), "its input and gain may differ in element type")
    elif len(elements) > 1 and elements != {FLOAT, FLOAT16}:
        yield Obstacle(since(17), "its input and gain differ in element type")
    if len(op.results) > 1 and op.attr("stash_type", FLOAT.code) != FLOAT.code:
        yield Obstacle(since(17), "its statistics are not in float32")


@_RULES.register("MeanVarianceNormalization")
def _mean_variance_norm(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    if not op.attr("normalize_variance", 1) and facts.rank(op.operands[0]) != 4:
        yield Obstacle(since(9), "it only centers its input, which may not have four axes")


@_RULES.register(ops.DropoutOp)
def _dropout(op: ops.DropoutOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    if any(mask.first_use for mask in op.results[1:]):
        yield Obstacle(since(10), "its mask would change its type")
        yield Obstacle(since(12), "its mask would change from all false to all true")


@_RULES.register(ops.PadOp)
def _pad(op: ops.PadOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    if op.mode == "constant" and op.value_attribute and facts.element(op.output) is None:
        yield Obstacle(range(11, FIRST_OPSETS["CastLike"]), "its element type is not known")


@_RULES.register(ops.ClipOp)
def _clip(op: ops.ClipOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    """Bounds become inputs of its own type. From opset 12, a missing one depends on that type."""
    if facts.element(op.output) is not None:
        return
    yield Obstacle(range(11, FIRST_OPSETS["CastLike"]), "its element type is not known")
    if own == 11 and None in (op.input(1), op.input(2)):
        yield Obstacle(since(12), "it lacks a bound, and its element type is not known")


@_RULES.register("Resize")
def _resize(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    if own == 10 and op.attr("mode") != "linear":
        scales = facts.array(op.input(1))
        if scales is None or (scales < 1).any():
            yield Obstacle(since(11), "it may shrink its input, and would then round otherwise")
    if op.attr("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        yield Obstacle(since(13), "its coordinate mode was removed")


@_RULES.register(families.Pooling)
def _pooling(op: families.Pooling, own: int, facts: Facts) -> Iterator[Obstacle]:
    if not op.ceil_mode:
        return
    if isinstance(op, ops.AveragePoolOp):
        yield Obstacle(since(19), "runtimes would count the padding of its last window otherwise")
    if _may_start_in_padding(op):
        yield Obstacle(since(22), "its last window may start in the padding, and would be dropped")


def _may_start_in_padding(op: families.Pooling) -> bool:
    if op.auto_pad.startswith("SAME"):
        return True
    kernel = op.kernel_shape or ()
    end_pads = (op.pads or ())[len(kernel) :]
    axes = zip_longest(kernel, op.strides or (), end_pads, fillvalue=0)
    return any(stride + pad > size for size, stride, pad in axes)


@_RULES.register(ops.CastOp, ops.CastLikeOp)
def _cast(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    element = facts.element(op.output)
    if own >= 19 and op.attr("saturate", 1) and element and element.name.endswith("fnuz"):
        yield Obstacle(since(24), "it would saturate an infinity, which now becomes NaN")


@_RULES.register("Erf", "ReduceLogSum", "ReduceLogSumExp")
def _no_more_integers(op: OnnxOp, own: int, facts: Facts) -> Iterator[Obstacle]:
    if (element := facts.element(op.output)) and element.is_integer:
        yield Obstacle(since(13 if op.op_type == "Erf" else 28), "the op takes no integers there")
