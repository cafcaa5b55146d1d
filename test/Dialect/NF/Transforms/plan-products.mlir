// RUN: normfuse-opt %s --nf-plan-products --verify-diagnostics | FileCheck %s

!x = !nf.tensor<[4096, 4096, 1], f32>
!w = !nf.tensor<[1, 4096, 4096], f32>
!y = !nf.tensor<[4096, 1, 4096], f32>
!few = !nf.tensor<[4, 4096, 1], f32>

// CHECK-LABEL: @a_cheap_prologue
// CHECK-NOT: nf.hoist
func.func @a_cheap_prologue(%x: !x, %w: !w) -> !y {
  %a = nf.abs %x : !x
  %y = nf.dot %a, %w over [1] : (!x, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: @a_costly_one
// CHECK: %[[STORED:.*]] = nf.hoist
// CHECK: nf.dot %[[STORED]]
func.func @a_costly_one(%x: !x, %w: !w) -> !y {
  %a = nf.exp %x : !x
  // expected-remark @below {{computing it again for each tile would cost more than storing it}}
  %b = nf.tanh %a : !x
  %y = nf.dot %b, %w over [1] : (!x, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: @a_costly_one_on_few_rows
// CHECK-NOT: nf.hoist
func.func @a_costly_one_on_few_rows(%x: !few, %w: !w) -> !nf.tensor<[4, 1, 4096], f32> {
  %a = nf.exp %x : !few
  %b = nf.tanh %a : !few
  %y = nf.dot %b, %w over [1] : (!few, !w) -> !nf.tensor<[4, 1, 4096], f32>
  return %y : !nf.tensor<[4, 1, 4096], f32>
}

// CHECK-LABEL: @statistics_across_the_rows
// CHECK: nf.hoist
func.func @statistics_across_the_rows(%x: !few, %w: !w) -> !nf.tensor<[4, 1, 4096], f32> {
  %sum = nf.reduce sum %x over [0] : !few
  // expected-remark @below {{not taken along the axis that the product sums}}
  %a = nf.sub %x, %sum : !few, !nf.tensor<[1, 4096, 1], f32>
  %y = nf.dot %a, %w over [1] : (!few, !w) -> !nf.tensor<[4, 1, 4096], f32>
  return %y : !nf.tensor<[4, 1, 4096], f32>
}

// CHECK-LABEL: @vectors_need_no_tiles
// CHECK: nf.mul
// CHECK-NEXT: nf.reduce sum
func.func @vectors_need_no_tiles(%x: !x, %z: !x) -> !nf.tensor<[4096, 1, 1], f32> {
  %y = nf.dot %x, %z over [1] : (!x, !x) -> !nf.tensor<[4096, 1, 1], f32>
  return %y : !nf.tensor<[4096, 1, 1], f32>
}
