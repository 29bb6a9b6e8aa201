"""Where each attention operator keeps its arguments, and what they mean for its work."""

from itertools import accumulate
from typing import NamedTuple

from xrewrite.analysis.dims import MAX_DIM, Dim, Shape
from xrewrite.costmodel.attention import (
    LAYOUTS,
    UNMASKED,
    Alignment,
    Mask,
    attention_work,
    sequence_lengths,
    sparse_mode_mask,
)
from xrewrite.costmodel.traces.arguments import Arguments, boolean, integers, probability
from xrewrite.costmodel.traces.matrix_ops import broadcast_batch
from xrewrite.costmodel.work import Work
from xrewrite.errors import ModelError

_MASK_TYPES = UNMASKED, Mask("top-left"), Mask("bottom-right")


class AtenAttention(NamedTuple):
    """Positions of arguments. Key and value follow the query."""

    query: int
    mask: int | None
    dropout: int
    causal: int
    scale: int
    layout: str = "BNSD"
    alignment: Alignment | None = "top-left"
    """None where `causal` is a number that picks one."""
    window: int | None = None
    """The left size. The right one follows."""
    packing: int | None = None
    """The running totals of query and key lengths, and then the longest of each."""
    broadcasts: bool = False
    fused: bool = True
    is_wrapper: bool = False

    def work(self, arguments: Arguments) -> Work[Dim]:
        if self is _FLASH and len(arguments) == _QUANTIZED_FLASH_ARGUMENTS:
            return _QUANTIZED_FLASH.work(arguments)
        # Neither changes the count, but a bad one hints at a schema that isn't the table's.
        arguments.value(self.dropout, "dropout_p", probability, 0.0)
        arguments.optional(self.scale, "scale", float, "1/sqrt(head size)")

        shapes = [arguments.shape(self.query + i) for i in range(3)]
        layout, ends = self.layout, [[], []]
        if self.packing is not None and arguments.bytes(self.packing):
            layout, shapes = "TND", [shape[-3:] for shape in shapes]
            ends = [
                _estimated_ends(arguments, self.packing + i, name, shapes[i])
                for i, name in enumerate(["query", "key"])
            ]
        return attention_work(
            *(_as_four_axes(*shapes) if self.broadcasts else shapes),
            layout=layout,
            dtype=arguments.dtype(self.query),
            mask=self._mask(arguments),
            mask_bytes=arguments.bytes(self.mask),
            backward=self.query > 0,  # the output's gradient comes first
            fused=self.fused,
            query_ends=ends[0],
            key_ends=ends[1],
        )

    def _mask(self, arguments: Arguments) -> Mask:
        if self.alignment is None:
            number = arguments.value(self.causal, "custom_mask_type", ("0", "1", "2").index, 0)
            return _MASK_TYPES[number]
        is_causal = arguments.value(self.causal, "is_causal", boolean, False)
        left = right = -1  # no limit
        if self.window is not None:
            left = arguments.optional(self.window, "window_size_left", int, -1)
            right = arguments.optional(self.window + 1, "window_size_right", int, -1)
        left, right = (MAX_DIM if size < 0 else size for size in (left, right))
        return Mask(self.alignment, left, 0 if is_causal else right)


class AscendAttention(NamedTuple):
    """Positions of arguments. Query, key and value come first."""

    heads: int
    """The layout follows."""
    mask: int
    scale: int
    """`keep_prob`, `pre_tockens` and `next_tockens` follow."""
    prefix: int
    """The running totals of query and key lengths follow, and then `sparse_mode`."""
    backward: bool = False
    is_wrapper: bool = False

    def work(self, arguments: Arguments) -> Work[Dim]:
        arguments.optional(self.scale, "scale", float, 1.0)
        arguments.optional(self.scale + 1, "keep_prob", probability, 1.0)
        query, key, value = map(arguments.shape, range(3))
        heads = arguments.value(self.heads, "head_num", int, None)
        layout = arguments.value(
            self.heads + 1, "input_layout", _layout, self._guess_layout(arguments, heads)
        )
        query_ends = arguments.optional(self.prefix + 1, "actual_seq_qlen", integers, [])
        key_ends = arguments.optional(self.prefix + 2, "actual_seq_kvlen", integers, [])
        return attention_work(
            query,
            key,
            value,
            layout=layout,
            heads=heads,
            dtype=arguments.dtype(0),
            mask=self._mask(arguments, len(sequence_lengths(query_ends))),
            mask_bytes=arguments.bytes(self.mask),
            backward=self.backward,
            query_ends=query_ends,
            key_ends=key_ends,
        )

    def _guess_layout(self, arguments: Arguments, heads: int | None) -> str:
        query, key = arguments.shape(0), arguments.shape(1)
        if len(query) == 4:
            return "BSND" if query[2] == heads != query[1] else "BNSD"
        if arguments.is_given(self.prefix + 1) and arguments.text(self.prefix + 1) != "[]":
            return "TND"
        return "BSH" if query[:1] == key[:1] else "SBH"

    def _mask(self, arguments: Arguments, sequences: int) -> Mask | list[Mask]:
        if not arguments.is_given(self.mask):
            return UNMASKED  # whatever the mode says
        mode = arguments.value(self.prefix + 3, "sparse_mode", int, 0)
        if mode == 1:
            arguments.assumptions.append("atten_mask is not recorded; assumed to hide nothing")
        return sparse_mode_mask(
            mode,
            pre_tokens=arguments.optional(self.scale + 2, "pre_tockens", int, MAX_DIM),
            next_tokens=arguments.optional(self.scale + 3, "next_tockens", int, MAX_DIM),
            prefix=arguments.optional(self.prefix, "prefix", integers, []),
            sequences=sequences,
        )


_SDP = "aten::_scaled_dot_product"
_FLASH = AtenAttention(0, None, 3, 4, 6, alignment="bottom-right")
_QUANTIZED_FLASH = _FLASH._replace(dropout=6, causal=7, scale=9)
_QUANTIZED_FLASH_ARGUMENTS = 10

# The numbers are the positions of query, mask, dropout, causal and scale.
ATTENTION_OPS = {
    "aten::scaled_dot_product_attention": AtenAttention(
        0, 3, 4, 5, 6, broadcasts=True, is_wrapper=True
    ),
    f"{_SDP}_attention_math": AtenAttention(0, 3, 4, 5, 7, broadcasts=True, fused=False),
    f"{_SDP}_flash_attention": _FLASH,
    f"{_SDP}_flash_attention_for_cpu": AtenAttention(0, 5, 3, 4, 6),
    f"{_SDP}_efficient_attention": AtenAttention(0, 3, 5, 6, 7),
    f"{_SDP}_cudnn_attention": AtenAttention(0, 3, 5, 6, 8),
    f"{_SDP}_flash_attention_backward": AtenAttention(
        1, None, 10, 11, 14, alignment="bottom-right"
    ),
    f"{_SDP}_flash_attention_for_cpu_backward": AtenAttention(1, 8, 6, 7, 9),
    f"{_SDP}_efficient_attention_backward": AtenAttention(1, 4, 9, 11, 12),
    f"{_SDP}_cudnn_attention_backward": AtenAttention(1, 8, 13, 14, 15),
    "aten::_flash_attention_forward": AtenAttention(
        0, None, 7, 8, 10, "BSND", "bottom-right", window=11, packing=3
    ),
    "aten::_flash_attention_backward": AtenAttention(
        1, None, 10, 11, 14, "BSND", "bottom-right", window=15, packing=6
    ),
    "aten::_efficient_attention_forward": AtenAttention(0, 3, 8, 9, 11, "BSND", None, packing=4),
    "aten::_efficient_attention_backward": AtenAttention(1, 4, 11, 14, 16, "BSND", None, packing=6),
    "npu::npu_fusion_attention": AscendAttention(heads=3, mask=7, scale=8, prefix=13),
    "npu::npu_fusion_attention_grad": AscendAttention(
        heads=4, mask=8, scale=13, prefix=21, backward=True
    ),
}

_MAX_SEQUENCES = 1 << 20


def _layout(text: str) -> str:
    return LAYOUTS[LAYOUTS.index(text.strip("\"'").upper())]


def _as_four_axes(*shapes: tuple[int, ...]) -> list[Shape]:
    """BNSD, from any number of leading axes that broadcast."""
    if any(len(shape) < 2 for shape in shapes):
        return list(shapes)
    query, key, value = padded = [(1, 1, *shape) for shape in shapes]
    batch = broadcast_batch(*(shape[:-3] for shape in padded))
    shared_heads = max(key[-3], value[-3])
    return [
        (batch, shared_heads if shape[-3] == 1 else shape[-3], *shape[-2:])
        for shape in (query, key, value)
    ]


def _estimated_ends(
    arguments: Arguments, position: int, name: str, packed: tuple[int, ...]
) -> list[int]:
    """A trace has the number of sequences and the longest, but not each one's length."""
    totals = arguments.shape(position)
    if not packed or len(totals) != 1 or not 2 <= totals[0] <= _MAX_SEQUENCES:
        raise ModelError(f"{name} {list(packed)} has running totals of shape {list(totals)}")
    tokens, others = packed[0], totals[0] - 2
    if not others:
        return [tokens]
    even_share = -(-tokens // (others + 1))
    longest = arguments.optional(position + 2, f"the longest {name} length", int, even_share)
    longest = min(max(longest, even_share), tokens)
    length, longer = divmod(tokens - longest, others)
    if length < longest:
        arguments.assumptions.append(
            f"the {name} lengths are not recorded; "
            f"assumed one of {longest} and {others} of about {length}"
        )
    return list(accumulate([longest, *[length + 1] * longer, *[length] * (others - longer)]))
