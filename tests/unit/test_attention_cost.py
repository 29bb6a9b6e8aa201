import json
import random
from pathlib import Path

import pytest

from xrewrite.analysis import dims
from xrewrite.costmodel.attention import Mask, attended_pairs, attention_work, sparse_mode_mask
from xrewrite.costmodel.work import Kind, evaluated
from xrewrite.errors import ModelError

ROWS = json.loads((Path(__file__).parent / "data" / "attention_flops.json").read_text())["rows"]


def row_work(row, **options):
    return attention_work(
        *(tuple(row[f"{name}_shape"]) for name in "qkv"),
        layout=row["layout"],
        heads=row["heads"],
        dtype="float16",
        query_ends=row["actual_seq_qlen"] or (),
        key_ends=row["actual_seq_kvlen"] or (),
        **options,
    )


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])
def test_reference_row(row):
    corner = None if row["causal"] == "none" else row["causal"].replace("_", "-")
    mask = Mask(corner, *(row["window"] or ()))
    if row["prefix"]:
        mask = [mask._replace(prefix=keys) for keys in row["prefix"]]
    forward = row_work(row, mask=mask)
    assert forward.flops == forward.matrix_flops == row["expected_forward_flops"]
    assert forward.bytes == row["expected_forward_bytes_16bit"]
    assert row_work(row, mask=mask, backward=True).flops == row["expected_backward_flops"]


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row["sparse_mode"] != 1], ids=lambda row: row["id"]
)
def test_reference_row_by_sparse_mode(row):
    left, right = row["window"] or (None, None if row["causal"] == "none" else 0)
    mask = sparse_mode_mask(
        row["sparse_mode"], pre_tokens=left, next_tokens=right, prefix=row["prefix"] or ()
    )
    assert row_work(row, mask=mask).flops == row["expected_forward_flops"]


def enumerated_pairs(queries, keys, mask):
    offset = keys - queries if mask.causal == "bottom-right" else 0
    offset = offset if mask.offset is None else mask.offset
    right = 0 if mask.causal and mask.right is None else mask.right
    return sum(
        j < mask.prefix
        or (
            (mask.left is None or j >= i + offset - mask.left)
            and (right is None or j <= i + offset + right)
        )
        for i in range(queries)
        for j in range(keys)
    )


def random_cases(count):
    rng = random.Random(0)
    for _ in range(count):
        left, right, offset = (rng.choice([None, rng.randint(-4, 12)]) for _ in range(3))
        corner = rng.choice([None, "top-left", "bottom-right"])
        prefix = rng.choice([0, rng.randint(0, 12)])
        yield rng.randint(0, 10), rng.randint(0, 10), Mask(corner, left, right, offset, prefix)


def test_pairs_equal_an_enumeration():
    for case in random_cases(5000):
        assert attended_pairs(*case) == enumerated_pairs(*case), case


def test_symbolic_pairs_equal_an_enumeration():
    for queries, keys, mask in random_cases(300):
        mask = mask._replace(prefix=0)
        pairs = attended_pairs(dims.symbol("q"), dims.symbol("k"), mask)
        size_of = {"q": queries, "k": keys}.get
        assert dims.evaluate(pairs, size_of) == enumerated_pairs(queries, keys, mask), mask


def test_symbolic_work_with_a_past_and_a_window():
    def work(batch, length, past):
        cache = batch, past + length, 128
        mask = Mask("top-left", left=15, offset=past)
        return attention_work((batch, length, 512), cache, cache, layout="BSH", heads=8, mask=mask)

    sizes = {"batch_size": 3, "sequence_length": 7, "past_sequence_length": 12}
    symbolic = work(*map(dims.symbol, sizes))
    assert evaluated(symbolic, lambda dim: dims.evaluate(dim, sizes.get)) == work(3, 7, 12)
    assert (symbolic.kind, work(3, 7, 12).product) == (Kind.ATTENTION, (24, 7, 19, 64))


def test_sizes_that_may_be_equal_fit():
    a, b = dims.symbol("a"), dims.symbol("b")
    assert attention_work((a, 2, 3, 4), (b, 2, 5, 4), (b, 2, 5, 4)).flops == 480 * a


def test_backward_and_unfused():
    shapes = (1, 4, 3, 8), (1, 2, 5, 8), (1, 2, 5, 6)
    dense = attention_work(*shapes)
    assert attention_work(*shapes, mask_bytes=15).bytes == dense.bytes + 15
    assert attention_work(*shapes, backward=True).bytes == 4 * (12 * 22 + 2 * 10 * 14)
    unfused = attention_work(*shapes, mask=Mask("top-left"), fused=False)
    assert (unfused.flops, unfused.bytes) == (dense.flops, dense.bytes + 4 * 4 * 4 * 15)
    assert attention_work(*shapes, fused=False, backward=True).flops == 2 * dense.flops


@pytest.mark.parametrize(("mode", "pairs"), [(7, 5 + 8), (8, 4 + 10)])
def test_one_sequence_is_a_band_when_queries_are_split(mode, pairs):
    mask = sparse_mode_mask(mode, pre_tokens=1, next_tokens=0, sequences=2)
    key = 9, 1, 1
    work = attention_work(
        (6, 1, 1), key, key, layout="TND", mask=mask, query_ends=[2, 6], key_ends=[3, 9]
    )
    assert work.flops == 4 * pairs


PACKED = [(8, 2, 4)] * 3


@pytest.mark.parametrize(
    ("shapes", "options", "cause"),
    [
        ([(1, 2, 3)] * 3, {}, "each needs 4 axes"),
        ([(1, 2, 3, 4)] * 3, {"layout": "NBSD"}, "the layouts are"),
        ([(1, 2, -3, 4)] * 3, {}, "negative"),
        ([(2, 2, 3, 4), (3, 2, 3, 4), (3, 2, 3, 4)], {}, "batch sizes"),
        ([(1, 2, 3, 4), (1, 2, 3, 5), (1, 2, 3, 5)], {}, "head sizes"),
        ([(1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 5, 4)], {}, "lengths of key and value"),
        ([(1, 2, 3, 4), (1, 2, 3, 4), (1, 1, 3, 4)], {}, "heads of key and value"),
        ([(1, 3, 3, 4), (1, 2, 3, 4), (1, 2, 3, 4)], {}, r"query heads \(3\)"),
        ([(1, 2, 3, 4)] * 3, {"mask": [Mask(), Mask()]}, "sequences and masks"),
        ([(1, 3, 8)] * 3, {"layout": "BSH"}, "heads must be given"),
        ([(1, 3, 8)] * 3, {"layout": "BSH", "heads": 0}, "query's width"),
        ([(1, 3, 8), (1, 3, 6), (1, 3, 6)], {"layout": "BSH", "heads": 2}, "key's width"),
        ([(1, 3, 8), (1, 3, 8), (1, 3, 7)], {"layout": "SBH", "heads": 2}, "value's width"),
        (PACKED, {"layout": "TND"}, "lengths of the sequences"),
        (PACKED, {"layout": "TND", "query_ends": [5, 3], "key_ends": [3, 5]}, "decrease"),
        (PACKED, {"layout": "TND", "query_ends": [3, 5], "key_ends": [5]}, "numbers of query"),
        (PACKED, {"layout": "TND", "query_ends": [9], "key_ends": [8]}, "9 tokens"),
    ],
)
def test_misfit_names_the_shapes(shapes, options, cause):
    with pytest.raises(ModelError, match=cause) as raised:
        attention_work(*shapes, **options)
    assert all(str(list(shape)) in str(raised.value) for shape in shapes)
