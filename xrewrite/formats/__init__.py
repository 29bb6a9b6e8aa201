"""`.onnx`, `.onnxtxt` and `.mlir`, in and out. Nothing here changes what a model computes."""
