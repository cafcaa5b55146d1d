// Compiles a function's programs as its calls come, and keeps them.
#pragma once

#include "Specialization.h"

#include <mutex>

namespace nf {

/// A call's types choose a family of programs, and the programs' guards choose among them.
class JitPrograms final : public ProgramSource {
public:
  /// How many values of a size that shapes the schedule get code of their own.
  static constexpr size_t kValuesCompiledIn = 4;

  JitPrograms(CachedSource source, const FunctionDeclaration &function, TargetOptions options)
      : source_(std::move(source)), function_(function), options_(std::move(options)) {}

  Result<Selection> select(const Call &call, const DeviceInfo &device) override;
  Result<cpu::Image> loadImage(const Program &program) override;

  /// Has the shaping sizes of `types` compiled in from now on, however many values came before.
  /// If none is left open, compiles the forward program of a typical call.
  Status expect(std::span<const ArgumentType> types, const DeviceInfo &device);

  /// What one of its variants was compiled from, but for any tuned schedule.
  Request requestOf(const Variant &variant);

private:
  using Tuned = std::optional<TunedSchedule>;
  /// All of a Request but its example, and the tuned schedule.
  using Family = std::tuple<Target, Signature, std::vector<bool>, std::optional<BackwardRequest>,
                            SymbolValues, std::vector<bool>, SymbolValues>;
  static Family familyOf(const Request &request, const Tuned &tuned);

  Result<Specialization> specialize(std::span<const ArgumentType> types);
  Request forwardRequest(const Specialization &specialization, ParameterSet gradients,
                         Target target);
  Result<Request> backwardRequest(const Call &call, const SymbolValues &sizes) const;
  Result<std::shared_ptr<const Variant>> add(const Specialization &specialization,
                                             const Request &request, const Tuned &tuned);

  const CachedSource source_;
  const FunctionDeclaration &function_; // In `source_`.
  const TargetOptions options_;

  std::mutex mutex_;
  std::map<Signature, std::vector<Interface>> interfaces_;
  /// For the whole function, so that a width gets the same code at any rank, in training or not.
  std::map<std::string, std::set<int64_t>> compiledIn_;
  std::map<Family, std::vector<std::shared_ptr<const Variant>>> families_;
  /// A backward program is asked for in the same terms as the program that wrote its tape.
  std::map<const Variant *, Request> requests_;
};

} // namespace nf
