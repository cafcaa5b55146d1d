// RUN: normfuse-opt %s --split-input-file --verify-diagnostics

func.func @strides(%x: !kernel.buffer<f32>) {
  kernel.launch "k" {
    kernel.nest rows [N] columns [D] {
      // expected-error @below {{needs a stride for each of the nest's 2 axes}}
      %0 = kernel.load %x at 0 by [1] : !kernel.buffer<f32>
    }
  }
  return
}

// -----

func.func @racing_store(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>) {
  kernel.launch "k" {
    kernel.nest rows [N] columns [D] {
      %0 = kernel.load %x at 0 by [D, 1] : !kernel.buffer<f32>
      // expected-error @below {{runs once for each row, but its value varies along the row}}
      kernel.store %0, %y at 0 by [1, 0] : !kernel.buffer<f32>
    }
  }
  return
}

// -----

func.func @racing_segment(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>) {
  kernel.launch "k" {
    kernel.nest rows [] columns [4, 8] segment_axes 1 {
      %0 = kernel.load %x at 0 by [8, 1] : !kernel.buffer<f32>
      // expected-error @below {{runs once for each segment, but its value varies along it}}
      kernel.store %0, %y at 0 by [1, 0] : !kernel.buffer<f32>
    }
  }
  return
}

// -----

func.func @no_workers(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>) {
  kernel.launch "k" {
    // expected-error @below {{must name its workers}}
    kernel.nest rows [N] columns [D] {
      %0 = kernel.load %x at 0 by [D, 1] : !kernel.buffer<f32>
      kernel.accumulate sum %0, %y : !kernel.buffer<f32>
    }
  }
  return
}

// -----

func.func @split_and_whole(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>) {
  kernel.launch "k" {
    // expected-error @below {{cannot split its rows and also reduce}}
    kernel.nest rows [N] columns [D] workers "w" {
      %0 = kernel.load %x at 0 by [D, 1] : !kernel.buffer<f32>
      %1 = kernel.reduce sum %0 : f32
      kernel.partial sum %1, %y : !kernel.buffer<f32>
    }
  }
  return
}

// -----

func.func @spread_in_a_row(%x: !kernel.buffer<f32>) {
  kernel.launch "k" {
    kernel.nest rows [N] columns [D] {
      %0 = kernel.load %x at 0 by [D, 1] : !kernel.buffer<f32>
      // expected-error @below {{cannot be a spread}}
      %1 = kernel.reduce spread %0 : f32
    }
  }
  return
}

// -----

func.func @shared_launch(%x: !kernel.buffer<f32>) {
  // expected-error @below {{can hold several nests only if none reduces}}
  kernel.launch "k" {
    kernel.nest rows [] columns [D] {
      %0 = kernel.load %x at 0 by [1] : !kernel.buffer<f32>
    }
    kernel.nest rows [] columns [D] {
      %0 = kernel.load %x at 0 by [1] : !kernel.buffer<f32>
      %1 = kernel.reduce sum %0 : f32
    }
  }
  return
}

// -----

func.func @product(%a: f32) {
  kernel.launch "k" {
    // expected-error @below {{has nests whose sizes disagree}}
    kernel.product {
      kernel.nest rows [M] columns [K] { kernel.feed %a : f32 }
      kernel.nest rows [N] columns [L] { kernel.feed %a : f32 }
      kernel.nest rows [M] columns [N] { %s = kernel.sum 0 : f32 }
    }
  }
  return
}

// -----

func.func @feed(%a: f32) {
  kernel.launch "k" {
    // expected-error @below {{has a feed or a sum outside a product}}
    kernel.nest rows [M] columns [K] { kernel.feed %a : f32 }
  }
  return
}

// -----

func.func @chain_widths(%x: !kernel.buffer<f32>) {
  kernel.launch "chain" {
    // expected-error @+1 {{then one as wide along the columns}}
    kernel.chain {
      kernel.matrix %x at 0 by [8, 0] width 8 step 1 : !kernel.buffer<f32>
      kernel.matrix %x at 0 by [0, 8] width 4 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [M] columns [N] {
        %s = kernel.sum 0 : f32
        kernel.feed %s : f32
      }
      kernel.matrix %x at 0 by [0, 8] width 8 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [M] columns [8] {
        %m = kernel.statistic max : f32
      }
    }
  }
  return
}

// -----

func.func @chain_strides(%x: !kernel.buffer<f32>) {
  kernel.launch "chain" {
    kernel.chain {
      kernel.matrix %x at 0 by [8, 0] width 8 step 1 : !kernel.buffer<f32>
      // expected-error @+1 {{moves along both the rows and the columns}}
      kernel.matrix %x at 0 by [1, 8] width 8 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [M] columns [N] {
        %s = kernel.sum 0 : f32
        kernel.feed %s : f32
      }
      kernel.matrix %x at 0 by [0, 8] width 8 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [M] columns [8] {
        %m = kernel.statistic max : f32
      }
    }
  }
  return
}

// -----

func.func @chain_statistic(%x: !kernel.buffer<f32>) {
  kernel.launch "chain" {
    // expected-error @+1 {{has statistics only with a weight}}
    kernel.chain {
      kernel.matrix %x at 0 by [8, 0] width 8 step 1 : !kernel.buffer<f32>
      kernel.matrix %x at 0 by [0, 8] width 8 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [M] columns [N] {
        %s = kernel.sum 0 : f32
        kernel.feed %s : f32
      }
      kernel.matrix %x at 0 by [0, 8] width 8 step 1 along_columns : !kernel.buffer<f32>
      kernel.nest rows [M] columns [8] {
        %m = kernel.statistic max : f32
      }
    }
  }
  return
}

// -----

func.func @carry_never_passed(%x: !kernel.buffer<f32>) {
  kernel.launch "k" {
    kernel.nest rows [N] columns [D] in_order {
      %0 = kernel.load %x at 0 by [0, 1] : !kernel.buffer<f32>
      // expected-error @below {{needs exactly one kernel.pass}}
      %1 = kernel.carry %0 : f32
    }
  }
  return
}

// -----

func.func @last_in_each_row(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>) {
  kernel.launch "k" {
    kernel.nest rows [N] columns [D] in_order {
      %0 = kernel.load %x at 0 by [0, 1] : !kernel.buffer<f32>
      %1 = kernel.carry %0 : f32
      kernel.pass %1 to %1 : f32
      %2 = kernel.last %1 : f32
      // expected-error @below {{its value is known only after the last}}
      kernel.store %2, %y at 0 by [D, 1] : !kernel.buffer<f32>
    }
  }
  return
}
