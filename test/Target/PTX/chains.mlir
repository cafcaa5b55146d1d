// RUN: normfuse-opt %s --split-input-file --nf-schedule-ptx \
// RUN:   | FileCheck %s --check-prefixes=CHECK,WARP --implicit-check-not=atomic
// RUN: normfuse-opt %s --split-input-file --nf-schedule-ptx=target=sm_90a \
// RUN:   | FileCheck %s --check-prefixes=CHECK,GROUP --implicit-check-not=atomic
// RUN: normfuse-opt %s --split-input-file --nf-schedule-ptx="example=M=1,N=4096" \
// RUN:   | FileCheck %s --check-prefix=FEW

// A step has one barrier. Whole steps take a branch with no masks, in which the weights go from one
// product to the next in registers.
// CHECK-LABEL: gpu.func @softmax(
// WARP-SAME: "mma.sync; 128 rows by steps of 64, 4x1 warps, 3 stages"
// WARP: scf.for
// WARP: nvvm.cp.async.wait.group 1
// WARP-NEXT: gpu.barrier
// WARP: scf.if {{.*}} -> (f32
// WARP-NOT: {{arith.cmpi|llvm.store|gpu.barrier}}
// WARP: mma.m16n8k16
// WARP-NOT: {{arith.cmpi|llvm.store|gpu.barrier}}
// WARP: ex2.approx.ftz
// WARP-NOT: {{arith.cmpi|llvm.store|gpu.barrier}}
// WARP: } else {
// WARP: arith.cmpi slt

// The second `wgmma` takes its left operand from registers.
// GROUP-SAME: "wgmma; 128 rows by steps of 128, 8x1 warps, 4 stages"
// GROUP: cp.async.bulk.tensor.2d
// GROUP: wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16
// GROUP: wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {{[{][^}]*[}], [{]}}
// GROUP: gpu.func @softmax_fallback(

// FEW-LABEL: gpu.func @softmax(
// FEW-SAME: "mma.sync; 16 rows by steps of 64, 1x4 warps, 3 stages, split columns"
// FEW: gpu.func @softmax_shares(
func.func @f(%q: !kernel.buffer<bf16> {kernel.address = #nf.size<0>},
             %k: !kernel.buffer<bf16> {kernel.address = #nf.size<0>},
             %y: !kernel.buffer<f32> {kernel.address = #nf.size<0>}) {
  kernel.launch "softmax" {
    kernel.chain diagonal "N - M" {
      kernel.matrix %q at 0 by [64, 0] width 64 step 1 : !kernel.buffer<bf16>
      kernel.matrix %k at 0 by [0, 128] width 64 step 1 along_columns : !kernel.buffer<bf16>
      kernel.nest rows [M] columns [N] {
        %score = kernel.sum 0 : f32
        %weight = kernel.weight %score : f32
        %feed = arith.truncf %weight : f32 to bf16
        kernel.feed %feed : bf16
      }
      kernel.matrix %k at 64 by [0, 128] width 64 step 1 along_columns : !kernel.buffer<bf16>
      kernel.nest rows [M] columns [64] {
        %sum = kernel.sum 0 : f32
        %total = kernel.statistic sum : f32
        %mean = arith.divf %sum, %total : f32
        kernel.store %mean, %y at 0 by [64, 1] : !kernel.buffer<f32>
      }
    }
  }
  return
}

// -----

// Each direction of summing has its own blocks, which run only what their feed needs.
// CHECK-LABEL: gpu.func @both(
// CHECK-SAME: "fma; 64 columns by steps of 64, 4x1 warps, 3 stages; 64 rows by steps of 64
// CHECK-NOT: math.sqrt
// CHECK: math.tanh
// CHECK-NOT: math.sqrt
// CHECK: llvm.store {{.*}} !llvm.ptr<1>
// CHECK-NOT: math.tanh
// CHECK: math.sqrt
// CHECK-NOT: math.tanh
func.func @f(%q: !kernel.buffer<f32> {kernel.address = #nf.size<0>},
             %k: !kernel.buffer<f32> {kernel.address = #nf.size<0>},
             %dq: !kernel.buffer<f32> {kernel.address = #nf.size<0>},
             %dk: !kernel.buffer<f32> {kernel.address = #nf.size<0>}) {
  kernel.launch "both" {
    kernel.chain {
      kernel.matrix %q at 0 by [32, 0] width 32 step 1 : !kernel.buffer<f32>
      kernel.matrix %k at 0 by [0, 32] width 32 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [M] columns [N] {
        %score = kernel.sum 0 : f32
        %across = math.sqrt %score : f32
        %down = math.tanh %score : f32
        kernel.feed %across : f32
        kernel.feed %down : f32
      }
      kernel.matrix %k at 0 by [0, 32] width 32 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [M] columns [32] {
        %sum = kernel.sum 0 : f32
        kernel.store %sum, %dq at 0 by [32, 1] : !kernel.buffer<f32>
      }
      kernel.matrix %q at 0 by [32, 0] width 32 step 1 : !kernel.buffer<f32>
      kernel.nest rows [N] columns [32] {
        %sum = kernel.sum 0 : f32
        kernel.store %sum, %dk at 0 by [32, 1] : !kernel.buffer<f32>
      }
    }
  }
  return
}
