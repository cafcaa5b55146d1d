// RUN: normfuse-opt %s --nf-write-in-place | FileCheck %s

!state = !nf.tensor<[L, 8], f32>
!row = !nf.tensor<[1, 8], f32>

// CHECK-LABEL: @read_afterwards
// CHECK-SAME: nf.offset = #nf.size<"8 * pos">{{.*}}nf.timing = "first"
// CHECK-NOT: nf.insert
// CHECK: %[[READ:.*]] = nf.slice %arg0
// CHECK: return %[[READ]], %arg1
func.func @read_afterwards(%state: !state {nf.state}, %row: !row)
    -> (!row, !state {nf.role = "update", nf.into = 0}) {
  %new = nf.insert %row into %state at [pos, 0] : !row, !state
  %first = nf.slice %new from [0, 0] by [1, 1] : !state -> !row
  return %first, %new : !row, !state
}

// CHECK-LABEL: @read_before
// CHECK-NOT: nf.timing
// CHECK: nf.insert
func.func @read_before(%state: !state {nf.state}, %row: !row)
    -> (!row, !state {nf.role = "update", nf.into = 0}) {
  %first = nf.slice %state from [0, 0] by [1, 1] : !state -> !row
  %new = nf.insert %row into %state at [pos, 0] : !row, !state
  return %first, %new : !row, !state
}
