// The online softmax: weights relative to the largest value so far.
#pragma once

#include "Cores.h"

namespace nf::ptx {

/// `exp(x * scale)`. In f32 it is two instructions, and a subnormal result is zero.
mlir::Value quickExp(KernelBuilder &b, mlir::Value x, double scale = 1);

/// What a part of the columns gives for one row. Without a weight there are only `sums`.
struct PartialRow {
  mlir::Value sums, largest, total;

  static PartialRow empty(KernelBuilder &b, mlir::Type sums, bool hasWeight);
  static PartialRow of(llvm::ArrayRef<mlir::Value> values);
  Values values() const { return largest ? Values{sums, largest, total} : Values{sums}; }
  /// Adds them in order, once all are relative to the largest value of any.
  static PartialRow combine(KernelBuilder &b, llvm::ArrayRef<PartialRow> parts);
};

/// The state of a thread is a Grid with two numbers for each line: the largest value so far, and
/// the sum of this thread's weights.
class Softmax {
public:
  /// The values will come without their positive factor `scale`.
  Softmax(KernelBuilder &b, const Cores &cores, double scale)
      : b_(b), cores_(cores), scale_(scale) {}

  Grid start(mlir::Type type) const;
  /// Turns a step's values into weights, and rescales the state and the `sums` of earlier steps.
  void weigh(Grid &values, Grid &state, Grid &sums) const;
  /// The statistics of each line over the warp's columns.
  Grid finish(Grid state) const;

private:
  KernelBuilder &b_;
  const Cores &cores_;
  double scale_;
};

} // namespace nf::ptx
