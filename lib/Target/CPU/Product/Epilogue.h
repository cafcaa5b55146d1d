// Runs a product's epilogue on finished sums, while they are in the first cache.
#pragma once

#include "../Memory.h"
#include "Workspace.h"

namespace nf::cpu {

/// `sums` starts at the first of `rows` and of `columns`.
void emitEpilogue(KernelBuilder &b, const ProductSchedule &schedule, const Place &batch, Range rows,
                  Range columns, const Matrix &sums);
/// Fetches what the epilogue will read and write for the tile that starts at `column`.
void prefetchEpilogue(KernelBuilder &b, const ProductSchedule &schedule, const Place &batch,
                      Range rows, Int column);

} // namespace nf::cpu
