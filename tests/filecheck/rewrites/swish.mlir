// RUN: xrewrite-opt %s --idiom-fuse | filecheck %s

// CHECK-LABEL: @for_a_compiler
// CHECK:       "onnx.Swish"(%x) <{alpha = 1.702
module attributes {onnx.opsets = {"" = 24}} {
  func.func @for_a_compiler(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
    %slope = onnx.Constant dense<1.702> : tensor<f32>
    %m = "onnx.Mul"(%x, %slope) : (tensor<?x64xf32>, tensor<f32>) -> tensor<?x64xf32>
    %s = "onnx.Sigmoid"(%m) : (tensor<?x64xf32>) -> tensor<?x64xf32>
    %y = "onnx.Mul"(%x, %s) : (tensor<?x64xf32>, tensor<?x64xf32>) -> tensor<?x64xf32>
    onnx.Return %y : tensor<?x64xf32>
  }
}
