// RUN: xrewrite-opt %s --split-input-file --kernel-select --runtime onnxruntime --explain 2> %t | filecheck %s
// RUN: filecheck %s --check-prefix=WHY < %t

// CHECK-LABEL: @one_dimension
// CHECK:       "onnx.Conv"{{.*}}dilations = [1, 2]{{.*}}pads = [0, 4, 0, 3]
// WHY: conv-as-2d: rewrote Conv '%y'
func.func @one_dimension(%x: tensor<1x32x4000xf32>) -> tensor<1x32x3999xf32> {
  %w = onnx.Constant dense<0.01> : tensor<32x32x5xf32>
  %y = "onnx.Conv"(%x, %w) {dilations = [2], pads = [4, 3]} : (tensor<1x32x4000xf32>, tensor<32x32x5xf32>) -> tensor<1x32x3999xf32>
  onnx.Return %y : tensor<1x32x3999xf32>
}

// -----

// CHECK-LABEL: @few_channels
// WHY: conv-as-2d: left Conv '%y': its channels don't fill blocks of 16
func.func @few_channels(%x: tensor<1x3x4000xf32>) -> tensor<1x32x3996xf32> {
  %w = onnx.Constant dense<0.01> : tensor<32x3x5xf32>
  %y = "onnx.Conv"(%x, %w) : (tensor<1x3x4000xf32>, tensor<32x3x5xf32>) -> tensor<1x32x3996xf32>
  onnx.Return %y : tensor<1x32x3996xf32>
}

// -----

// CHECK-LABEL: @transposed
// CHECK:       "onnx.Conv"
// CHECK:       "onnx.Transpose"
// WHY: conv-transpose-as-conv: rewrote ConvTranspose '%y'
func.func @transposed(%x: tensor<1x64x2000xf32>) -> tensor<1x32x8000xf32> {
  %w = onnx.Constant dense<0.01> : tensor<64x32x8xf32>
  %y = "onnx.ConvTranspose"(%x, %w) {strides = [4], pads = [2, 2]} : (tensor<1x64x2000xf32>, tensor<64x32x8xf32>) -> tensor<1x32x8000xf32>
  onnx.Return %y : tensor<1x32x8000xf32>
}

// -----

// CHECK-LABEL: @uneven_phases
// WHY: conv-transpose-as-conv: left ConvTranspose '%y': its window is no multiple of its stride
func.func @uneven_phases(%x: tensor<1x64x20xf32>) -> tensor<1x32x83xf32> {
  %w = onnx.Constant dense<0.01> : tensor<64x32x7xf32>
  %y = "onnx.ConvTranspose"(%x, %w) {strides = [4]} : (tensor<1x64x20xf32>, tensor<64x32x7xf32>) -> tensor<1x32x83xf32>
  onnx.Return %y : tensor<1x32x83xf32>
}

// -----

// CHECK-LABEL: @product
// CHECK:       "onnx.Conv"
// CHECK-NEXT:  "onnx.Relu"
// CHECK:       "onnx.Conv"
// WHY: product-as-conv: rewrote MatMul '%p'
func.func @product(%x: tensor<?x1024xf32>) -> tensor<?x1024xf32> {
  %a = onnx.Constant dense<0.01> : tensor<1024x2048xf32>
  %b = onnx.Constant dense<0.02> : tensor<2048x1024xf32>
  %p = "onnx.MatMul"(%x, %a) : (tensor<?x1024xf32>, tensor<1024x2048xf32>) -> tensor<?x2048xf32>
  %r = "onnx.Relu"(%p) : (tensor<?x2048xf32>) -> tensor<?x2048xf32>
  %y = "onnx.MatMul"(%r, %b) : (tensor<?x2048xf32>, tensor<2048x1024xf32>) -> tensor<?x1024xf32>
  onnx.Return %y : tensor<?x1024xf32>
}

// -----

// CHECK-LABEL: @weights_in_the_cache
// WHY: product-as-conv: left MatMul '%y': it is not cheaper
func.func @weights_in_the_cache(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %w = onnx.Constant dense<0.01> : tensor<64x64xf32>
  %y = "onnx.MatMul"(%x, %w) : (tensor<?x64xf32>, tensor<64x64xf32>) -> tensor<?x64xf32>
  onnx.Return %y : tensor<?x64xf32>
}
