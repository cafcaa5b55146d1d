// Whether members can run as one matrix product, and in which part of it.
#pragma once

#include "Nest.h"

namespace nf::fusion {

/// As planNest, for members among which is an nf.dot.
std::variant<Nest, llvm::StringRef> planProduct(llvm::ArrayRef<Member *> members, SizeFacts &facts);

/// The operand of `dot` that reads anyway all that `sum` reduces, if no large value waits for
/// `sum`.
std::optional<unsigned> carrierOf(const Member &sum, const Member &dot);
inline bool mayRideIn(const Member &sum, const Member &dot) {
  return carrierOf(sum, dot).has_value();
}

} // namespace nf::fusion
