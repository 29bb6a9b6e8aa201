// RUN: xrewrite-opt --scale-fold %s | filecheck %s
// RUN: xdsl-opt -p scale-fold %s | filecheck %s

// CHECK-LABEL: @scale_on_the_left
// CHECK-NEXT:    %w = onnx.Constant dense<{{\[\[}}1.000000e+00], [2.000000e+00]]>
// CHECK-NEXT:    %p = "onnx.MatMul"(%x, %w)
// CHECK-NEXT:    return %p
func.func @scale_on_the_left(%x: tensor<?x2xf32>) -> tensor<?x1xf32> {
  %w = onnx.Constant dense<[[2.0], [4.0]]> : tensor<2x1xf32>
  %s = onnx.Constant dense<0.5> : tensor<f32>
  %p = "onnx.MatMul"(%x, %w) : (tensor<?x2xf32>, tensor<2x1xf32>) -> tensor<?x1xf32>
  %y = "onnx.Mul"(%s, %p) : (tensor<f32>, tensor<?x1xf32>) -> tensor<?x1xf32>
  func.return %y : tensor<?x1xf32>
}

// -----

// A splat costs nothing to copy, so the query and the key may share one.
// CHECK-LABEL: @shared_splat
// CHECK:         %w = onnx.Constant dense<4.000000e+00> : tensor<256x256xf32>
// CHECK:         %[[SCALED:.*]] = onnx.Constant dense<5.000000e-01> : tensor<256x256xf32>
// CHECK-NEXT:    %q = "onnx.MatMul"(%x, %[[SCALED]])
// CHECK:         %k = "onnx.MatMul"(%x, %w)
// CHECK-NOT:     onnx.Div
func.func @shared_splat(%x: tensor<?x256xf32>) -> tensor<?x?xf32> {
  %w = onnx.Constant dense<4.0> : tensor<256x256xf32>
  %eight = onnx.Constant dense<8.0> : tensor<f32>
  %q = "onnx.MatMul"(%x, %w) : (tensor<?x256xf32>, tensor<256x256xf32>) -> tensor<?x256xf32>
  %rows = "onnx.Dim"(%q) {axis = 0 : si64} : (tensor<?x256xf32>) -> tensor<1xi64>
  %width = onnx.Constant dense<256> : tensor<1xi64>
  %shape = "onnx.Concat"(%rows, %width) {axis = 0 : si64} : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
  %r = "onnx.Reshape"(%q, %shape) : (tensor<?x256xf32>, tensor<2xi64>) -> tensor<?x256xf32>
  %k = "onnx.MatMul"(%x, %w) : (tensor<?x256xf32>, tensor<256x256xf32>) -> tensor<?x256xf32>
  %t = "onnx.Transpose"(%k) : (tensor<?x256xf32>) -> tensor<256x?xf32>
  %p = "onnx.MatMul"(%r, %t) : (tensor<?x256xf32>, tensor<256x?xf32>) -> tensor<?x?xf32>
  %y = "onnx.Div"(%p, %eight) : (tensor<?x?xf32>, tensor<f32>) -> tensor<?x?xf32>
  onnx.Return %y : tensor<?x?xf32>
}
