// Runs a chain's middle where a panel meets a block: from scores to feeds, with an online softmax.
#pragma once

#include "../Memory.h"
#include "Scratch.h"

namespace nf::cpu {

/// Where a panel meets a block.
struct Meeting {
  Place first; ///< In the middle.
  Int row;     ///< The same, within the region.
  Int rows, columns;
};

/// Leaves zeros for the elements that do not exist, up to the panel's last row. Feeds in pairs stay
/// bf16, and so fill half of their sheet.
void runMiddleOfPanel(const Scratch &scratch, const Meeting &meeting);
/// With few rows, for one of them.
void runMiddleOfRow(const Scratch &scratch, const Meeting &meeting);

/// As if `rows` had seen no column yet.
void clearStatistics(const Scratch &scratch, Int first, int64_t rows);
/// `exp(value - largest)`, or 0 if both are minus infinity.
mlir::Value weigh(KernelBuilder &b, mlir::Value value, mlir::Value largest);

} // namespace nf::cpu
