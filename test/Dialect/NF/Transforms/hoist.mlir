// RUN: normfuse-opt %s --nf-hoist | FileCheck %s

!x = !nf.tensor<[S, 32, 10], f32>
!channel = !nf.tensor<[1, 32, 10], f32>
!group = !nf.tensor<[1, 32, 1], f32>

// CHECK-LABEL: @picked_from_memory
// CHECK: nf.gather %arg0 at
// CHECK: %[[STORED:.*]] = nf.hoist
// CHECK: nf.gather %[[STORED]] at
!table = !nf.tensor<[V, 1], f32>
!picks = !nf.tensor<[1, N], f32>
func.func @picked_from_memory(%table: !table, %at: !nf.tensor<[1, N], i64>) -> (!picks, !picks) {
  %given = nf.gather %table at %at axis 0 : (!table, !nf.tensor<[1, N], i64>) -> !picks
  %exp = nf.exp %table : !table
  %computed = nf.gather %exp at %at axis 0 : (!table, !nf.tensor<[1, N], i64>) -> !picks
  return %given, %computed : !picks, !picks
}

// CHECK-LABEL: @after_partial_results
// CHECK: %[[RSTD:.*]] = nf.rsqrt
// CHECK: %[[ONCE:.*]] = nf.hoist %[[RSTD]]
// CHECK: nf.mul %arg0, %[[ONCE]]
func.func @after_partial_results(%x: !x) -> !x {
  %sum = nf.reduce sum %x over [0] as down : !x
  %rstd = nf.rsqrt %sum : !channel
  %y = nf.mul %x, %rstd : !x, !channel
  return %y : !x
}

// CHECK-LABEL: @for_each_channel
// CHECK: %[[WIDE:.*]] = nf.broadcast {{.*}} -> !nf.tensor<[1, 32, 10], f32>
// CHECK: nf.hoist %[[WIDE]]
func.func @for_each_channel(%x: !x) -> !x {
  %sums = nf.reduce sum %x over [0] as down : !x
  %sum = nf.reduce sum %sums over [2] as row : !channel
  %y = nf.mul %x, %sum : !x, !group
  return %y : !x
}

// CHECK-LABEL: @within_a_row
// CHECK-NOT: nf.hoist
func.func @within_a_row(%x: !x) -> !x {
  %sum = nf.reduce sum %x over [0, 2] as row : !x
  %y = nf.mul %x, %sum : !x, !group
  return %y : !x
}
