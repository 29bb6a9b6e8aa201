"""A whole pipeline: xrewrite's passes, xDSL's, and one of our own, from ONNX down to linalg."""

from dataclasses import dataclass
from pathlib import Path

from xdsl.context import Context
from xdsl.passes import PassPipeline
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import xrewrite
from xrewrite.extending import RulePass, ops, producer, rule


@rule(ops.ReluOp)
def relu_of_sigmoid(op, editor):
    """Relu(Sigmoid(x)) -> Sigmoid(x)"""
    return op.x if producer(op.x, ops.SigmoidOp) else None


@dataclass(frozen=True)
class TidyPass(RulePass):
    name = "tidy"
    rules = (relu_of_sigmoid,)


module = xrewrite.load(Path(__file__).with_name("attention.mlir"))
print(f"// {xrewrite.cost(module, hardware='h100-sxm').total.flops:,} FLOPs")
passes = (
    TidyPass(),
    xrewrite.OptimizePass(),
    xrewrite.ConvertToLinalgPass(),
    CommonSubexpressionElimination(),
)
PassPipeline(passes).apply(Context(), module)
print(module)
