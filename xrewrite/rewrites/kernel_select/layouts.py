"""Changes of layout that cancel across pointwise ops, or that a product absorbs."""

from xdsl.ir import SSAValue

from xrewrite.analysis import dims
from xrewrite.dialects.onnx import families, ops
from xrewrite.dialects.onnx.base import producer
from xrewrite.rewrites.engine.editor import Editor
from xrewrite.rewrites.engine.rules import Outcome, rule
from xrewrite.rewrites.engine.trials import Trial
from xrewrite.rewrites.reshaping import permutation_of, transposed

_MAX_OPS = 12


def _is_scalar(value: SSAValue, editor: Editor) -> bool:
    return editor.facts.shape(value) in ((), (1,))


def untransposed(x: SSAValue, perm: tuple[int, ...], editor: Editor) -> SSAValue | None:
    """`Transpose(x, perm)` without a Transpose, if x is pointwise work on the inverse ones."""
    inverse = tuple(map(perm.index, range(len(perm))))
    order: list[families.Pointwise] = []
    made: dict[SSAValue, SSAValue] = {}

    def reaches(value: SSAValue, depth: int) -> bool:
        op = producer(value, families.Tensorial)
        if value in made or (depth and _is_scalar(value, editor)) or op in order:
            return True
        if isinstance(op, ops.TransposeOp) and permutation_of(op, editor) == inverse:
            made[value] = op.x
            return True
        if not isinstance(op, families.Pointwise) or not editor.is_movable(op):
            return False
        if depth + len(order) > _MAX_OPS or not all(reaches(v, depth + 1) for v in op.inputs if v):
            return False
        order.append(op)
        return True

    if not reaches(x, 0) or not made:
        return None
    for op in order:
        made[op.output] = editor.rebuild(op, *(v and made.get(v, v) for v in op.inputs))
    return made[x]


def cheaply_transposed(x: SSAValue, perm: tuple[int, ...], editor: Editor) -> SSAValue:
    return untransposed(x, perm, editor) or transposed(x, perm, editor)


@rule(ops.TransposeOp, rounds=True)
def cancel_transposes(op: ops.TransposeOp, editor: Editor) -> Outcome:
    """Transpose(f(Transpose(x))) -> f(x), for pointwise f"""
    if not producer(op.x, families.Pointwise):
        return None
    with Trial(editor) as trial:
        result = untransposed(op.x, permutation_of(op, editor), editor)
        return result and trial.conclude([(op, [result])])


@rule(families.Pointwise, rounds=True)
def stay_an_image(op: families.Pointwise, editor: Editor) -> Outcome:
    """f(Squeeze(a), Squeeze(b)) -> Squeeze(f(a, b)), so that convolutions stay in one layout"""
    known = editor.facts.known
    tensors = [value for value in op.inputs if value and not _is_scalar(value, editor)]
    first = producer(tensors[0], families.Reshaping) if tensors else None
    if first is None or isinstance(op, families.Reshaping) or not is_image(first.x, editor):
        return None
    images: dict[SSAValue | None, SSAValue] = {}
    for value in tensors:
        view = producer(value, families.Reshaping)
        if view is None or known.shape(view.x) != known.shape(first.x):
            return None
        if known.shape(value) != known.shape(op.output):
            return None
        images[value] = view.x
    result = editor.rebuild(op, *(images.get(value, value) for value in op.inputs))
    return editor.build_op(type(first), [result, *first.inputs[1:]], first.properties).output


def is_image(value: SSAValue, editor: Editor) -> bool:
    """Whether it comes from a convolution, by way of a few ops that leave its rank alone."""
    for _ in range(_MAX_OPS if editor.facts.rank(value) == 4 else 0):
        op = producer(value, families.Tensorial)
        if not isinstance(op, families.Pointwise | ops.TransposeOp):
            return isinstance(op, ops.ConvOp)
        value = next(
            (v for v in op.operands if dims.product(editor.facts.shape(v) or ()) != 1), op.x
        )
    return False


RULES = (cancel_transposes, stay_an_image)
