// RUN: normfuse-opt %s --nf-decompose --nf-differentiate --nf-plan-tape --nf-split | FileCheck %s

!x = !nf.tensor<[M, K, 1], f32>
!w = !nf.tensor<[1, K, N], f32>
!y = !nf.tensor<[M, 1, N], f32>

// CHECK-LABEL: @forward
// CHECK-SAME: !nf.tensor<[M, N], i1> {nf.bits = #nf.sizes<[M, N]>
// CHECK-LABEL: @backward
// CHECK: %[[MASKED:.*]] = nf.select
// CHECK-NEXT: nf.dot %[[MASKED]], %arg1 over [2]
// CHECK-NEXT: nf.dot %arg0, %[[MASKED]] over [0]
// CHECK-NEXT: return
func.func @forward(%x: !x, %w: !w) -> !y {
  %h = nf.dot %x, %w over [1] : (!x, !w) -> !y
  %y = nf.relu %h : !y
  return %y : !y
}
