"""The `onnx` dialect, in the text syntax of onnx-mlir."""

from xdsl.ir import Dialect

from xrewrite.dialects.onnx.attributes import LayoutAttr, ProtoAttr, SparseAttr, TensorAttr
from xrewrite.dialects.onnx.catalog import ALL_OPS
from xrewrite.dialects.onnx.types import TYPES

ONNX = Dialect("onnx", list(ALL_OPS), [*TYPES, LayoutAttr, ProtoAttr, SparseAttr, TensorAttr])
