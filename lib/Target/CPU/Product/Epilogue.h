// Runs a product's epilogue on finished sums, while they are in the first cache.
#pragma once

#include "Lookahead.h"

namespace nf::cpu {

/// `sums` starts at the first of `rows` and of `columns`.
void emitEpilogue(KernelBuilder &b, const ProductSchedule &schedule, const Place &batch, Range rows,
                  Range columns, const Matrix &sums);
/// Queues what that would read and write.
void announceEpilogue(const Lookahead &lookahead, const ProductSchedule &schedule,
                      const Place &batch, Range rows, Range columns);

} // namespace nf::cpu
