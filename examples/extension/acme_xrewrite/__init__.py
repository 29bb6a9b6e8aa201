"""A rule, an op's cost, a runtime and its chip. Once this is installed, the commands use them."""

from pathlib import Path

from xrewrite.extending import (
    Behavior,
    Declined,
    Kind,
    Runner,
    Target,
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


@rule(ops.NegOp)
def neg_as_product(op, editor):
    """-x -> x * -1, since the chip has no Neg for floats"""
    if editor.facts.known.element(op.x).is_float:
        return editor.build("Mul", op.x, editor.number(-1, op.x))
    return None


class AcmeRuntime(Target):
    name = "acme"
    default_hardware = "acme-npu"
    max_opset = raises_opset_to = 18
    behavior = Behavior(simplifies=True, epilogues={"Conv": ("Relu",)})

    def has_kernel(self, key, opset, element=None):
        return key == "com.acme.Blur" or (key != "Neg" and super().has_kernel(key, opset, element))

    def rules(self):
        return [neg_as_product]

    def installed(self):
        return self.name, "1.0"

    def load(self, path, options):
        return Simulator(path)


class Simulator(Runner):
    """ONNX's reference implementation stands in for the chip."""

    def __init__(self, path):
        from onnx.reference import ReferenceEvaluator

        self.evaluator = ReferenceEvaluator(str(path))
        self.input_names = self.evaluator.input_names

    def run(self, feed):
        return dict(zip(self.evaluator.output_names, self.evaluator.run(None, dict(feed))))


RULES = [root_of_square]
TARGETS = [AcmeRuntime]
PROFILES = {"acme-npu": Path(__file__).with_name("acme-npu.toml")}
