// RUN: xrewrite-opt %s | xrewrite-opt | filecheck %s
// RUN: xrewrite-opt %s --print-op-generic | xrewrite-opt | filecheck %s
// RUN: xdsl-opt %s | xdsl-opt | filecheck %s
// RUN: xdsl-opt %s --print-op-generic | xdsl-opt | filecheck %s

// CHECK-LABEL: @literals
func.func @literals() {
  // CHECK-NEXT: dense<[0xFF800000, 0.000000e+00, -0.000000e+00, 0x7FC00001, 0.333333343]> : tensor<5xf32>
  %0 = onnx.Constant dense<[0xFF800000, 0.0, -0.0, 0x7FC00001, 0.333333333]> : tensor<5xf32>
  // CHECK-NEXT: dense<0xFC00> : tensor<2x2xf16>
  %1 = "onnx.Constant"() {value = dense<0xFC00> : tensor<2x2xf16>} : () -> tensor<2x2xf16>
  // CHECK-NEXT: dense<[true, false, true]> : tensor<3xi1>
  %2 = onnx.Constant dense<"0x05"> : tensor<3xi1>
  // CHECK-NEXT: dense<[-1, 7]> : tensor<2xi4>
  %3 = onnx.Constant dense<[15, 7]> : tensor<2xi4>
  // CHECK-NEXT: dense<> : tensor<0x3xui8>
  %4 = onnx.Constant dense<> : tensor<0x3xui8>
  // CHECK-NEXT: dense<(1.000000e+00,-2.000000e+00)> : tensor<complex<f32>>
  %5 = onnx.Constant dense<(1.0, -2.0)> : tensor<complex<f32>>
  // CHECK-NEXT: onnx.Constant {value_ints = [1{{.*}}, 2{{.*}}]} : tensor<*xi64>
  %6 = onnx.Constant {value_ints = [1, 2]} : tensor<*xi64>
  onnx.Return
}

// CHECK-LABEL: @ops
// CHECK-SAME:  {onnx.name = "in/0", onnx.dim_params = "0:batch"}
func.func @ops(%x: tensor<?x4xf32> {onnx.name = "in/0", onnx.dim_params = "0:batch"}, %c: tensor<i1>, %s: !onnx.Opt<!onnx.Seq<tensor<*x!onnx.String>>>) -> tensor<*xf32> {
  // CHECK-NEXT: "onnx.NoValue"() <{value}> : () -> none
  %none = "onnx.NoValue"() {value} : () -> none
  // CHECK-NEXT: "onnx.Gemm"(%x, %x, %none) <{transB = 1 : si64}> {onnx_node_name = "a/b"}
  %0 = "onnx.Gemm"(%x, %x, %none) {onnx_node_name = "a/b", transB = 1 : si64} : (tensor<?x4xf32>, tensor<?x4xf32>, none) -> tensor<?x?xf32>
  // CHECK-NEXT: "onnx.SoftmaxV11"
  %1 = "onnx.SoftmaxV11"(%0) : (tensor<?x?xf32>) -> tensor<?x?xf32>
  // CHECK-NEXT: "onnx.Custom"({{.*}}) <{function_name = "Mine", domain_name = "org.example", gain = 2.000000e+00 : f32}>
  %2 = "onnx.Custom"(%1) {function_name = "Mine", domain_name = "org.example", gain = 2.0 : f32} : (tensor<?x?xf32>) -> tensor<2xi64>
  // CHECK-NEXT: onnx.ConstantOfShape({{.*}}) {value = dense<0xFF800000> : tensor<1xf32>} : (tensor<2xi64>) -> tensor<?x?xf32>
  %3 = onnx.ConstantOfShape(%2) {value = dense<0xFF800000> : tensor<1xf32>} : (tensor<2xi64>) -> tensor<?x?xf32>
  // CHECK-NEXT: "onnx.If"(%c) ({
  // CHECK-NEXT:   onnx.Yield %x : tensor<?x4xf32>
  %4 = "onnx.If"(%c) ({
    onnx.Yield %x : tensor<?x4xf32>
  }, {
    "onnx.Yield"(%3) : (tensor<?x?xf32>) -> ()
  }) : (tensor<i1>) -> tensor<?x?xf32>
  // CHECK: onnx.Return %{{.*}} : tensor<?x?xf32>
  onnx.Return %4 : tensor<?x?xf32>
}
