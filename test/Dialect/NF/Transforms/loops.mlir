// RUN: normfuse-opt %s --nf-decompose | FileCheck %s
// RUN: normfuse-opt %s --nf-decompose --nf-fuse | FileCheck %s --check-prefix=FUSED
// RUN: normfuse-opt %s --nf-decompose --nf-specialize-sizes=sizes=T=1 \
// RUN:   | FileCheck %s --check-prefix=ONCE --implicit-check-not=nf.scan

!all = !nf.tensor<[T, D], f32>
!one = !nf.tensor<[D], f32>

// Only the sum waits for the step before.
// CHECK-LABEL: @work_off_the_cycle_takes_all_steps
// CHECK: %[[EXP:.*]] = nf.exp %arg0 : !nf.tensor<[T, D], f32>
// CHECK: %[[AFTER:.*]] = nf.scan after 0 from(%[[START:.*]]) with(%[[EXP]]) axis 0 length T
// CHECK-NEXT: ^bb0
// CHECK-NEXT: nf.add
// CHECK-NEXT: nf.yield
// CHECK: nf.scan last 0 from(%[[START]]) with(%[[EXP]])
// CHECK: nf.tanh %[[AFTER]]
// FUSED-LABEL: @work_off_the_cycle_takes_all_steps
// FUSED: nf.fused launch 0 over [T, D] columns [1] steps 0
// FUSED-NOT: nf.fused
// FUSED: return
// ONCE-LABEL: @work_off_the_cycle_takes_all_steps
// ONCE: nf.add {{.*}} !nf.tensor<[1, D], f32>
func.func @work_off_the_cycle_takes_all_steps(%x: !all, %h: !one) -> (!one, !all) {
  %last, %y = nf.loop T carry(%h) along(%x) : (!one, !all) -> (!one, !all) {
  ^bb0(%old: !one, %row: !one):
    %term = nf.exp %row : !one
    %new = nf.add %old, %term : !one, !one
    %out = nf.tanh %new : !one
    nf.yield %new, %out : !one, !one
  }
  return %last, %y : !one, !all
}

// CHECK-LABEL: @states_that_feed_each_other_are_one_scan
// CHECK: nf.scan last 1 from(%{{.*}}, %{{.*}}) with(%arg0)
func.func @states_that_feed_each_other_are_one_scan(%x: !all, %a: !one, %b: !one) -> !one {
  %first, %second = nf.loop T carry(%a, %b) along(%x) : (!one, !one, !all) -> (!one, !one) {
  ^bb0(%p: !one, %q: !one, %row: !one):
    %sum = nf.add %q, %row : !one, !one
    nf.yield %sum, %p : !one, !one
  }
  return %second : !one
}
