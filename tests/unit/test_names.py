"""The names of kept results and of dimensions stay true."""

import onnx
import pytest
from support import assert_equivalent, parse, rewrite


def dimensions(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize(
    ("flag", "body"),
    [
        ("--simplify", "kept = Relu(x) y = Transpose<perm = [0, 1]>(kept)"),
        ("--scale-fold", "kept = Relu(x) y = Mul(kept, one)"),
        ("--scale-fold", "kept = Sqrt(four) a = Div(x, kept) y = Mul(a, four)"),
        ("--scale-fold", "kept = Sqrt(four) a = Mul(x, four) b = Relu(a) y = Div(b, kept)"),
    ],
)
def test_a_kept_result_keeps_its_name(flag, body):
    constants = "<float one = {1}, float four = {4}>"
    model = parse(f"g (float[N,2] x) => (float[N,2] y) {constants} {{ {body} }}")
    after = rewrite(model, "--keep", "kept", flag)
    assert_equivalent(model, after)
    kept = model.graph.node[0]
    assert [node.op_type for node in after.graph.node if node.output == ["kept"]] == [kept.op_type]


def test_an_invented_dimension_name_is_not_used_twice():
    model = parse(
        """g (float[N] x, bool[N] a, bool[N] b) => (float[?] z, float[unknown_1] y) {
          p = Compress(x, a)
          z = Neg(p)
          y = Compress(x, b)
        }"""
    )
    z, y = map(dimensions, rewrite(model, "--infer-shapes").graph.output)
    assert y == ["unknown_1"] and z != y


def test_fix_dim_corrects_a_stale_name():
    model = parse(
        """g (float[N] x) => (float[?] y) <float[N] both> {
          both = Concat<axis = 0>(x, x)
          y = Neg(both)
        }"""
    )
    after = rewrite(model, "--fix-dim", "N=2")
    onnx.checker.check_model(after, full_check=True)
    assert list(map(dimensions, after.graph.value_info)) == [[4]]
