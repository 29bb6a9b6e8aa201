"""The `xrw` dialect: ops of our own, which `--lower-xrw` turns into ONNX ones."""

from collections.abc import Iterator, Sequence

from xdsl.ir import Block, Dialect, SSAValue
from xdsl.traits import IsolatedFromAbove, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from xrewrite.dialects.onnx.base import OnnxOp, integer, traits
from xrewrite.dialects.onnx.families import ONE, Pointwise
from xrewrite.dialects.onnx.structure import ConstantOp, NoValueOp, YieldOp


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


XRW = Dialect("xrw", [FusedConcatOp])
