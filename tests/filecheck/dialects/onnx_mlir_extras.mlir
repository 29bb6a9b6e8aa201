// RUN: xrewrite-opt %s | xrewrite-opt | filecheck %s

// What onnx-mlir writes and xDSL's own parser can't read.
func.func @extras(%x: tensor<1x4xf32, #onnx.layout<{dataLayout = "NCHW4C"}>>, %i: tensor<2xi64>) {
  // CHECK: #onnx.sparse<dense<2.000000e+00> : tensor<1xf32>, dense<{{\[\[}}0, 1]]> : tensor<1x2xi64>, tensor<3x2xf32>>
  %0 = onnx.Constant sparse<[[0, 1]], [2.0]> : tensor<3x2xf32> loc(#loc1)
  // CHECK: default_string = "none"
  %1 = "onnx.CategoryMapper"(%i) {default_string = "none" : !onnx.String} : (tensor<2xi64>) -> tensor<2x!onnx.String>
  // CHECK: dense<["a>\22", "\C3\A9"]> : tensor<2x!onnx.String>
  %2 = onnx.Constant dense<["a>\"", "é"]> : tensor<2x!onnx.String>
  // CHECK: dense_resource<__elided__{{.*}}> : tensor<64xf32>
  %3 = onnx.Constant dense_resource<__elided__> : tensor<64xf32>
  // CHECK: "onnx.NotInventedYet"(%i)
  %4 = "onnx.NotInventedYet"(%i) : (tensor<2xi64>) -> tensor<2xi64>
  // CHECK: dense<1> : tensor<100000x100000xi64>
  %5 = onnx.Constant dense<1> : tensor<100000x100000xi64>
  onnx.Return
}
#loc1 = loc("model.py":1:2)
