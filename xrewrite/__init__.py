"""An optimizer for ONNX graphs, built on xDSL."""
