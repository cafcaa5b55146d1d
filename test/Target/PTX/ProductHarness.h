// Writes a product in the kernel dialect, runs it on a simulated card, and holds it to plain loops.
#pragma once

#include "normfuse/Simulator/Simulator.h"
#include "normfuse/Support/Status.h"
#include "normfuse/Target/Common/TargetOptions.h"

#include <gmock/gmock.h>

namespace nf::test {

enum class Prologue : uint8_t {
  None,
  /// Read as f32, and rounded.
  Cast,
  /// Zero where a mask of bits says so. The sum of each row is added to a buffer.
  Masked,
  /// Less the row's maximum, times a weight along the depth. The maximum is stored.
  Centred,
  /// As it is. The sum of each row is added to a buffer.
  Summed,
};

struct ProductOperand {
  /// Whether neighbours in memory are in different rows.
  bool isTransposed = false;
  Prologue prologue = Prologue::None;
  /// The elements before the first, and between lines; lines overlap if those are negative.
  int64_t offset = 0, padding = 0;
  /// Whether the lines have a negative stride.
  bool isReversed = false;
  /// Whether all batches have the same elements.
  bool isShared = false;
};

/// The epilogue adds the product and a bias to what its output holds, and stores a mask of signs.
/// With two right feeds, the product is the first sum less twice the second.
struct ProductCase {
  int64_t m = 1, n = 1, k = 1;
  DType dtype = DType::BF16;
  Target target = Target::SM90A;
  ProductOperand left, right;
  SymbolValues schedule;
  Precision precision = Precision::F32;
  bool isGated = false;
  int64_t batches = 1, outerDepth = 1;
  /// Whether N and K are left to run time, as M always is.
  bool areSizesOpen = false;

  std::string str() const;
};

Result<Program> compileProduct(const ProductCase &product);

/// Fails the test unless every stored bit is right; the inputs are small whole numbers, whose sums
/// are exact in any order. With `fallsBack`, a launch's fallback runs in its place.
std::vector<sim::LaunchCounts> expectRight(const ProductCase &product, const Program &program,
                                           bool fallsBack = false);

} // namespace nf::test
