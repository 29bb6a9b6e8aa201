// RUN: xrewrite-opt %s --split-input-file --legalize-onnx | filecheck %s

// CHECK:       onnx.opsets = {"" = 22 : si64}
// CHECK-LABEL: @old_spellings
// CHECK-SAME:    -> (tensor<?x1x3x2xf32>, tensor<1xi64>)
// CHECK-NOT:     V{{[0-9]+}}"
// CHECK:         "onnx.Shape"(%x) <{start = 0 : si64, end = 1 : si64}>
func.func @old_spellings(%x: tensor<?x3x4xf32>) -> (tensor<*xf32>, tensor<1xi64>) {
  %0 = "onnx.SoftmaxV11"(%x) : (tensor<?x3x4xf32>) -> tensor<?x3x4xf32>
  %1 = "onnx.ClipV6"(%0) {max = 0.1 : f32} : (tensor<?x3x4xf32>) -> tensor<?x3x4xf32>
  %2:2 = "onnx.SplitV11"(%1) {axis = 2 : si64} : (tensor<?x3x4xf32>) -> (tensor<*xf32>, tensor<*xf32>)
  %3 = "onnx.ReduceMeanV13"(%2#0) {axes = [2]} : (tensor<*xf32>) -> tensor<*xf32>
  %4 = "onnx.PadV2"(%3) {pads = [0, 0, 1, 0, 0, 0], value = 2.0 : f32} : (tensor<*xf32>) -> tensor<*xf32>
  %5 = "onnx.UnsqueezeV11"(%4) {axes = [1]} : (tensor<*xf32>) -> tensor<*xf32>
  %6 = "onnx.Dim"(%x) {axis = 0 : si64} : (tensor<?x3x4xf32>) -> tensor<1xi64>
  onnx.Return %5, %6 : tensor<*xf32>, tensor<1xi64>
}

// -----

// CHECK:       onnx.opsets = {"" = 23 : si64}
// CHECK-LABEL: @needs_a_newer_opset
// CHECK:         onnx.ConstantOfShape
// CHECK:         "onnx.RMSNormalization"
// CHECK-NEXT:    "onnx.Add"
func.func @needs_a_newer_opset(%x: tensor<2x20000xf32>) -> tensor<2x20000xf32> {
  %g = onnx.Constant dense<2.0> : tensor<20000xf32>
  %y, %unused = "onnx.RMSLayerNormalization"(%x, %g, %g) : (tensor<2x20000xf32>, tensor<20000xf32>, tensor<20000xf32>) -> (tensor<2x20000xf32>, none)
  onnx.Return %y : tensor<2x20000xf32>
}
