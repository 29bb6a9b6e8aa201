"""The cost of attention, from shapes alone. Graphs and profiler traces both use it."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from xrewrite.analysis import dims
from xrewrite.analysis.dims import Dim, Shape
from xrewrite.costmodel.work import Kind, Work
from xrewrite.errors import ModelError

LAYOUTS = ("BNSD", "BSND", "BSH", "SBH", "TND")
"""A letter per axis: Batch, Number of heads, Sequence, Depth of a head, H = N * D, T = B * S."""

Alignment = Literal["top-left", "bottom-right"]


class Mask(NamedTuple):
    """Query i sees key j if i + offset - left <= j <= i + offset + right, or if j < prefix."""

    causal: Alignment | None = None
    """The corner that the diagonal meets. It makes `right` 0, unless that is given."""
    left: int | None = None
    right: int | None = None
    offset: Dim | None = None
    """The key on the first query's diagonal, such as a past length. It overrides the corner."""
    prefix: Dim = 0


UNMASKED = Mask()


class _Tensor(NamedTuple):
    batch: Dim
    heads: Dim
    length: Dim
    head_size: Dim


class _Sequences(NamedTuple):
    """Sequences that are all alike."""

    copies: Dim
    queries: Dim
    keys: Dim
    mask: Mask


def attention_work(
    query: Shape,
    key: Shape,
    value: Shape,
    *,
    layout: str = "BNSD",
    heads: Dim | None = None,
    dtype: str = "float32",
    mask: Mask | list[Mask] = UNMASKED,
    mask_bytes: Dim = 0,
    backward: bool = False,
    fused: bool = True,
    query_ends: Sequence[int] = (),
    key_ends: Sequence[int] = (),
) -> Work[Dim]:
    """Raises ModelError if the shapes provably don't fit together.

    `key` and `value` include any past. `heads` counts query heads, and BSH and SBH need it.
    A list of masks has one per sequence. TND needs the `ends`: running totals of the lengths.
    """
    try:
        q, k, v = _tensors(query, key, value, layout, heads)
        if layout == "TND":
            groups = _packed(q, k, query_ends, key_ends, mask)
        else:
            groups = _batched(q, k, mask)
    except ModelError as error:
        shapes = f"query {list(query)}, key {list(key)} and value {list(value)}"
        raise ModelError(f"{shapes} don't fit as {layout} attention: {error}") from None

    batch = dims.total(group.copies for group in groups)
    queries = dims.total(group.copies * group.queries for group in groups)
    keys = dims.total(group.copies * group.keys for group in groups)
    twice_pairs = dims.total(
        group.copies * _twice_pairs(group.queries, group.keys, group.mask if fused else UNMASKED)
        for group in groups
    )

    both_sizes = q.head_size + v.head_size
    depth = both_sizes
    moved = (q.heads * queries + k.heads * keys) * both_sizes
    if backward:
        # A fused kernel kept no probabilities, so it computes the scores again.
        depth = 2 * both_sizes + (q.head_size if fused else 0)
        moved += q.heads * queries * q.head_size + k.heads * keys * both_sizes
    if not fused:
        moved += 2 * q.heads * twice_pairs  # scores and probabilities, each written and read

    flops = q.heads * depth * twice_pairs
    lengths = (queries // batch, keys // batch) if layout == "TND" else (q.length, k.length)
    return Work(
        Kind.ATTENTION,
        dtype,
        flops,
        element_bytes(dtype) * moved + mask_bytes,
        flops,
        (batch * q.heads, *lengths, q.head_size),
        elements=q.heads * queries * (q.head_size if backward else v.head_size),
        rows=q.heads * queries,
    )


def attended_pairs(queries: Dim, keys: Dim, mask: Mask = UNMASKED) -> Dim:
    """How many (query, key) pairs one head attends in one sequence."""
    return _twice_pairs(queries, keys, mask) // 2


def element_bytes(dtype: str) -> int:
    """From the width in a numpy name. Only `bool` has none."""
    bits = re.search(r"\d+", dtype)
    return -(-int(bits[0]) // 8) if bits else 1


def sequence_lengths(ends: Sequence[int]) -> list[int]:
    """[2, 2, 5, 0] -> [2, 0, 3]: a trailing zero is a sequence that is switched off."""
    used = list(ends)
    while used and used[-1] == 0:
        used.pop()
    lengths = [end - start for start, end in pairwise([0, *used])]
    if any(length < 0 for length in lengths):
        raise ModelError(f"the running totals {list(ends)} decrease")
    return lengths


def sparse_mode_mask(
    mode: int,
    *,
    pre_tokens: int | None = None,
    next_tokens: int | None = None,
    prefix: Sequence[int] = (),
    sequences: int = 1,
) -> Mask | list[Mask]:
    """What Ascend's `sparse_mode` hides, in a call that has an `atten_mask`."""
    band = Mask("bottom-right", pre_tokens, dims.MAX_DIM if next_tokens is None else next_tokens)
    match mode:
        case 0:
            return Mask(left=pre_tokens, right=next_tokens)
        case 1:
            return UNMASKED  # only the mask's values could say more
        case 2:
            return Mask("top-left")
        case 3:
            return Mask("bottom-right")
        case 4:
            return band
        case 5 | 6:
            return [Mask("bottom-right", prefix=keys) for keys in prefix] or Mask("bottom-right")
        case 7:
            return [*[Mask("bottom-right")] * (sequences - 1), band]
        case 8:
            return [band, *[Mask("top-left")] * (sequences - 1)]
        case _:
            raise ModelError(f"sparse_mode is {mode}, but the modes are 0 to 8")


# Pairs are counted twice over, which keeps a symbolic n (n + 1) / 2 a plain polynomial.


def _twice_pairs(queries: Dim, keys: Dim, mask: Mask) -> Dim:
    offset = mask.offset
    if offset is None:
        offset = keys - queries if mask.causal == "bottom-right" else 0
    right = 0 if mask.causal and mask.right is None else mask.right

    def twice_band(columns: Dim) -> Dim:
        if mask.left is not None and right is not None and mask.left + right < 0:
            return 0
        seen = 2 * queries * columns
        if right is not None:
            seen = _twice_lower_triangle(queries, columns, offset + right)
        if mask.left is not None:
            seen -= _twice_lower_triangle(queries, columns, offset - mask.left - 1)
        return seen

    if mask.prefix == 0:
        return twice_band(keys)
    prefix = dims.minimum(dims.maximum(mask.prefix, 0), keys)
    return twice_band(keys) - twice_band(prefix) + 2 * queries * prefix


def _twice_lower_triangle(rows: Dim, columns: Dim, offset: Dim) -> Dim:
    """The cells with column <= row + offset: a triangle, less the corners that stick out."""

    def twice_triangle(side: Dim) -> Dim:
        side = dims.maximum(side, 0)
        return side * (side + 1)

    return (
        twice_triangle(rows + offset)
        - twice_triangle(offset)
        - twice_triangle(rows + offset - columns)
        + twice_triangle(offset - columns)
    )


def _tensors(
    query: Shape, key: Shape, value: Shape, layout: str, heads: Dim | None
) -> tuple[_Tensor, _Tensor, _Tensor]:
    if layout not in LAYOUTS:
        raise ModelError(f"the layouts are {', '.join(LAYOUTS)}")
    if any(len(shape) != len(layout) for shape in (query, key, value)):
        raise ModelError(f"each needs {len(layout)} axes")
    if any(dims.high(size) < 0 for size in (*query, *key, *value)):
        raise ModelError("a size is negative")

    axes = [dict(zip(layout.replace("T", "S"), shape)) for shape in (query, key, value)]
    if "H" in layout:
        if heads is None:
            raise ModelError("the number of query heads must be given")
        size = _quotient(query[-1], heads, "the query's width", "its heads")
        key_heads = _quotient(key[-1], size, "the key's width", "the head size")
        value_size = _quotient(value[-1], key_heads, "the value's width", "the key-value heads")
        for named, split in zip(axes, [(heads, size), (key_heads, size), (key_heads, value_size)]):
            named["N"], named["D"] = split
    q, k, v = (_Tensor(named.get("B", 1), named["N"], named["S"], named["D"]) for named in axes)

    _require_equal(q.batch, k.batch, "the batch sizes of query and key")
    _require_equal(k.batch, v.batch, "the batch sizes of key and value")
    _require_equal(k.length, v.length, "the lengths of key and value")
    _require_equal(k.heads, v.heads, "the heads of key and value")
    _require_equal(q.head_size, k.head_size, "the head sizes of query and key")
    if heads is not None:
        _require_equal(q.heads, heads, "the query's heads and the number given")
    _quotient(q.heads, k.heads, "the number of query heads", "the key-value heads")
    return q, k, v


def _require_equal(a: Dim, b: Dim, what: str) -> None:
    if dims.low(a - b) > 0 or dims.high(a - b) < 0:
        raise ModelError(f"{what} differ ({a} and {b})")


def _quotient(whole: Dim, part: Dim, whole_name: str, part_name: str) -> Dim:
    if dims.high(part) <= 0 or (isinstance(whole, int) and isinstance(part, int) and whole % part):
        raise ModelError(f"{whole_name} ({whole}) is not a multiple of {part_name} ({part})")
    return whole // (part if dims.low(part) >= 0 else dims.maximum(part, 1))


def _batched(q: _Tensor, k: _Tensor, mask: Mask | list[Mask]) -> list[_Sequences]:
    if isinstance(mask, Mask):
        return [_Sequences(q.batch, q.length, k.length, mask)]
    _require_equal(q.batch, len(mask), "the numbers of sequences and masks")
    return [_Sequences(1, q.length, k.length, each) for each in mask]


def _packed(
    q: _Tensor,
    k: _Tensor,
    query_ends: Sequence[int],
    key_ends: Sequence[int],
    mask: Mask | list[Mask],
) -> list[_Sequences]:
    queries, keys = sequence_lengths(query_ends), sequence_lengths(key_ends)
    if not queries:
        raise ModelError("the lengths of the sequences must be given")
    _require_equal(len(queries), len(keys), "the numbers of query and key sequences")
    for name, lengths, tensor in ("query", queries, q), ("key", keys, k):
        if sum(lengths) > dims.high(tensor.length):
            raise ModelError(f"the {name} sequences have {sum(lengths)} tokens in all")
    masks = [mask] * len(queries) if isinstance(mask, Mask) else mask
    if len(masks) != len(query_ends):  # sequences that are switched off may keep their masks
        _require_equal(len(queries), len(masks), "the numbers of sequences and masks")
    return [_Sequences(1, *sequence) for sequence in zip(queries, keys, masks)]
