// Runs NVIDIA's assembler on a program.
#pragma once

#include "normfuse/Runtime/Program.h"

namespace nf::test {

bool hasPtxas();
/// All that it prints, and how it fails; empty if it has no objection. Unless `mayUseLocalMemory`,
/// it objects to a spill or a stack.
std::string complaintsOfPtxas(const Program &program, bool mayUseLocalMemory);

} // namespace nf::test
