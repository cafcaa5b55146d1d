// Runs the epilogues of a chain on finished sums.
#pragma once

#include "../Memory.h"
#include "Scratch.h"

namespace nf::cpu {

/// For `count` rows of the epilogue from `first` on, whose sums are from row `row` on.
void finishOutput(const Scratch &scratch, size_t output, const Place &first, Int row, Int count);
/// Adds one row of what a later task has summed of the same job.
void addShare(const Scratch &scratch, const Scratch &later, size_t output, Int row);

} // namespace nf::cpu
