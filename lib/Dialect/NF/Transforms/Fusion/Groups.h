// Gathers members into nests, and nests into launches.
#pragma once

#include "Nest.h"

namespace nf::fusion {

struct Group {
  llvm::SmallVector<Member *> members; ///< In order.
  Nest nest;
  int64_t launch = 0;
};

/// The groups in the order of their launches. Each fusion not made gets a remark.
std::vector<Group> formGroups(Members &members, SizeFacts &facts, bool joins);

} // namespace nf::fusion
