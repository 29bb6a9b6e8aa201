"""Work grows linearly with a graph, and Python's stack not at all. Work is counted in calls."""

import cProfile
import pstats

import pytest
from support import assert_same_values, op_types, parse, rewrite

FLAGS = ("--infer-shapes", "--scale-fold", "--simplify", "-O")


def listed(pattern, count, separator=" "):
    return separator.join(pattern.format(i=i, next=i + 1) for i in range(count))


def concat_chain(n):
    nodes = listed("v{next} = Concat<axis = 0>(v{i}, v0)", n)
    return f"g (float[N] v0) => (float[?] v{n}) {{ {nodes} }}"


def if_chain(n):
    nodes = listed(
        """v{next} = If<
          then_branch = t () => (float[] a) {{ a = Elu(v{i}) }},
          else_branch = e () => (float[] b) {{ b = Neg(v{i}) }}
        >(c)""",
        n,
    )
    return f"g (float[N] v0, bool c) => (float[?] v{n}) {{ {nodes} }}"


def loop_that_shifts_its_values(n):
    inputs, outputs = (listed(f"float[] {name}{{i}}", n, ",") for name in "ur")
    body = f"""b (int64 i, bool k, {inputs}) => (bool k, {outputs}) {{
      r0 = Concat<axis = 0>(u0, x) {listed("r{next} = Neg(u{i})", n - 1)}
    }}"""
    return f"""g (float[N] x, int64 n, bool c) => (float[?] y0) {{
      {listed("y{i}", n, ",")} = Loop<body = {body}>(n, c, {listed("x", n, ",")})
    }}"""


def chain_on_a_weight(n):
    weight = f"float[200,100] v0 = {{{listed('{i}', 20_000, ',')}}}"
    nodes = listed("v{next} = Transpose(v{i})", 2 * n)
    return f"g (float[1] x) => (float[200,100] y) <{weight}> {{ {nodes} y = Add(x, v{2 * n}) }}"


def calls(text):
    profile = cProfile.Profile()
    profile.runcall(rewrite, parse(text), *FLAGS)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    "graph", [concat_chain, if_chain, loop_that_shifts_its_values, chain_on_a_weight]
)
def test_growth(graph):
    small = parse(graph(20))
    assert_same_values(small, rewrite(small, *FLAGS))
    assert calls(graph(200)) < 2.3 * calls(graph(100))


def test_scales_fold_in_each_of_many_layers_that_share_a_mask():
    """The mask could take a scale too, but only from all layers at once."""
    layer = """
        q{i} = MatMul(x{i}, w{i})
        k{i} = Mul(keys, half)
        s{i} = MatMul(q{i}, k{i})
        m{i} = Add(s{i}, mask)
        p{i} = Softmax(m{i})
        x{j} = MatMul(p{i}, values)
    """
    weights = "".join(f"float[2,2] w{i} = {{1, 2, 3, {i}}}, " for i in range(60))
    model = parse(f"""
    g (float[N,2] x0, float[2,3] keys, float[3,2] values, bool[3] keep) => (float[N,2] x60)
    <{weights} float half = {{0.5}}, float zero = {{0}}, float hidden = {{-inf}}>
    {{
        mask = Where(keep, zero, hidden)
        {"".join(layer.format(i=i, j=i + 1) for i in range(60))}
    }}""")
    assert "Mul" not in op_types(rewrite(model, "--scale-fold"))
