// RUN: xrewrite-opt %s --split-input-file --verify-diagnostics | filecheck %s

func.func @arity(%x: tensor<2xf32>) {
  // CHECK: invalid.mlir:5:3: Add '%y': it has 1 inputs, but takes 2
  %y = "onnx.Add"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  onnx.Return
}

// -----

func.func @elements(%x: tensor<2xf32>, %i: tensor<2xi64>) {
  // CHECK: MatMul 'mixed': its inputs must have one element type, but have f32 and i64
  %0 = "onnx.MatMul"(%x, %i) {onnx_node_name = "mixed"} : (tensor<2xf32>, tensor<2xi64>) -> tensor<f32>
  onnx.Return
}

// -----

func.func @missing_attribute(%x: tensor<2xf32>) {
  // CHECK: Concat: the attribute axis is missing
  %0 = "onnx.Concat"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  onnx.Return
}

// -----

func.func @attribute_kind(%x: tensor<2xf32>) {
  // CHECK: Flatten: the attribute axis can't be "one"
  %0 = "onnx.Flatten"(%x) {axis = "one"} : (tensor<2xf32>) -> tensor<2x1xf32>
  onnx.Return
}

// -----

func.func @permutation(%x: tensor<2x2xf32>) {
  // CHECK: perm [0, 0] is not a permutation
  %0 = "onnx.Transpose"(%x) {perm = [0, 0]} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  onnx.Return
}

// -----

func.func @order() {
  // CHECK: Relu '%a': it reads a value before that is defined
  %a = "onnx.Relu"(%b) : (tensor<2xf32>) -> tensor<2xf32>
  %b = "onnx.Relu"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  onnx.Return
}

// -----

// CHECK: bad tensor literal: it has the shape [3], but its type has [2]
%0 = onnx.Constant dense<[1, 2, 3]> : tensor<2xi64>

// -----

// CHECK: bad tensor literal: an element is out of range for ui8
%0 = onnx.Constant dense<256> : tensor<ui8>

// -----

// CHECK: a tensor<2xi64> is given as a tensor<3xi64>
%0 = onnx.Constant {value = dense<1> : tensor<2xi64>} : tensor<3xi64>

// -----

// CHECK: the data location '../secret' is not inside the model's folder
%0 = onnx.Constant #onnx.stored<"../secret", 0> : tensor<2xi64>
