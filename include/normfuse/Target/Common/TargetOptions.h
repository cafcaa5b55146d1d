// What to generate code for.
#pragma once

#include "normfuse/Runtime/Program.h"
#include "normfuse/Support/TapeOptions.h"

namespace nf {

/// Of products whose operands are f32.
enum class Precision : uint8_t {
  F32,
  TF32, ///< A GPU may round the operands to 11 bits and use its tensor cores.
};

struct TargetOptions {
  Target target = Target::CPU;
  /// An LLVM processor name such as `x86-64-v3`; empty for this machine's own.
  std::string cpu;
  /// Overrides of the schedule's choices, by the names in the target's manual page.
  SymbolValues schedule;
  Precision precision = Precision::F32;
  TapeOptions tape;
  auto operator<=>(const TargetOptions &) const = default;
};

} // namespace nf
