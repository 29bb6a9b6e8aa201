"""Rules of `--concat-fuse` that pay only at sizes too large to write out in a lit test."""

import numpy as np
import pytest
from onnx import numpy_helper
from support import assert_close, assert_equivalent, op_types, parse, rewrite, session

RANDOM = np.random.default_rng(0)


def with_weights(text, **shapes):
    model = parse(text)
    for name, shape in shapes.items():
        array = RANDOM.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def many_tables(widths, index_type="int64", tail="y = Identity(all)"):
    """Table i has 3 + i rows."""
    count = len(widths)
    columns = ", ".join(f"int64 c{i} = {{{i}}}" for i in range(count))
    lookups = "".join(
        f"i{i} = Gather<axis = 1>(ids, c{i}) e{i} = Gather(t{i}, i{i}) " for i in range(count)
    )
    joined = ", ".join(f"e{i}" for i in range(count))
    text = f"""g ({index_type}[N,{count}] ids) => (float[N,W] y) <{columns}>
        {{ {lookups} all = Concat<axis = 1>({joined}) {tail} }}"""
    return with_weights(text, **{f"t{i}": (3 + i, width) for i, width in enumerate(widths)})


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_merged_tables_keep_negative_indices_and_refuse_bad_ones(index_type):
    model = many_tables([16] * 40, index_type)
    merged = rewrite(model, "--concat-fuse", "--dim", "N=1")
    assert op_types(merged).count("Gather") == 1
    before, after, rows = session(model), session(merged), 3 + np.arange(40)
    ids = np.stack([-rows, rows * 0 - 1, rows * 0, rows - 1]).astype(index_type)
    assert_close(before.run(None, {"ids": ids}), after.run(None, {"ids": ids}), 0)
    limits = np.iinfo(index_type)
    for column, bad in [(0, 3), (0, -4), (39, 42), (39, -43), (7, limits.max), (7, limits.min)]:
        wrong = ids.copy()
        wrong[0, column] = bad
        with pytest.raises(Exception, match="out of data bounds"):
            after.run(None, {"ids": wrong})


def test_tables_of_mixed_widths_get_their_order_back():
    model = many_tables([16, 32] * 30)
    merged = rewrite(model, "--concat-fuse", "--dim", "N=1")
    assert len(op_types(merged)) < 30
    assert_equivalent(model, merged)


def test_a_table_that_is_used_elsewhere_is_not_copied():
    model = many_tables([16] * 40, tail="y = Identity(all) kept = Gather(t39, i0)")
    model.graph.output.add(name="kept").type.CopyFrom(model.graph.output[0].type)
    merged = rewrite(model, "--concat-fuse", "--dim", "N=1")
    assert op_types(merged).count("Mod") == 1
    assert merged.ByteSize() < model.ByteSize() * 1.02
    assert_equivalent(model, merged)


@pytest.mark.parametrize("product", ["MatMul(all, w)", "Gemm<alpha = 2.0, beta = 3.0>(all, w, b)"])
def test_a_product_reads_the_inputs_of_its_concat(product):
    text = f"""g (float[N,2000] x, float[N,3] u) => (float[N,2] y)
        {{ all = Concat<axis = 1>(x, u) y = {product} }}"""
    model = with_weights(text, w=(2003, 2), b=(2,))
    result = rewrite(model, "--concat-fuse", "--dim", "N=512")
    assert "Concat" not in op_types(result)
    assert_equivalent(model, result)
