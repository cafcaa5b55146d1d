// Whether members can run as one matrix product, and in which part of it.
#pragma once

#include "Nest.h"

namespace nf::fusion {

/// As planNest, for members among which is an nf.dot.
std::variant<Nest, llvm::StringRef> planProduct(llvm::ArrayRef<Member *> members, SizeFacts &facts);

/// Whether `sum` only reduces what one operand of `dot` reads anyway, for no large value's sake.
bool mayRideIn(const Member &sum, const Member &dot);

} // namespace nf::fusion
