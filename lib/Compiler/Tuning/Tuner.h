// Tunes each program of a call in turn, and keeps the winners.
#pragma once

#include "../Cache/CachedSource.h"

#include "normfuse/Compiler/Tuning.h"
#include "normfuse/Runtime/Device.h"

namespace nf::tuning {

Result<std::vector<TunedPass>> tune(const CachedSource &source, const FunctionDeclaration &function,
                                    const TargetOptions &target, List<Argument> arguments,
                                    const Device &device, const TuningOptions &options);

} // namespace nf::tuning
