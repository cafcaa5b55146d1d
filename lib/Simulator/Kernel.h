// A kernel decoded for execution.
#pragma once

#include "SoftFloat.h"
#include "Syntax.h"

#include <string>
#include <vector>

namespace nf::sim {

class Warp;
struct Instruction;

/// Where a value's 32 lanes lie in a warp's register file, in bytes. A lane has
/// 8 bytes if the value has 64 bits, and 4 otherwise; a true predicate is all
/// ones. Literals and special registers are given registers too.
enum class Reg : uint32_t {};

/// What the lanes that ran an instruction do next.
enum class Step : uint8_t {
  Next,
  Branch,
  Exit,
  /// Nothing was done: run this again when more of the warp has come here.
  Gather,
  /// Go on, but let the scheduler look first: the warp may now be asleep.
  Pause,
  Fault,
};

using Handler = Step (*)(Warp &, const Instruction &, LaneMask);

/// How a memory access takes part in synchronisation.
enum class Ordering : uint8_t {
  Weak,
  /// Volatile, relaxed or acquiring.
  Strong,
  Release,
};

/// Whatever a handler needs beyond registers. Each uses a few of these.
struct Modifiers {
  Type type, sourceType;
  Rounding rounding = Rounding::NearestEven;
  Space space = Space::Generic;
  Ordering ordering = Ordering::Weak;
  /// See Request::isAwaited.
  bool isAwaited = false;
  /// Chooses among the forms of an instruction, as its handler defines.
  uint32_t variant = 0;
  /// The size of a memory access, and the constant part of its address.
  uint32_t bytes = 0;
  uint64_t offset = 0;
};

/// One PTX statement becomes one or more of these.
struct Instruction {
  Handler run = nullptr;
  /// Destinations first.
  std::vector<Reg> operands;
  Reg guard{};
  bool guarded = false, guardNegated = false;
  /// Set on one instruction of each statement.
  bool counted = false;
  Modifiers modifiers;
  uint32_t line = 0;

  enum class Flow : uint8_t { Straight, Branch, Exit };
  Flow flow = Flow::Straight;
  uint32_t target = 0;
  /// Of a warp's diverged paths, the lowest rank runs; see Reconvergence.h.
  uint32_t rank = 0, targetRank = 0;
  bool closesLoop = false;
};

struct Extent {
  uint64_t begin = 0, bytes = 0;

  uint64_t end() const { return begin + bytes; }
  bool contains(uint64_t address, uint64_t size) const {
    return address - begin <= bytes && size <= bytes - (address - begin);
  }
  bool overlaps(const Extent &other) const { return begin < other.end() && other.begin < end(); }
};

constexpr uint64_t kSharedGap = 128, kFirstSharedAddress = 1024;
/// Above every static shared variable.
constexpr uint64_t kDynamicSharedAddress = 0x20000;

/// A special register's value for one lane.
using SpecialValue = uint32_t (*)(const Warp &, unsigned lane, unsigned axis);

struct Kernel {
  std::string name;
  syntax::LaunchRules rules;
  std::vector<Instruction> code;
  std::vector<Extent> parameters;

  struct Constant {
    Reg reg;
    bool wide;
    uint64_t bits;
  };
  struct Special {
    Reg reg;
    SpecialValue value;
    unsigned axis;
  };
  uint32_t registerBytes = 0;
  std::vector<Constant> constants;
  std::vector<Special> specials;

  /// For each thread.
  uint64_t localBytes = 0;
  /// Shared addresses begin above zero and leave a gap after each variable, so
  /// that running off the end of one is seen.
  std::vector<Extent> sharedVariables;
  /// As a card would count them, without the gaps.
  uint64_t staticSharedBytes = 0;
  uint64_t dynamicSharedAddress = kDynamicSharedAddress;
  /// The most that the kernel's declarations of dynamic shared memory ask for.
  uint64_t dynamicSharedAlignment = 16;
  /// The narrowest access that may reach shared memory.
  uint32_t sharedGranule = 16;
  bool hasAsyncProducts = false;

  uint64_t nextSharedAddress(uint64_t alignment) const {
    return alignUp(sharedVariables.empty() ? kFirstSharedAddress
                                           : sharedVariables.back().end() + kSharedGap,
                   alignment);
  }
};

} // namespace nf::sim
