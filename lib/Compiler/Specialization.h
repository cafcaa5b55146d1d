// A function with its arguments' types and sizes: what the JIT and bundles both start from.
#pragma once

#include "Cache/CachedSource.h"

#include "normfuse/Compiler/Module.h"

namespace nf {

struct Specialization {
  Signature signature;
  /// The size names that the types determine.
  SymbolValues sizes;
  Interface interface;

  /// Leaves `interface` empty. Sizes that contradict each other are the user's error.
  static Result<Specialization> solve(const Source &source, const FunctionDeclaration &function,
                                      std::span<const ArgumentType> types);
  /// Also describes the function, and runs the checks that the known sizes decide.
  static Result<Specialization> create(const CachedSource &source,
                                       const FunctionDeclaration &function,
                                       std::span<const ArgumentType> types);

  /// A forward request with nothing but the source's own needs compiled in.
  Request request(const TargetOptions &target, ParameterSet differentiable) const;
  /// The forward request, with every known size compiled in, and if `options` ask for it and there
  /// is anything to differentiate, the backward one.
  Result<std::vector<Request>> aheadOfTime(const FunctionDeclaration &function,
                                           const BuildOptions &options, bool isAligned) const;
  /// With `tuned`, the program has its overrides, and says so.
  Result<Variant> compile(const CachedSource &source, Request request,
                          const std::optional<TunedSchedule> &tuned = std::nullopt) const;
};

std::vector<ArgumentType> typesOf(std::span<const Argument> arguments);
/// A set of parameters as a Request has it.
std::vector<bool> flagsOf(ParameterSet set, size_t count);
/// The stems of the symbols of a backward program's operands.
inline std::string cotangentStem(const std::string &result) { return "cotangent." + result; }
inline std::string gradientStem(const std::string &parameter) { return "grad." + parameter; }

} // namespace nf
