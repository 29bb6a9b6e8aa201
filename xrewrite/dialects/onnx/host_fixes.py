"""A repair to xDSL 0.75's own parser, which a plugin has no way to replace."""

import functools
from typing import Any

from xdsl.dialects.builtin import AnyFloat
from xdsl.parser import AttrParser


@functools.cache
def read_hexadecimal_floats() -> None:
    """Make `dense<0xFF800000> : tensor<f32>` minus infinity, rather than four billion."""
    element: Any = AttrParser._TensorLiteralElement
    convert = element.to_type

    def to_type(self: Any, parser: AttrParser, type: Any) -> Any:
        if isinstance(type, AnyFloat) and self.span.text.startswith("0x"):
            if self.value.bit_length() > type.bitwidth:
                parser.raise_error(f"it has too many bits for {type}", self.span)
            return type.unpack(self.value.to_bytes(type.compile_time_size, "little"), 1)[0]
        return convert(self, parser, type)

    element.to_type = to_type
