"""`--convert-onnx-to-linalg`, compiled with IREE and compared with onnxruntime."""

import runpy

import numpy as np
import pytest
from support import TESTS, assert_close, feeds, parse, session

import xrewrite

pytest.importorskip("iree.compiler")
compiled = runpy.run_path(str(TESTS.parent / "examples" / "run_in_iree.py"))["compiled"]

ENCODER = """g (int64[B,S] ids, int64[B,S] mask) => (float[B,S,4] y, float[B,4] pooled)
<
  float[3,4] words = {1, 2, 3, 4, 0.5, -1, 2, 0, 3, 1, -2, 1}, float[4] gain = {1, 2, 0.5, 1},
  float[6,4] places = {1, 0, 1, 0, 2, 1, 0, 1, 0, 0, 1, 1, 3, 2, 1, 0, 1, 1, 1, 1, 0, 2, 0, 2},
  float[4,4] w = {1, 0, 0.5, 0, 0, 1, -1, 0, 0.2, 0, 1, 1, 1, -0.5, 0, 1},
  int64[1] zero = {0}, int64[2] middle = {1, 2}, int64[4] heads = {0, 0, 2, 2},
  int64[3] back = {0, 0, 4}, float nothing = {0}, float hidden = {-inf}, int64[1] one = {1}
>
{
  length = Shape<start = 1>(ids)
  where = Slice(places, zero, length)
  e = Gather(words, ids)
  x = Add(e, where)
  n = LayerNormalization(x, gain, gain)
  p = MatMul(n, w)
  r = Reshape(p, heads)
  q = Transpose<perm = [0, 2, 1, 3]>(r)
  k = Transpose<perm = [0, 2, 3, 1]>(r)
  s = MatMul(q, k)
  flags = Cast<to = 9>(mask)
  keep = Unsqueeze(flags, middle)
  m = Where(keep, s, hidden)
  a = Softmax(m)
  bad = IsNaN(a)
  guarded = Where(bad, nothing, a)
  o = MatMul(guarded, q)
  t = Transpose<perm = [0, 2, 1, 3]>(o)
  j = Reshape(t, back)
  h = Gelu(j)
  y = RMSNormalization(h, gain)
  total = ReduceSum<keepdims = 0>(y, one)
  pooled = Gemm<transB = 1, alpha = 0.5>(total, w, gain)
}"""

CONCAT = """g (float[N,2] a, float[N,3] b, float[M,1] c) => (float[N,7] y)
<float[7] shift = {1, 2, 3, 4, 5, 6, 7}, float low = {0.1}>
{
  r = Relu(a)
  m = Mul(b, c)
  l = Clip(a, low)
  j = Concat<axis = 1>(r, m, l)
  s = Add(j, shift)
  y = Sigmoid(s)
}"""

ODDS = """g (float[N,4] x, int64[N,2] i) => (float[N,2] g, float[N] n, float[K,4] t, int64[N,2] m)
<int64[2] twice = {2, 1}, int64 minus = {-2}, int64[2] last = {0, 0}, float power = {1.5}>
{
  back = Sub(i, twice)
  g = GatherElements<axis = 1>(x, back)
  pairs = Mul(i, last)
  n = GatherND(x, pairs)
  a, b = Split<axis = 1, num_outputs = 2>(x)
  columns = Gather<axis = 1>(a, last)
  size = Abs(columns)
  p = Pow(size, power)
  leaky = LeakyRelu(b)
  j = Concat<axis = 1>(leaky, p)
  t = Tile(j, twice)
  m = Mod(back, minus)
}"""


@pytest.mark.parametrize(
    ("text", "passes"),
    [(ENCODER, "optimize"), (CONCAT, "concat-fuse{policy=strict}"), (ODDS, "infer-shapes")],
    ids=["encoder", "fused concat", "other ops"],
)
def test_agrees_with_onnxruntime(text, passes):
    model = parse(text, 23)
    original, run, compared = session(model), compiled(model, passes), 0
    for feed in feeds(model):
        if all(array.size for array in feed.values()):
            try:
                expected = original.run(None, feed)
            except Exception:
                with pytest.raises(Exception, match=r"don't (broadcast|fit)"):
                    run(*feed.values())
            else:
                assert_close(expected, run(*feed.values()))
                compared += 1
    assert compared > 4


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_fails(index):
    text = "g (int64[N] i) => (float[N] y) <float[3] t = {1, 2, 3}> { y = Gather(t, i) }"
    run = compiled(parse(text))
    assert run(np.array([-3, 2]))[0].tolist() == [1, 3]
    with pytest.raises(Exception, match="an index is out of range"):
        run(np.array([0, index]))


def test_axes_of_one_name_may_differ_unless_an_op_joins_them():
    text = "g (float[N,%s] a, float[N,%s] b) => (float[?,?] y) { y = Concat<axis = %d>(a, b) }"
    a, b = np.ones((1, 2), np.float32), np.zeros((3, 2), np.float32)
    assert_close([np.concatenate([a, b])], compiled(parse(text % (2, 2, 0)))(a, b))
    assert_close([np.concatenate([b, b], 1)], compiled(parse(text % ("P", "Q", 1)))(b, b))
    with pytest.raises(Exception, match="axes of one name don't fit"):
        compiled(parse(text % (2, 2, 1)))(a, b)


def test_an_op_without_a_lowering_is_named():
    model = parse('g (float[2,2] x) => (float y) { ["volume"] y = Det(x) }')
    with pytest.raises(xrewrite.ModelError, match="Det 'volume': there is no lowering"):
        xrewrite.optimize(xrewrite.load(model), "convert-onnx-to-linalg")
