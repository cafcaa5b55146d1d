// Whether members, of which some are scans, can run as one nest whose rows are in order.
#pragma once

#include "Nest.h"

namespace nf::fusion {

std::variant<Nest, llvm::StringRef> planScan(llvm::ArrayRef<Member *> members, SizeFacts &facts);

} // namespace nf::fusion
