// DEFINE: %{options} =
// DEFINE: %{schedule} = normfuse-opt %s --nf-schedule-cpu="%{options}"
// DEFINE: %{assemble} = %{schedule} --nf-lower-cpu | mlir-translate --mlir-to-llvmir | llc

// REDEFINE: %{options} = cpu=x86-64-v3
// RUN: %{assemble} -mcpu=x86-64-v3 | FileCheck %s --check-prefix=FMA --implicit-check-not=call
// REDEFINE: %{options} = cpu=znver4
// RUN: %{assemble} -mcpu=znver4 | FileCheck %s --check-prefix=PAIRS --implicit-check-not=softmax_finish
// REDEFINE: %{options} = cpu=znver4 example=M=1
// RUN: %{schedule} | FileCheck %s --check-prefix=FEW --implicit-check-not=dpbf16ps

// FMA-COUNT-48: vfmadd231ps {{.*}}%ymm

// The scores, the weights, and their product with the values.
// PAIRS-COUNT-64: vdpbf16ps {{.*}}%zmm
// PAIRS: vscalefps
// PAIRS: vcvtne2ps2bf16
// PAIRS-COUNT-64: vdpbf16ps {{.*}}%zmm

// With few rows, threads may share the columns, and a second kernel joins their sums.
// FEW: llvm.func @softmax(
// FEW: llvm.func @softmax_finish(
func.func @f(%q: !kernel.buffer<bf16>, %k: !kernel.buffer<bf16>, %y: !kernel.buffer<f32>) {
  kernel.launch "softmax" {
    kernel.chain diagonal "N - M" {
      kernel.matrix %q at 0 by [64, 0] width 64 step 1 : !kernel.buffer<bf16>
      kernel.matrix %k at 0 by [0, 64] width 64 step 1 along_columns : !kernel.buffer<bf16>
      kernel.nest rows [M] columns [N] {
        %score = kernel.sum 0 : f32
        %weight = kernel.weight %score : f32
        %feed = arith.truncf %weight : f32 to bf16
        kernel.feed %feed : bf16
      }
      kernel.matrix %k at 0 by [0, 64] width 64 step 1 along_columns : !kernel.buffer<bf16>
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
