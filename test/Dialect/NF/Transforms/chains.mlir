// RUN: normfuse-opt %s --nf-decompose --nf-chain-products | FileCheck %s --check-prefix=MARK
// RUN: normfuse-opt %s --nf-decompose --nf-chain-products --nf-differentiate --nf-plan-tape \
// RUN:   | FileCheck %s --check-prefix=TAPE
// RUN: normfuse-opt %s --nf-decompose --nf-chain-products --nf-differentiate=parameters=9 \
// RUN:   --nf-form-chains | FileCheck %s --check-prefix=FORM
// RUN: normfuse-opt %s --nf-decompose --nf-chain-products --nf-differentiate=parameters=9 \
// RUN:   --nf-form-chains --nf-fuse --nf-form-kernels | FileCheck %s --check-prefix=KERNEL

!q = !nf.tensor<[B, 2, T, 8], f32>
!k = !nf.tensor<[B, 2, S, 8], f32>
!s = !nf.tensor<[], f32>

// MARK-LABEL: @causal
// MARK: nf.dot {{.*}} tile result
// MARK: nf.weight
// MARK-COUNT-2: nf.dot {{.*}} tile lhs
// MARK: nf.custom_gradient

// TAPE-LABEL: @causal
// TAPE-COUNT-2: nf.tape.save {{.*}} : !nf.tensor<[B, 2, T], f32>
// TAPE: nf.tape.save {{.*}} : !nf.tensor<[B, 2, T, 8], f32>
// TAPE-NOT: nf.tape.save
// TAPE: return

// FORM-LABEL: @causal
// FORM-NOT: nf.dot
// FORM: nf.fused_chain diagonal "S - T"(%arg0, %arg1, %arg2)

// KERNEL-LABEL: @causal
// KERNEL: kernel.chain diagonal "S - T"
// KERNEL: kernel.nest rows [B, 2, T] columns [S] batch_axes 2
// KERNEL-NOT: arith.select
// KERNEL: kernel.weight
// KERNEL: kernel.matrix %arg2 {{.*}} width 8 step 1 along_columns
// KERNEL: kernel.statistic sum
// KERNEL-NOT: kernel.launch
// KERNEL: return
func.func @causal(%q: !q, %k: !k, %v: !k) -> !q {
  %scale = nf.constant 0.5 : !s
  %y = nf.attention %q, %k, %v scale %scale causal : (!q, !k, !k, !s) -> !q
  return %y : !q
}

!one = !nf.tensor<[B, 4, 1, 8], f32>

// KERNEL-LABEL: @one_query_sees_all_and_its_heads_are_the_rows
// KERNEL: kernel.chain {
// KERNEL: kernel.nest rows [B, 2, 2] columns [S] batch_axes 2
func.func @one_query_sees_all_and_its_heads_are_the_rows(%q: !one, %k: !k, %v: !k) -> !one {
  %scale = nf.constant 0.5 : !s
  %y = nf.attention %q, %k, %v scale %scale causal : (!one, !k, !k, !s) -> !one
  return %y : !one
}
