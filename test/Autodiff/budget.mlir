// RUN: normfuse-opt %s --nf-differentiate --nf-plan-tape | FileCheck %s --check-prefixes=CHECK,BOTH
// RUN: normfuse-opt %s --nf-differentiate --nf-plan-tape=budget=1024 | FileCheck %s
// RUN: normfuse-opt %s --nf-mark-wishes=recompute=a --nf-differentiate --nf-plan-tape | FileCheck %s
// RUN: not normfuse-opt %s --nf-mark-wishes=pin=a --nf-differentiate --nf-plan-tape=budget=512 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OVER

// The product that sums fewer terms is the first to be redone.
// BOTH: nf.tape.save {{.*}} : !nf.tensor<[8, 32], f32>
// CHECK-NOT: nf.tape.save
// CHECK: nf.tape.save {{.*}} : !nf.tensor<[8, 16], f32>
// CHECK-NOT: nf.tape.save

// OVER: error: the tape cannot meet its budget of 512 bytes: its statistics and pinned values alone take 1024
func.func @two_layers(%x: !nf.tensor<[8, 4, 1], f32>, %w: !nf.tensor<[1, 4, 32], f32>,
                      %v: !nf.tensor<[1, 32, 16], f32>) -> !nf.tensor<[8, 1, 16], f32> {
  %a = nf.dot %x, %w over [1]
      : (!nf.tensor<[8, 4, 1], f32>, !nf.tensor<[1, 4, 32], f32>) -> !nf.tensor<[8, 1, 32], f32> loc("a")
  %s = nf.sin %a : !nf.tensor<[8, 1, 32], f32>
  %h = nf.reshape %s : !nf.tensor<[8, 1, 32], f32> -> !nf.tensor<[8, 32, 1], f32>
  %b = nf.dot %h, %v over [1]
      : (!nf.tensor<[8, 32, 1], f32>, !nf.tensor<[1, 32, 16], f32>) -> !nf.tensor<[8, 1, 16], f32>
  %y = nf.sin %b : !nf.tensor<[8, 1, 16], f32>
  return %y : !nf.tensor<[8, 1, 16], f32>
}
