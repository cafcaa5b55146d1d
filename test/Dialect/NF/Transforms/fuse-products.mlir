// RUN: normfuse-opt %s --nf-fuse --verify-diagnostics | FileCheck %s
// RUN: normfuse-opt %s --nf-fuse --nf-form-kernels --verify-diagnostics \
// RUN:   | FileCheck %s --check-prefix=KERNEL

!x = !nf.tensor<[M, 64, 1], f32>
!w = !nf.tensor<[1, 64, 32], f32>
!y = !nf.tensor<[M, 1, 32], f32>
!r = !nf.tensor<[M, 1, 1], f32>

// CHECK-LABEL: @a_norm_and_a_gate
// CHECK-NEXT: nf.fused_matmul launch 0 over [M, 64, 32] rows [0] columns [2] depth [1] sums 2
// CHECK: nf.reduce sum
// CHECK: } rhs {
// CHECK: } epilogue {
// CHECK: nf.mul
// CHECK-NOT: nf.fused
// KERNEL-LABEL: @a_norm_and_a_gate
// KERNEL: kernel.nest rows [M] columns [64]
// KERNEL: kernel.reduce sum
// KERNEL: kernel.nest rows [32] columns [64]
// KERNEL-COUNT-2: kernel.feed
// KERNEL: kernel.nest rows [M] columns [32]
// KERNEL: kernel.sum 1
func.func @a_norm_and_a_gate(%x: !x, %gate: !w, %up: !w) -> !y {
  %sum = nf.reduce sum %x over [1] : !x
  %h = nf.mul %x, %sum : !x, !r
  %g = nf.dot %h, %gate over [1] : (!x, !w) -> !y
  %u = nf.dot %h, %up over [1] : (!x, !w) -> !y
  %y = nf.mul %g, %u : !y, !y
  return %y : !y
}

// CHECK-LABEL: @a_column_sum_rides
// CHECK-NEXT: nf.fused_matmul
// CHECK: } rhs {
// CHECK: nf.reduce sum {{.*}} over [0]
// CHECK: } epilogue {
// CHECK-NOT: nf.fused
func.func @a_column_sum_rides(%x: !x, %dy: !y) -> (!w, !nf.tensor<[1, 1, 32], f32>) {
  %db = nf.reduce sum %dy over [0] : !y
  %dw = nf.dot %x, %dy over [0] : (!x, !y) -> !w
  return %dw, %db : !w, !nf.tensor<[1, 1, 32], f32>
}

// CHECK-LABEL: @a_row_of_the_result
// CHECK-NEXT: nf.fused_matmul launch 0
// CHECK: nf.fused launch 1
func.func @a_row_of_the_result(%x: !x, %w: !w) -> !r {
  // expected-remark @below {{a product sees one tile at a time}}
  %y = nf.dot %x, %w over [1] : (!x, !w) -> !y
  %sum = nf.reduce sum %y over [2] : !y
  return %sum : !r
}
