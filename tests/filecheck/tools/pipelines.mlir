// RUN: xrewrite-opt %s | filecheck %s --check-prefix=PLAIN
// RUN: xrewrite-opt --scale-fold --skip scale-fold %s | filecheck %s --check-prefix=PLAIN
// RUN: xrewrite-opt -p 'builtin.module(cse, scale-fold)' < %s | filecheck %s
// RUN: xrewrite-opt -p cse --scale-fold= %s 2>&1 | filecheck %s --check-prefixes=CHECK,SUMMARY
// RUN: xrewrite-opt %s -o %t.onnx
// RUN: xdsl-opt %t.onnx -p cse,scale-fold -t 'onnx{path="%t.folded.onnx"}'
// RUN: xrewrite-opt %t.folded.onnx | filecheck %s

// PLAIN-COUNT-2: onnx.Mul

// `cse` merges nodes whose names differ, and never random ones.
// CHECK:         dense<[2.000000e+00, 4.000000e+00]>
// CHECK-NEXT:    "onnx.MatMul"{{.*}}onnx_node_name = "first"
// CHECK-COUNT-2: onnx.RandomNormalLike
// CHECK-NOT:     onnx.Mul
// SUMMARY:       pipelines.mlir: 1 rewrite, 7 -> 4 nodes
func.func @main(%x: tensor<2xf32>) -> (tensor<f32>, tensor<2xf32>, tensor<2xf32>) {
  %w = onnx.Constant dense<[1.0, 2.0]> : tensor<2xf32>
  %s = onnx.Constant dense<2.0> : tensor<f32>
  %0 = "onnx.MatMul"(%x, %w) {onnx_node_name = "first"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  %1 = "onnx.MatMul"(%x, %w) {onnx_node_name = "second"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  %2 = "onnx.Mul"(%0, %s) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %3 = "onnx.Mul"(%1, %s) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %4 = "onnx.Add"(%2, %3) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %5 = "onnx.RandomNormalLike"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %6 = "onnx.RandomNormalLike"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  onnx.Return %4, %5, %6 : tensor<f32>, tensor<2xf32>, tensor<2xf32>
}
