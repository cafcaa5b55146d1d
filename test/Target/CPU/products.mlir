// DEFINE: %{cpu} =
// DEFINE: %{assemble} = normfuse-opt %s --nf-schedule-cpu=cpu=%{cpu} --nf-lower-cpu \
// DEFINE:   | mlir-translate --mlir-to-llvmir | llc -mcpu=%{cpu}

// REDEFINE: %{cpu} = x86-64-v3
// RUN: %{assemble} | FileCheck %s --check-prefix=FMA
// REDEFINE: %{cpu} = znver4
// RUN: %{assemble} | FileCheck %s --check-prefix=PAIRS
// REDEFINE: %{cpu} = sapphirerapids
// RUN: %{assemble} | FileCheck %s --check-prefix=AMX

// FMA-COUNT-48: vfmadd231ps {{.*}}%ymm
// PAIRS-COUNT-96: vdpbf16ps {{.*}}%zmm

// AMX: ldtilecfg
// AMX-DAG: tdpbf16ps %tmm6, %tmm4, %tmm0
// AMX-DAG: tdpbf16ps %tmm7, %tmm4, %tmm1
// AMX-DAG: tdpbf16ps %tmm6, %tmm5, %tmm2
// AMX-DAG: tdpbf16ps %tmm7, %tmm5, %tmm3
// AMX-DAG: tilestored %tmm3
// AMX-DAG: tilerelease
func.func @f(%x: !kernel.buffer<bf16>, %w: !kernel.buffer<bf16>, %y: !kernel.buffer<f32>) {
  kernel.launch "product" {
    kernel.product {
      kernel.nest rows [M] columns [64] {
        %v = kernel.load %x at 0 by [64, 1] : !kernel.buffer<bf16>
        kernel.feed %v : bf16
      }
      kernel.nest rows [96] columns [64] {
        %v = kernel.load %w at 0 by [1, 96] : !kernel.buffer<bf16>
        kernel.feed %v : bf16
      }
      kernel.nest rows [M] columns [96] {
        %sum = kernel.sum 0 : f32
        kernel.store %sum, %y at 0 by [96, 1] : !kernel.buffer<f32>
      }
    }
  }
  return
}
