// RUN: normfuse-opt %s --nf-fuse --verify-diagnostics | FileCheck %s

!x = !nf.tensor<[N, D], f32>
!r = !nf.tensor<[N, 1], f32>
!w = !nf.tensor<[1, D], f32>
!s = !nf.tensor<[], f32>

// CHECK-LABEL: @a_row_and_its_statistic
// CHECK-NEXT: %[[BOTH:.*]]:2 = nf.fused launch 0 over [N, D] columns [1]
// CHECK-NOT: nf.fused
// CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @a_row_and_its_statistic(%x: !x) -> (!x, !r) {
  %sum = nf.reduce sum %x over [1] : !x
  %y = nf.mul %x, %sum : !x, !r
  return %y, %sum : !x, !r
}

// CHECK-LABEL: @along_and_across
// CHECK: nf.fused launch 0 over [N, D] columns [1]
// CHECK: nf.reduce sum {{.*}} over [0]
// CHECK: nf.reduce sum {{.*}} over [1]
// CHECK: nf.fused launch 1 over [D] columns []
func.func @along_and_across(%g: !x) -> (!x, !w) {
  // expected-remark @below {{not fused with its use, because workers share this reduction}}
  %dw = nf.reduce sum %g over [0] : !x
  %sum = nf.reduce sum %g over [1] : !x
  %dx = nf.sub %g, %sum : !x, !r
  return %dx, %dw : !x, !w
}

// CHECK-LABEL: @another_rows_statistic
// CHECK: nf.fused launch 0
// CHECK: nf.fused launch 1
func.func @another_rows_statistic(%x: !x) -> !x {
  // expected-remark @below {{one needs the other's value at other positions}}
  %sum = nf.reduce sum %x over [1] : !x
  %flipped = nf.slice %sum from ["N - 1", 0] by [-1, 1] : !r -> !r
  %y = nf.mul %x, %flipped : !x, !r
  return %y : !x
}

// CHECK-LABEL: @by_sample
// CHECK: nf.fused launch 0 over [B, T, D] columns [2] batch [0]
!t = !nf.tensor<[B, T, D], f32>
func.func @by_sample(%g: !t) -> (!t, !nf.tensor<[B, 1, D], f32>) {
  %sum = nf.reduce sum %g over [2] : !t
  %dx = nf.sub %g, %sum : !t, !nf.tensor<[B, T, 1], f32>
  // expected-remark @below {{workers share}}
  %dscale = nf.reduce sum %g over [1] : !t
  return %dx, %dscale : !t, !nf.tensor<[B, 1, D], f32>
}

// CHECK-LABEL: @by_block
// CHECK: nf.fused launch 0 over [N, 8, 128] columns [1, 2] segments [1]
// CHECK-NOT: nf.fused
!blocks = !nf.tensor<[N, 8, 128], f32>
func.func @by_block(%x: !blocks) -> !blocks {
  %sum = nf.reduce sum %x over [1, 2] : !blocks
  %y = nf.mul %x, %sum : !blocks, !nf.tensor<[N, 1, 1], f32>
  %peak = nf.reduce max %y over [2] : !blocks
  %q = nf.div %y, %peak : !blocks, !nf.tensor<[N, 8, 1], f32>
  return %q : !blocks
}

// CHECK-LABEL: @independent_maps
// CHECK-COUNT-2: nf.fused launch 0
func.func @independent_maps(%x: !x, %w: !w) -> (!x, !w) {
  %a = nf.exp %x : !x
  %b = nf.exp %w : !w
  return %a, %b : !x, !w
}

// CHECK-LABEL: @a_state_that_serves_only_itself
// CHECK: nf.fused launch 0
// CHECK-NOT: nf.fused
func.func @a_state_that_serves_only_itself(%s: !w {nf.state}, %d: !w) -> (!w {nf.role = "update", nf.into = 0}) {
  %new = nf.add %s, %d : !w, !w
  return %new : !w
}

// The map that overwrites the state keeps a copy for its other reader.
// CHECK-LABEL: @a_state_that_others_read
// CHECK: %[[OLD:.*]]:2 = nf.fused launch 0 over [D] columns []{{ *}}(%arg0, %arg1)
// CHECK: nf.fused launch 1 over [N, D] {{.*}}%[[OLD]]#0
// expected-remark @below {{they loop over different sizes}}
func.func @a_state_that_others_read(%s: !w {nf.state}, %d: !w, %x: !x) -> (!x, !w {nf.role = "update", nf.into = 0}) {
  %y = nf.mul %x, %s : !x, !w
  return %y, %d : !x, !w
}
