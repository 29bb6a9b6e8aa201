"""The attention and matrix calls in a PyTorch profiler trace, with their work and GPU time."""

from xrewrite.costmodel.traces.reader import Call, Trace, read_trace

__all__ = ["Call", "Trace", "read_trace"]
