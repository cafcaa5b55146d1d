// RUN: normfuse-opt %s --nf-decompose --nf-refine-axes --nf-separate-parts --nf-narrow-masks \
// RUN:   | FileCheck %s

!p = !nf.tensor<[], f32>
!seed = !nf.tensor<[], i64>
!x = !nf.tensor<[4, 64], f32>
!half = !nf.tensor<[4, 32], f32>

// CHECK-LABEL: @parts_are_slices_of_one_mask
// CHECK: %[[MASK:.*]] = nf.random_mask %arg1 seed %arg2 narrow : {{.*}} -> !nf.tensor<[4, 64], i1>
// CHECK-NEXT: nf.slice %[[MASK]] from [0, 32]
func.func @parts_are_slices_of_one_mask(%x: !x, %p: !p, %seed: !seed) -> !half {
  %y = nf.dropout %x, %p seed %seed : !x, !p
  %second = nf.slice %y from [0, 32] by [1, 1] : !x -> !half
  return %second : !half
}

// CHECK-LABEL: @of_any_size
// CHECK: %[[NEXT:.*]] = nf.integer(%arg2) [1] times [3, 1]
// CHECK: nf.random_mask %arg1 seed %[[NEXT]] :
func.func @of_any_size(%x: !nf.tensor<[N], f32>, %p: !p, %seed: !seed) -> !nf.tensor<[N], f32> {
  %next = nf.integer(%seed) [1] times [3, 1]
  %y = nf.dropout %x, %p seed %next : !nf.tensor<[N], f32>, !p
  return %y : !nf.tensor<[N], f32>
}

// CHECK-LABEL: @none_dropped
// CHECK-NEXT: return %arg0
func.func @none_dropped(%x: !x, %seed: !seed) -> !x {
  %p = nf.constant 0.0 : !p
  %y = nf.dropout %x, %p seed %seed : !x, !p
  return %y : !x
}
