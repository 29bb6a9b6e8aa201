// RUN: xrewrite-opt %s -p scale-fold,canonicalize,cse,optimize | filecheck %s
// RUN: xdsl-opt %s -p scale-fold,canonicalize,cse,optimize | filecheck %s
// RUN: xrewrite-opt %s --concat-fuse=policy=strict --convert-onnx-to-linalg | xdsl-opt | filecheck %s --check-prefix=LINALG
// RUN: xdsl-opt %s -p 'concat-fuse{policy=strict},convert-onnx-to-linalg,cse' | filecheck %s --check-prefix=LINALG

// Ops of other dialects stay, and keep the types of what they read.

// CHECK-LABEL: @mixed
// CHECK:       scf.for
// CHECK-NEXT:  "onnx.MatMul"
// CHECK-NOT:   onnx.Mul
// CHECK:       arith.addf
// LINALG-LABEL: @mixed
// LINALG:       scf.for
// LINALG:       linalg.generic
// LINALG-NOT:   "onnx.
func.func @mixed(%x: tensor<?x2xf32>, %count: index) -> tensor<?x2xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %w = onnx.Constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %half = onnx.Constant dense<0.5> : tensor<f32>
  %y = scf.for %i = %zero to %count step %one iter_args(%carried = %x) -> (tensor<?x2xf32>) {
    %p = "onnx.MatMul"(%carried, %w) : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
    %s = "onnx.Mul"(%p, %half) : (tensor<?x2xf32>, tensor<f32>) -> tensor<?x2xf32>
    %sum = arith.addf %s, %carried : tensor<?x2xf32>
    scf.yield %sum : tensor<?x2xf32>
  }
  func.return %y : tensor<?x2xf32>
}

// Each piece is computed in its part of the one result.

// LINALG-LABEL: @joined
// LINALG:       %[[WHOLE:.*]] = tensor.empty() : tensor<4x5xf32>
// LINALG-NEXT:  %[[PART:.*]] = tensor.extract_slice %[[WHOLE]]
// LINALG-NEXT:  linalg.generic {{.*}} outs(%[[PART]]
// LINALG:       math.tanh
// LINALG-NEXT:  math.exp
// LINALG:       tensor.insert_slice
// LINALG-NOT:   tensor.empty
// LINALG:       func.return
func.func @joined(%a: tensor<4x2xf32>, %b: tensor<4x3xf32>) -> tensor<4x5xf32> {
  %t = "onnx.Tanh"(%a) : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %j = "onnx.Concat"(%t, %b) {axis = 1 : si64} : (tensor<4x2xf32>, tensor<4x3xf32>) -> tensor<4x5xf32>
  %y = "onnx.Exp"(%j) : (tensor<4x5xf32>) -> tensor<4x5xf32>
  onnx.Return %y : tensor<4x5xf32>
}
