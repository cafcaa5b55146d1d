// Where a program's temporaries lie.
#pragma once

#include "Tape/Pool.h"

#include "normfuse/Runtime/Program.h"

namespace nf {

/// `bytes` is by temporary. Two may share memory if one's last launch comes before the other's
/// first. A packed copy of a constant takes none.
tape::Placement placeInWorkspace(const Program &program, std::span<const int64_t> bytes,
                                 bool mayShare = true);

} // namespace nf
