// LLVM ends the process when an allocation fails, so the compiler first sees that none will.
#pragma once

#include "normfuse/Support/Status.h"

namespace nf {

/// Whether the process could still allocate what one stage needs for IR of this many operations.
/// It touches no page, so only a limit such as `ulimit -v` or strict overcommit makes it fail.
Status checkHeadroom(size_t operations = 0);

} // namespace nf
