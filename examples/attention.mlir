// The scores of one attention layer: two heads of size 1, divided by 8.
func.func @scores(%x: tensor<?x2xf32>) -> tensor<2x?x?xf32> {
  %wq = onnx.Constant dense<[[8.0, 16.0], [24.0, 32.0]]> : tensor<2x2xf32>
  %bq = onnx.Constant dense<[4.0, -8.0]> : tensor<2xf32>
  %wk = onnx.Constant dense<[[1.0, 0.5], [-1.0, 2.0]]> : tensor<2x2xf32>
  %heads = onnx.Constant dense<[-1, 2, 1]> : tensor<3xi64>
  %eight = onnx.Constant dense<8.0> : tensor<f32>
  %xq = "onnx.MatMul"(%x, %wq) : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
  %q = "onnx.Add"(%xq, %bq) : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?x2xf32>
  %qh = "onnx.Reshape"(%q, %heads) : (tensor<?x2xf32>, tensor<3xi64>) -> tensor<?x2x1xf32>
  %qt = "onnx.Transpose"(%qh) {perm = [1, 0, 2]} : (tensor<?x2x1xf32>) -> tensor<2x?x1xf32>
  %k = "onnx.MatMul"(%x, %wk) : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
  %kh = "onnx.Reshape"(%k, %heads) : (tensor<?x2xf32>, tensor<3xi64>) -> tensor<?x2x1xf32>
  %kt = "onnx.Transpose"(%kh) {perm = [1, 2, 0]} : (tensor<?x2x1xf32>) -> tensor<2x1x?xf32>
  %qk = "onnx.MatMul"(%qt, %kt) : (tensor<2x?x1xf32>, tensor<2x1x?xf32>) -> tensor<2x?x?xf32>
  %scores = "onnx.Div"(%qk, %eight) : (tensor<2x?x?xf32>, tensor<f32>) -> tensor<2x?x?xf32>
  onnx.Return %scores : tensor<2x?x?xf32>
}
