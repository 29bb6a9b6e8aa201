"""What a runtime of some `Behavior` does to a graph by itself before it runs it."""

from xdsl.ir import Block, Operation, SSAValue

from xrewrite.analysis import idioms
from xrewrite.analysis.dims import Dim, product
from xrewrite.analysis.facts import Facts
from xrewrite.analysis.uses import only_reader
from xrewrite.costmodel.behavior import Behavior
from xrewrite.costmodel.counting import work_of
from xrewrite.costmodel.counting.moving import reordering
from xrewrite.costmodel.work import Kind, Work
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import OnnxOp, producer
from xrewrite.dialects.onnx.structure import ConstantOp
from xrewrite.dialects.undecided import UndecidedError

Kernels = dict[Operation, Work[Dim] | None]

TO_PLANES, TO_PIXELS = (0, 3, 1, 2), (0, 2, 3, 1)


def fused_kernels(block: Block, facts: Facts, behavior: Behavior) -> Kernels:
    """The ops that run as another kernel than their own, or with None as no kernel at all."""
    kernels: Kernels = {}
    constants = set[SSAValue]()
    for op in block.walk():
        if isinstance(op, ConstantOp) or (behavior.simplifies and _is_folded(op, constants, facts)):
            constants.update(op.results)
            kernels[op] = None
        elif (idiom := idioms.idiom_at(op, facts)) and idiom.name in behavior.idioms:
            kernels |= idiom_kernels(idiom, facts)
        elif isinstance(op, OnnxOp) and op.results and (absorbed := behavior.epilogues.get(op.key)):
            follower = only_reader(op.output, OnnxOp)
            while follower and follower.key in absorbed and follower not in kernels:
                kernels[follower] = None
                follower = only_reader(follower.output, OnnxOp)
        elif behavior.channel_block and (work := reordering_of(op, facts)):
            kernels[op] = work
        elif behavior.simplifies and (_scales_a_product(op, facts) or _changes_nothing(op, facts)):
            kernels.setdefault(op, None)
        elif behavior.strided_views:
            kernels |= dict.fromkeys(strided_views(op))
    return kernels


def reordering_of(op: Operation, facts: Facts) -> Work[Dim] | None:
    """A Transpose between channels-last and a Conv is done by the runtime's own reordering."""
    if not isinstance(op, ops.TransposeOp):
        return None
    is_entry = op.perm == TO_PLANES and any(type(u.operation) is ops.ConvOp for u in op.output.uses)
    is_exit = op.perm == TO_PIXELS and producer(op.x, ops.ConvOp)
    try:
        return reordering(op.x, facts.known) if is_entry or is_exit else None
    except UndecidedError:
        return None


def strided_views(concat: Operation) -> set[Operation]:
    """The slices that a Concat reads in place, in a runtime with `strided_views`."""
    if not isinstance(concat, ops.ConcatOp):
        return set()
    pieces = {value.owner for value in concat.operands}
    slices = [piece for piece in pieces if isinstance(piece, ops.SliceOp | ops.SplitOp)]
    return {
        piece
        for piece in (slices if len(slices) == len(pieces) else ())
        if all(use.operation is concat for result in piece.results for use in result.uses)
    }


def _is_folded(op: Operation, constants: set[SSAValue], facts: Facts) -> bool:
    if not isinstance(op, families.Tensorial) or isinstance(op, ops.DequantizeLinearOp):
        return False
    return constants.issuperset(filter(None, op.inputs)) or facts.tensor(op.output) is not None


def _scales_a_product(op: Operation, facts: Facts) -> bool:
    if not isinstance(op, ops.MulOp | ops.DivOp):
        return False
    return any(
        idioms.scalar(scale, facts) is not None
        and (producer(x, ops.MatMulOp) or only_reader(op.output, ops.MatMulOp))
        for x, scale in idioms.orders(op)
    )


def _changes_nothing(op: Operation, facts: Facts) -> bool:
    is_same_type = isinstance(op, ops.CastOp) and facts.element(op.x) is op.to
    return is_same_type or isinstance(op, ops.IdentityOp | ops.DropoutOp)


def idiom_kernels(idiom: idioms.Idiom, facts: Facts) -> Kernels:
    """One kernel in the place of an idiom's last op, and none for the others."""
    last, shape = work_of(idiom.ops[-1], facts), facts.shape(idiom.x)
    element = facts.element(idiom.x)
    if last is None or not shape or element is None:
        return {}
    size, members = product(shape), list(idiom.ops)
    work = Work(Kind.TRANSCENDENTAL, last.dtype, 5 * size, size * element.bits // 4, elements=size)
    if isinstance(idiom, idioms.Norm):
        flops = size * (7 if idiom.name == "LayerNorm" else 4)
        work = work._replace(kind=Kind.NORM, flops=flops, rows=product(shape[:-1]))
        if gain := idioms.gain_of(idiom, facts):
            bias = only_reader(gain.output, ops.AddOp) if idiom.name == "LayerNorm" else None
            members += filter(None, (gain, bias))
    return {op: work if op is idiom.ops[-1] else None for op in members}
