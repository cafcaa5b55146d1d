// The rows and columns of a nest that one task covers.
#pragma once

#include "Division.h"
#include "KernelBuilder.h"

namespace nf::cpu {

struct Tile {
  /// Each is counted in row-major order. Either may be empty.
  Range rows, columns;
  /// Whose partial results the task leaves.
  Int batch, worker;
  /// Of the tasks that share rows, one does what is done once for each row or segment.
  mlir::Value ownsRows;
};

/// Part `index` of `parts` nearly equal ones of `count` things, cut at multiples of `unit`.
Range shareOf(KernelBuilder &b, const Size &count, const Size &unit, Int index, Int parts);

Tile tileOf(KernelBuilder &b, const Nest &nest, const Schedule &schedule, const Division &division);

} // namespace nf::cpu
