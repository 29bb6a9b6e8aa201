// RUN: xrewrite-opt %s --split-input-file --verify-diagnostics --attention-fuse -p cse | filecheck %s

// CHECK-LABEL: @fused
// CHECK:       "xrw.attention"(%q, %k, %v, %keep) <{scale = 5.000000e-01 : f32, masked_rows = "nan", selects = 1 : si64}>
func.func @fused(%q: tensor<3x4xf32>, %k: tensor<5x4xf32>, %v: tensor<5x2xf32>, %keep: tensor<5xi1>) -> tensor<3x2xf32> {
  %two = onnx.Constant dense<2.0> : tensor<f32>
  %hidden = onnx.Constant dense<0xFF800000> : tensor<f32>
  %t = "onnx.Transpose"(%k) : (tensor<5x4xf32>) -> tensor<4x5xf32>
  %s = "onnx.MatMul"(%q, %t) : (tensor<3x4xf32>, tensor<4x5xf32>) -> tensor<3x5xf32>
  %d = "onnx.Div"(%s, %two) : (tensor<3x5xf32>, tensor<f32>) -> tensor<3x5xf32>
  %m = "onnx.Where"(%keep, %d, %hidden) : (tensor<5xi1>, tensor<3x5xf32>, tensor<f32>) -> tensor<3x5xf32>
  %p = "onnx.Softmax"(%m) : (tensor<3x5xf32>) -> tensor<3x5xf32>
  %y = "onnx.MatMul"(%p, %v) : (tensor<3x5xf32>, tensor<5x2xf32>) -> tensor<3x2xf32>
  onnx.Return %y : tensor<3x2xf32>
}

// -----

// CHECK-LABEL: @pure
// CHECK:       onnx.Return %y0, %y0
func.func @pure(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x4x3x8xf32>, %a2: tensor<2x4x3x8xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2) {is_causal = true} : (tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>) -> tensor<*xf32>
  %y1 = "xrw.attention"(%a0, %a1, %a2) {is_causal = true} : (tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>) -> tensor<*xf32>
  onnx.Return %y0, %y1 : tensor<*xf32>, tensor<*xf32>
}

// -----

// CHECK-LABEL: @random
// CHECK:       onnx.Return %y0, %y1
func.func @random(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x4x3x8xf32>, %a2: tensor<2x4x3x8xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2) {dropout_p = 0.5 : f32} : (tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>) -> tensor<*xf32>
  %y1 = "xrw.attention"(%a0, %a1, %a2) {dropout_p = 0.5 : f32} : (tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>) -> tensor<*xf32>
  onnx.Return %y0, %y1 : tensor<*xf32>, tensor<*xf32>
}

// -----

// CHECK: the head sizes of query and key differ (8 and 4)
func.func @sizes(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x4x3x4xf32>, %a2: tensor<2x4x3x8xf32>) -> (tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2) : (tensor<2x4x3x8xf32>, tensor<2x4x3x4xf32>, tensor<2x4x3x8xf32>) -> tensor<*xf32>
  onnx.Return %y0 : tensor<*xf32>
}

// -----

// CHECK: the leading axes of query, key and value don't broadcast
func.func @heads(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x2x3x8xf32>, %a2: tensor<2x2x3x8xf32>) -> (tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2) : (tensor<2x4x3x8xf32>, tensor<2x2x3x8xf32>, tensor<2x2x3x8xf32>) -> tensor<*xf32>
  onnx.Return %y0 : tensor<*xf32>
}

// -----

// CHECK: 4 query heads don't form 3 groups
func.func @groups(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x3x3x8xf32>, %a2: tensor<2x3x3x8xf32>) -> (tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2) {enable_gqa = true} : (tensor<2x4x3x8xf32>, tensor<2x3x3x8xf32>, tensor<2x3x3x8xf32>) -> tensor<*xf32>
  onnx.Return %y0 : tensor<*xf32>
}

// -----

// CHECK: the mask must broadcast to the scores without enlarging them
func.func @large_mask(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x4x3x8xf32>, %a2: tensor<2x4x3x8xf32>, %a3: tensor<5x2x4x3x3xf32>) -> (tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2, %a3) : (tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<5x2x4x3x3xf32>) -> tensor<*xf32>
  onnx.Return %y0 : tensor<*xf32>
}

// -----

// CHECK: the mask must be boolean, or of the query's type
func.func @integer_mask(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x4x3x8xf32>, %a2: tensor<2x4x3x8xf32>, %a3: tensor<3x3xi64>) -> (tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2, %a3) : (tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<3x3xi64>) -> tensor<*xf32>
  onnx.Return %y0 : tensor<*xf32>
}

// -----

// CHECK: masked_rows must be one of zero, nan, mean, guarded
func.func @rows(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x4x3x8xf32>, %a2: tensor<2x4x3x8xf32>) -> (tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2) {masked_rows = "skip"} : (tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>) -> tensor<*xf32>
  onnx.Return %y0 : tensor<*xf32>
}

// -----

// CHECK: dropout_p must be between 0 and 1
func.func @dropout(%a0: tensor<2x4x3x8xf32>, %a1: tensor<2x4x3x8xf32>, %a2: tensor<2x4x3x8xf32>) -> (tensor<*xf32>) {
  %y0 = "xrw.attention"(%a0, %a1, %a2) {dropout_p = 2.0 : f32} : (tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>, tensor<2x4x3x8xf32>) -> tensor<*xf32>
  onnx.Return %y0 : tensor<*xf32>
}
