"""The `xrw` dialect: ops of our own, which `--lower-xrw` turns into ONNX ones."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from xdsl.ir import Block, Dialect, SSAValue
from xdsl.traits import IsolatedFromAbove, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from xrewrite.dialects.onnx.base import (
    Attr,
    Input,
    OnnxOp,
    OptionalInput,
    integer,
    real,
    string,
    traits,
)
from xrewrite.dialects.onnx.elements import BOOL, BY_TYPE
from xrewrite.dialects.onnx.families import ONE, Pointwise, Random
from xrewrite.dialects.onnx.structure import ConstantOp, NoValueOp, YieldOp
from xrewrite.dialects.onnx.types import split_tensor_type

DeclaredShape = tuple[int | None, ...]


class XrwOp(OnnxOp):
    op_type = ""
    domain = "xrw"


class FusedConcatOp(XrwOp):
    """One kernel for `after(Concat(before_1(...), ..., before_n(...)), ...)`.

    It has a region of pointwise ops for each input, and a last one for the joined tensor. The
    regions take the operands in order as their arguments, the last one after the joined tensor.
    """

    name = op_type = "xrw.fused_concat"
    traits = traits(RecursiveMemoryEffect(), IsolatedFromAbove())
    output_count = ONE

    axis = integer()

    def stages(self) -> Iterator[tuple[Block, Sequence[SSAValue]]]:
        """Each region's block, with its operands."""
        operands, start = tuple(self.operands), 0
        for region in self.regions:
            end = start + len(region.block.args) - (region is self.regions[-1])
            yield region.block, operands[start:end]
            start = end

    def verify_(self) -> None:
        super().verify_()
        if len(self.regions) < 2 or any(len(region.blocks) != 1 for region in self.regions):
            raise VerifyException("it needs one block for each input, and one for the result")
        blocks = [region.block for region in self.regions]
        if sum(len(block.args) for block in blocks) != len(self.operands) + 1 or not all(
            block.args for block in blocks
        ):
            raise VerifyException("its regions' arguments don't match its operands")
        for block in blocks:
            *body, end = [*block.ops] or [None]
            if not isinstance(end, YieldOp) or len(end.operands) != 1:
                raise VerifyException("each region must yield one value")
            if not all(isinstance(op, Pointwise | ConstantOp | NoValueOp) for op in body):
                raise VerifyException("its regions may hold only pointwise ops")


class AttentionOp(XrwOp, Random):
    """`W @ value` and W, for `W = dropout(softmax(scale * query @ key^T + mask))`.

    docs/attention.md has the meaning of each argument.
    """

    name = op_type = "xrw.attention"
    input_count = range(3, 6)
    output_count = range(1, 3)
    same_element = slice(3)

    query = Input(0)
    key_input = Input(1)
    value = Input(2)
    mask = OptionalInput(3)
    dropout_mask = OptionalInput(4)

    dropout_p = real(0.0)
    is_causal = integer(0)
    scale = Attr[float | None]((float, int))
    enable_gqa = integer(0)
    masked_rows = string("zero")
    widen = string("all")
    selects_attribute = integer(0, "selects")

    _CHOICES = (
        ("masked_rows", ("zero", "nan", "mean", "guarded")),
        ("widen", ("all", "softmax", "none")),
    )

    @property
    def is_random(self) -> bool:
        return self.dropout_p > 0 and self.dropout_mask is None

    @property
    def selects(self) -> bool:
        """Whether a boolean mask takes the place of the scores that it hides, even of a NaN."""
        return bool(self.selects_attribute) or self.masked_rows == "guarded"

    @property
    def weights(self) -> SSAValue | None:
        """The second result, if anything reads it."""
        return next((result for result in self.results[1:] if result.first_use), None)

    def verify_(self) -> None:
        super().verify_()
        for key, choices in self._CHOICES:
            if getattr(self, key) not in choices:
                raise VerifyException(f"{key} must be one of {', '.join(choices)}")
        if not 0 <= self.dropout_p <= 1:
            raise VerifyException("dropout_p must be between 0 and 1")
        parts = [split_tensor_type(v.type) if v else None for v in (*self.inputs, None)[:4]]
        element, *_, mask = (part and BY_TYPE.get(part[0]) for part in parts)
        if element and not element.is_float:
            raise VerifyException("query, key and value must be floats")
        if element and mask not in (None, BOOL, element):
            raise VerifyException("the mask must be boolean, or of the query's type")
        if self.masked_rows == "mean" and (self.mask is None or mask not in (None, BOOL)):
            raise VerifyException('masked_rows = "mean" needs a boolean mask')
        query, key, value, mask = (part and part[1] for part in parts)
        if query is not None and key is not None and value is not None:
            self._verify_sizes(query, key, value, mask or ())

    def _verify_sizes(
        self, query: DeclaredShape, key: DeclaredShape, value: DeclaredShape, mask: DeclaredShape
    ) -> None:
        if min(map(len, (query, key, value))) < (least := 3 if self.enable_gqa else 2):
            raise VerifyException(f"query, key and value need at least {least} axes")
        for what, a, b in (
            ("head sizes of query and key", query[-1], key[-1]),
            ("lengths of key and value", key[-2], value[-2]),
        ):
            if None not in (a, b) and a != b:
                raise VerifyException(f"the {what} differ ({a} and {b})")
        if self.enable_gqa:
            for groups in (key[-3], value[-3]):
                if query[-3] and groups and query[-3] % groups:
                    raise VerifyException(f"{query[-3]} query heads don't form {groups} groups")
            key, value = ((*sizes[:-3], 1, *sizes[-2:]) for sizes in (key, value))
        leading = zip_longest(*(reversed(sizes[:-2]) for sizes in (query, key, value)))
        if any(len({*sizes} - {None, 1}) > 1 for sizes in leading):
            raise VerifyException("the leading axes of query, key and value don't broadcast")
        pairs = zip_longest(reversed(query[:-2]), reversed(key[:-2]), fillvalue=1)
        scores = [key[-2], query[-2], *(b if a == 1 else a for a, b in pairs)]
        if len(mask) > len(scores) or any(
            size not in (None, 1, whole) and whole is not None
            for size, whole in zip(reversed(mask), scores)
        ):
            raise VerifyException("the mask must broadcast to the scores without enlarging them")


XRW = Dialect("xrw", [AttentionOp, FusedConcatOp])
