"""An op that we know has a rule for its element type, its shape and its work."""

import pytest

from xrewrite.analysis.element_types import ELEMENT_RULES
from xrewrite.analysis.shapes import SHAPE_RULES
from xrewrite.costmodel.counting import WORK_RULES
from xrewrite.dialects.onnx.catalog import BY_OP_TYPE
from xrewrite.dialects.onnx.structure import ConstantOp, ControlFlow, CustomOp
from xrewrite.dialects.xrw import AttentionOp

TABLES = {"type": ELEMENT_RULES, "shape": SHAPE_RULES, "work": WORK_RULES}

NOT_ON_TENSORS = """ConcatFromSequence Optional OptionalGetElement SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SplitToSequence"""
ON_TEXT_OR_FILES = "ImageDecoder StringNormalizer StringSplit TfIdfVectorizer"
ONLY_CARRIED = """CausalConvWithState DequantizePacked GeGLU GroupedMatMul LinearAttention Pack
    SwiGLU Unpack"""
NO_BYTES_TO_COUNT = "OptionalHasElement RegexFullMatch SequenceLength StringConcat"

EXEMPT = dict.fromkeys(f"{NOT_ON_TENSORS} {ON_TEXT_OR_FILES} {ONLY_CARRIED}".split(), tuple(TABLES))
EXEMPT |= dict.fromkeys(NO_BYTES_TO_COUNT.split(), ("work",))


def known_ops():
    """Constants and subgraphs are analysed apart from the tables."""
    for cls in BY_OP_TYPE.values():
        if not cls.domain and not issubclass(cls, ConstantOp | ControlFlow):
            yield cls()
    yield AttentionOp()
    keys = {key for table in TABLES.values() for key in table._entries if isinstance(key, str)}
    for domain, _, name in sorted(key.rpartition(".") for key in keys):
        if domain in ("com.microsoft", "ai.onnx"):
            yield CustomOp(properties=CustomOp.wrap(domain, name, {}))


@pytest.mark.parametrize("op", list(known_ops()), ids=lambda op: op.key)
def test_an_op_has_each_rule(op):
    lacking = tuple(name for name, table in TABLES.items() if table.get(op) is None)
    assert lacking == EXEMPT.get(op.key, ())
