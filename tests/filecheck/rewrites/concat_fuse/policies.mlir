// RUN: xrewrite-opt %s --concat-fuse=policy=strict | filecheck %s
// RUN: xdsl-opt %s -p 'concat-fuse{policy=relaxed}' | xdsl-opt | filecheck %s
// RUN: xrewrite-opt %s --concat-fuse=policy=strict --lower-xrw | filecheck %s --check-prefix=PLAIN
// RUN: xrewrite-opt %s --concat-fuse='fused-kernels=false' | filecheck %s --check-prefix=PLAIN
// RUN: xrewrite-opt %s --concat-fuse --lower-xrw --hardware h100-sxm --explain 2>&1 | filecheck %s --check-prefix=WHY

// PLAIN-NOT: xrw.fused_concat
// WHY-COUNT-4: fuse-pointwise: rewrote
// WHY: lower-fused-concat: rewrote

!t = tensor<?x2xf32>

// CHECK-LABEL: @main
// CHECK:         "xrw.fused_concat"(%a, %b, %b, %k) <{axis = 1 : si64}> ({
// CHECK-NEXT:    ^{{.*}}(%[[A:.*]]: tensor<?x2xf32>, %[[B:.*]]: tensor<?x2xf32>):
// CHECK-NEXT:      "onnx.Tanh"(%[[A]])
// CHECK-NEXT:      "onnx.Add"
// CHECK-NEXT:      onnx.Yield
// CHECK-NEXT:    }, {
// CHECK-NEXT:    ^{{.*}}(%[[COPY:.*]]: tensor<?x2xf32>):
// CHECK-NEXT:      onnx.Yield %[[COPY]]
// CHECK-NEXT:    }, {
// CHECK-NEXT:    ^{{.*}}(%[[JOINED:.*]]: tensor<?x4xf32>, %[[K:.*]]: tensor<f32>):
// CHECK-NEXT:      "onnx.Mul"(%[[JOINED]], %[[K]])
func.func @main(%a: !t, %b: !t) -> tensor<?x4xf32> {
  %0 = "onnx.Tanh"(%a) : (!t) -> !t
  %1 = "onnx.Add"(%0, %b) : (!t, !t) -> !t
  %2 = "onnx.Concat"(%1, %b) {axis = 1 : si64} : (!t, !t) -> tensor<?x4xf32>
  %k = onnx.Constant dense<2.0> : tensor<f32>
  %3 = "onnx.Mul"(%2, %k) : (tensor<?x4xf32>, tensor<f32>) -> tensor<?x4xf32>
  onnx.Return %3 : tensor<?x4xf32>
}

// CHECK-LABEL: @two_copies_of_seven
// CHECK-NOT:     xrw.fused_concat
func.func @two_copies_of_seven(%x: !t) -> tensor<?x14xf32> {
  %0 = "onnx.Abs"(%x) : (!t) -> !t
  %1 = "onnx.Exp"(%x) : (!t) -> !t
  %2 = "onnx.Neg"(%x) : (!t) -> !t
  %3 = "onnx.Sin"(%x) : (!t) -> !t
  %4 = "onnx.Cos"(%x) : (!t) -> !t
  %y = "onnx.Concat"(%0, %1, %2, %3, %4, %x, %x) {axis = 1 : si64} : (!t, !t, !t, !t, !t, !t, !t) -> tensor<?x14xf32>
  onnx.Return %y : tensor<?x14xf32>
}

// CHECK-LABEL: @two_copies_of_eight
// CHECK-NEXT:    xrw.fused_concat
func.func @two_copies_of_eight(%x: !t) -> tensor<?x16xf32> {
  %0 = "onnx.Abs"(%x) : (!t) -> !t
  %1 = "onnx.Exp"(%x) : (!t) -> !t
  %2 = "onnx.Neg"(%x) : (!t) -> !t
  %3 = "onnx.Sin"(%x) : (!t) -> !t
  %4 = "onnx.Cos"(%x) : (!t) -> !t
  %5 = "onnx.Erf"(%x) : (!t) -> !t
  %y = "onnx.Concat"(%0, %1, %2, %3, %4, %5, %x, %x) {axis = 1 : si64} : (!t, !t, !t, !t, !t, !t, !t, !t) -> tensor<?x16xf32>
  onnx.Return %y : tensor<?x16xf32>
}

// Work that something else reads stays outside, so its input is a copy.
// CHECK-LABEL: @shared_work
// CHECK-NEXT:    %[[ABS:.*]] = "onnx.Abs"
// CHECK-NEXT:    "xrw.fused_concat"(%[[ABS]], %x)
func.func @shared_work(%x: !t) -> (tensor<?x4xf32>, !t) {
  %0 = "onnx.Abs"(%x) : (!t) -> !t
  %1 = "onnx.Exp"(%x) : (!t) -> !t
  %y = "onnx.Concat"(%0, %1) {axis = 1 : si64} : (!t, !t) -> tensor<?x4xf32>
  onnx.Return %y, %0 : tensor<?x4xf32>, !t
}
