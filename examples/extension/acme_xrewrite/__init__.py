"""A rule, an op's cost and a hardware profile. Once this is installed, the commands use them."""

from pathlib import Path

from xrewrite.extending import (
    Declined,
    Kind,
    element_rule,
    ops,
    producer,
    rule,
    shape_rule,
    size_of,
    streaming,
    work_rule,
)


@rule(ops.SqrtOp)
def root_of_square(op, editor):
    """Sqrt(x * x) -> Abs(x)"""
    square = producer(op.x, ops.MulOp)
    if square is None or square.x is not square.y:
        return None
    if editor.facts.known.element(op.x).bits < 32:
        return Declined("in half precision the square often overflows")
    return editor.build("Abs", square.x)


@shape_rule("com.acme.Blur")
def blur_shape(op, known):
    return known.shape(op.input(0))


@element_rule("com.acme.Blur")
def blur_element(op, inputs):
    return inputs[:1]


@work_rule("com.acme.Blur")
def blur_work(op, known):
    """Nine multiply-adds for each pixel."""
    return streaming(op, known, Kind.POOLING, flops=18 * size_of(op.output, known))


RULES = [root_of_square]
PROFILES = {"acme-npu": Path(__file__).with_name("acme-npu.toml")}
