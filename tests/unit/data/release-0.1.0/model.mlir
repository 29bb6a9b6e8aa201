builtin.module attributes {onnx.ir_version = 10 : si64, onnx.opsets = {"" = 18 : si64, local = 1 : si64}, onnx.proto = "\12\07fixturer\0F\0A\06author\12\05tests"} {
  func.func @main_graph(%0: tensor<?x16xf32> {onnx.name = "x", onnx.dim_params = "0:batch"}, %1: tensor<i1> {onnx.name = "flag"}, %2: tensor<16xf32> {onnx.name = "bias", onnx.default = dense<[0.000000e+00, 1.000000e+00, 2.000000e+00, 3.000000e+00, 4.000000e+00, 5.000000e+00, 6.000000e+00, 7.000000e+00, 8.000000e+00, 9.000000e+00, 1.000000e+01, 1.100000e+01, 1.200000e+01, 1.300000e+01, 1.400000e+01, 1.500000e+01]> : tensor<16xf32>}) -> (tensor<?x16xf32> {onnx.name = "y", onnx.dim_params = "0:batch"}, tensor<2xf32> {onnx.name = "masked"}) attributes {onnx.graph_name = "stored"} {
    %3 = onnx.Constant {onnx.results = ["mask"]} dense<[0xFF800000, -0.000000e+00]> : tensor<2xf32>
    %4 = onnx.Constant {onnx.results = ["w"]} #onnx.stored<"model.mlir.data", 0> : tensor<16x32xf32>
    %5 = onnx.Constant {onnx.results = ["half"]} #onnx.stored<"model.mlir.data", 2048> : tensor<32x16xf16>
    %6 = "onnx.MatMul"(%0, %4) {onnx.results = ["p"], onnx_node_name = "project", onnx.proto = "2\09premi\C3\A8re"} : (tensor<?x16xf32>, tensor<16x32xf32>) -> tensor<?x32xf32>
    %7 = "onnx.Cast"(%5) <{to = f32}> {onnx.results = ["h"]} : (tensor<32x16xf16>) -> tensor<32x16xf32>
    %8 = "onnx.MatMul"(%6, %7) {onnx.results = ["q"]} : (tensor<?x32xf32>, tensor<32x16xf32>) -> tensor<?x16xf32>
    %9 = "onnx.Custom"(%8) <{function_name = "Scale", domain_name = "local", by = 5.000000e-01 : f32}> {onnx.results = ["s"]} : (tensor<?x16xf32>) -> !onnx.Unknown
    %10 = "onnx.If"(%1) ({
      %11 = "onnx.Add"(%9, %2) {onnx.results = ["a"]} : (!onnx.Unknown, tensor<16xf32>) -> tensor<*xf32>
      onnx.Yield {onnx.graph_name = "shifted", onnx.results = [{onnx.name = "a", onnx.type = tensor<?x16xf32>, onnx.dim_params = "0:batch"}]} %11 : tensor<*xf32>
    }, {
      %12 = "onnx.Neg"(%9) {onnx.results = ["b"]} : (!onnx.Unknown) -> !onnx.Unknown
      onnx.Yield {onnx.graph_name = "plain", onnx.results = [{onnx.name = "b", onnx.type = tensor<?x16xf32>, onnx.dim_params = "0:batch"}]} %12 : !onnx.Unknown
    }) {onnx.results = ["y"]} : (tensor<i1>) -> tensor<*xf32>
    %13 = "onnx.Identity"(%3) {onnx.results = ["masked"]} : (tensor<2xf32>) -> tensor<2xf32>
    onnx.Return %10, %13 : tensor<*xf32>, tensor<2xf32>
  }
  func.func @function_0(%0: !onnx.Unknown {onnx.name = "v"}) -> (!onnx.Unknown {onnx.name = "r"}) attributes {onnx.proto = "2\02by", onnx.function = {domain = "local", name = "Scale"}, onnx.opsets = {"" = 18 : si64}} {
    %1 = "onnx.Custom"() <{function_name = "Constant", domain_name = "", value_float = #onnx.proto<"\A0\01\01\AA\01\02by">}> {onnx.results = ["k"]} : () -> !onnx.Unknown
    %2 = "onnx.Mul"(%0, %1) {onnx.results = ["r"]} : (!onnx.Unknown, !onnx.Unknown) -> !onnx.Unknown
    onnx.Return %2 : !onnx.Unknown
  }
  "onnx.EntryPoint"() <{func = @main_graph}> : () -> ()
}
