// RUN: normfuse-opt %s --split-input-file --verify-diagnostics

func.func @names_never_match(%a: !nf.tensor<[N], f32>, %b: !nf.tensor<[D], f32>) {
  // expected-error @below {{cannot broadcast [D] against [N]}}
  %0 = nf.add %a, %b : !nf.tensor<[N], f32>, !nf.tensor<[D], f32>
  return
}

// -----

func.func @mixed_elements(%a: !nf.tensor<[N], f32>, %b: !nf.tensor<[N], f64>) {
  // expected-error @below {{operands have different element types}}
  %0 = nf.mul %a, %b : !nf.tensor<[N], f32>, !nf.tensor<[N], f64>
  return
}

// -----

// expected-error @below {{expected elements of}}
func.func private @elements(!nf.tensor<[N], i16>)

// -----

func.func @unsorted_axes(%x: !nf.tensor<[N, D], f32>) {
  // expected-error @below {{axes must be sorted, distinct and below the rank}}
  %0 = nf.reduce sum %x over [1, 0] : !nf.tensor<[N, D], f32>
  return
}

// -----

func.func @constant_with_axes() {
  // expected-error @below {{must have rank 0}}
  %0 = nf.constant 1.0 : !nf.tensor<[2], f32>
  return
}

// -----

func.func @round_up(%x: !nf.tensor<[N], f32>) {
  // expected-error @below {{must round to f32 or a narrower type}}
  %0 = nf.round %x to f64 : !nf.tensor<[N], f32>
  return
}

// -----

func.func @convert_to_mask(%x: !nf.tensor<[N], f32>) {
  // expected-error @below {{cannot make a mask}}
  %0 = nf.convert %x : !nf.tensor<[N], f32> -> !nf.tensor<[N], i1>
  return
}

// -----

func.func @broadcast(%x: !nf.tensor<[2], f32>) {
  // expected-error @below {{can only repeat a scalar or axes of size 1}}
  %0 = nf.broadcast %x : !nf.tensor<[2], f32> -> !nf.tensor<[4], f32>
  return
}

// -----

func.func @reshape(%x: !nf.tensor<[6], f32>) {
  // expected-error @below {{must keep the number of elements}}
  %0 = nf.reshape %x : !nf.tensor<[6], f32> -> !nf.tensor<[2, 4], f32>
  return
}

// -----

func.func @transpose(%x: !nf.tensor<[N, D], f32>) {
  // expected-error @below {{must have the shape [D, N]}}
  %0 = nf.transpose %x [1, 0] : !nf.tensor<[N, D], f32> -> !nf.tensor<[N, D], f32>
  return
}

// -----

func.func @slice(%x: !nf.tensor<[N], f32>) {
  // expected-error @below {{has a step of 0}}
  %0 = nf.slice %x from [0] by [0] : !nf.tensor<[N], f32> -> !nf.tensor<[N], f32>
  return
}

// -----

func.func @insert(%x: !nf.tensor<[2], f32>, %base: !nf.tensor<[N, 2], f32>) {
  // expected-error @below {{needs a start and a size for each axis}}
  %0 = nf.insert %x into %base at [0, 0] : !nf.tensor<[2], f32>, !nf.tensor<[N, 2], f32>
  return
}

// -----

func.func @concat(%a: !nf.tensor<[N, 2], f32>, %b: !nf.tensor<[M, 2], f32>) {
  // expected-error @below {{inputs must agree on all other axes}}
  %0 = nf.concat %a, %b axis 1 : (!nf.tensor<[N, 2], f32>, !nf.tensor<[M, 2], f32>) -> !nf.tensor<[N, 4], f32>
  return
}

// -----

!x = !nf.tensor<[N, D], f32>
!s = !nf.tensor<[], f32>
func.func @weight(%x: !x, %eps: !s, %w: !nf.tensor<[1, N], f32>) {
  // expected-error @below {{cannot broadcast [1, N] to [N, D]}}
  %0 = nf.rms_norm %x eps %eps weight %w axis 1 : (!x, !s, !nf.tensor<[1, N], f32>) -> !x
  return
}

// -----

!x = !nf.tensor<[N, 30], f32>
!s = !nf.tensor<[], f32>
!g = !nf.tensor<[N, 7], f32>
func.func @groups(%x: !x, %eps: !s) {
  // expected-error @below {{groups must divide the channels}}
  %0:3 = nf.group_norm %x eps %eps groups 7 : (!x, !s) -> (!x, !g, !g)
  return
}

// -----

!x = !nf.tensor<[N, C], f32>
!s = !nf.tensor<[], f32>
func.func @running(%x: !x, %s: !s) {
  // expected-error @below {{running statistics must be [1, C, 1, ...]}}
  %0:3 = nf.batch_norm %x running %x, %x momentum %s eps %s : (!x, !x, !x, !s, !s) -> (!x, !x, !x)
  return
}

// -----

!x = !nf.tensor<[N], f32>
func.func @written_gradient(%x: !x, %w: !nf.tensor<[], f32>) {
  // expected-error @below {{must yield a gradient of each input's type}}
  %0 = nf.custom_gradient (%x) of (%w) : (!x, !nf.tensor<[], f32>) -> !x {
  ^bb0(%g: !x):
    nf.yield %g : !x
  }
  return
}

// -----

!x = !nf.tensor<[N], f32>
func.func @columns(%x: !x) {
  // expected-error @below {{columns and batch must index the space}}
  %0 = nf.fused launch 0 over [N] columns [1] (%x) : (!x) -> !x {
  ^bb0(%a: !x):
    nf.yield %a : !x
  }
  return
}

// -----

!x = !nf.tensor<[M, K, 1], f32>
!w = !nf.tensor<[1, 1, N], f32>
func.func @dot(%x: !x, %w: !w) {
  // expected-error @below {{cannot broadcast along an axis that it sums}}
  %y = nf.dot %x, %w over [1] : (!x, !w) -> !nf.tensor<[M, 1, N], f32>
  return
}

// -----

!x = !nf.tensor<[K], f32>
func.func @fused_matmul(%x: !x) {
  // expected-error @below {{a right operand for each sum}}
  nf.fused_matmul launch 0 over [K] rows [] columns [] depth [0] sums 2 (%x) (%x) () : (!x, !x) -> ()
      lhs { ^bb0(%a: !x): nf.yield %a : !x }
      rhs { ^bb0(%b: !x): nf.yield %b : !x }
      epilogue { ^bb0(%s: !x): nf.yield %s : !x }
  return
}

// -----

func.func @too_few_factors(%seed: !nf.tensor<[], i64>) {
  // expected-error @below {{needs a factor for each input and each size}}
  %0 = nf.integer(%seed) [1] times [1]
  return
}

// -----

func.func @many_probabilities(%x: !nf.tensor<[N], f32>, %seed: !nf.tensor<[], i64>) {
  // expected-error @below {{needs a probability of rank 0}}
  %0 = nf.dropout %x, %x seed %seed : !nf.tensor<[N], f32>, !nf.tensor<[N], f32>
  return
}

// -----

func.func @triangle() {
  // expected-error @+1 {{must have rank 2}}
  %t = nf.triangle 0 : !nf.tensor<[T], i1>
  return
}

// -----

func.func @attention(%q: !nf.tensor<[B, H, T, E], f32>, %k: !nf.tensor<[B, H, S, W], f32>,
                     %scale: !nf.tensor<[], f32>) {
  // expected-error @+1 {{has q, k and v whose sizes disagree}}
  %y = nf.attention %q, %k, %k scale %scale
      : (!nf.tensor<[B, H, T, E], f32>, !nf.tensor<[B, H, S, W], f32>, !nf.tensor<[B, H, S, W], f32>,
         !nf.tensor<[], f32>) -> !nf.tensor<[B, H, T, W], f32>
  return
}

// -----

func.func @chain(%x: !nf.tensor<[N], f32>) {
  // expected-error @+1 {{needs products, each with a tile}}
  %y = nf.fused_chain(%x) : (!nf.tensor<[N], f32>) -> !nf.tensor<[N], f32> {
  ^bb0(%a: !nf.tensor<[N], f32>):
    nf.yield %a : !nf.tensor<[N], f32>
  }
  return
}

// -----

func.func @gather(%table: !nf.tensor<[V, N], f32>, %at: !nf.tensor<[1, N], i64>) {
  // expected-error @below {{needs indices with axes of their own}}
  %0 = nf.gather %table at %at axis 0 : (!nf.tensor<[V, N], f32>, !nf.tensor<[1, N], i64>) -> !nf.tensor<[1, N], f32>
  return
}

// -----

func.func @scatter(%values: !nf.tensor<[N], f32>, %at: !nf.tensor<[M], i64>) {
  // expected-error @below {{needs one index for each place along the axis}}
  %0 = nf.scatter %values at %at axis 0 : (!nf.tensor<[N], f32>, !nf.tensor<[M], i64>) -> !nf.tensor<[V], f32>
  return
}
