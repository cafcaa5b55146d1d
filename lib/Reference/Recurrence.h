// Work that goes through a tensor one step at a time.
#pragma once

#include "Arrays.h"

namespace nf::reference {

/// The elements at one place of `axis`, which is kept. An array that broadcasts along it is whole.
Array stepOf(const Array &all, size_t axis, int64_t step);

/// As nf.scan, with the shape of the result.
Array scan(ScanOp op, llvm::ArrayRef<const Array *> operands, Integers shape, int64_t length);

struct StreamState {
  Array mean, variance, seen;
};
/// The results of nf.stream_norm.
std::vector<Array> streamNorm(const Array &x, StreamState state, const Array &gamma,
                              const Array &beta, double window, bool isFrozen);

} // namespace nf::reference
