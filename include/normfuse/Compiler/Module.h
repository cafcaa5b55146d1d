// The functions of one source, compiled when they are called or ahead of time.
#pragma once

#include "normfuse/Compiler/ArgumentTypes.h"
#include "normfuse/Compiler/Pipeline.h"
#include "normfuse/Runtime/Bundle.h"

namespace nf {

struct TunedPass;
struct TuningOptions;

struct BuildOptions {
  TargetOptions target;
  bool backward = false;
  /// With `backward`, the parameters that get gradients; empty for all float tensors.
  std::vector<std::string> gradients;
  /// For a bundle: typical values of the sizes that the types leave open. Each adds the program
  /// that the JIT would make for its class of sizes, unless an earlier one serves it.
  std::vector<SymbolValues> examples;
  /// For a bundle with `backward`: also the program that adds every gradient to a buffer like it.
  bool accumulate = false;
};

/// Cheap to copy, and safe to use from several threads at once. Copies share compiled code.
class Module {
public:
  static Result<Module> parse(std::string text, std::string fileName = "<string>",
                              int firstLine = 1);
  static Result<Module> load(const std::string &path);

  /// A module of the same source, sharing no code, whose kernels have these overrides. See
  /// TargetOptions.
  Module tuned(SymbolValues schedule, std::string cpu = "") const;
  /// Likewise, with this precision for its f32 products.
  Module withPrecision(Precision precision) const;
  /// Likewise, with these demands on the tape of each function that is differentiated.
  Module withTape(TapeOptions tape) const;
  /// Likewise, but on a card each program's first call is checked. After a wrong result or a
  /// refused launch the card is switched off (Runtime/Latch.h), and the host does its work.
  Module guarded() const;

  const Source &source() const;
  Result<std::shared_ptr<Function>> function(std::string_view name) const;

  /// A kernel that takes any arguments, and compiles for them as they come.
  Result<Kernel> kernel(std::string_view name, Device device = Device::cpu()) const;
  /// A kernel for `types`, as parseArgumentTypes reads them. The forward program is compiled now,
  /// unless its schedule depends on a size that is left open.
  Result<Kernel> compile(std::string_view name, List<std::string> types,
                         Device device = Device::cpu()) const;

  /// What to ask of nf::compile or nf::printStage for aligned tensors of `types`: the forward
  /// program and, if `options` say so, the backward one.
  Result<std::vector<Request>> requests(std::string_view name, List<std::string> types,
                                        const BuildOptions &options) const;
  /// Adds the programs for `types`, for aligned tensors and for all others. On failure, `bundle`
  /// is unchanged.
  Status addToBundle(Bundle &bundle, std::string_view name, List<std::string> types,
                     const BuildOptions &options) const;
  /// Both directions, whatever `options.backward` says, on a typical device of the target.
  Result<Explanation> explain(std::string_view name, List<std::string> types,
                              const BuildOptions &options = {}) const;

  /// Searches for the fastest schedules of a call. Its tensors, on `device`, stay unchanged.
  /// The disk cache keeps them for later calls like it. See Compiler/Tuning.h.
  Result<std::vector<TunedPass>> tune(std::string_view name, List<Argument> arguments,
                                      const Device &device, const TuningOptions &options) const;
  /// Forgets all that tune() found for a function, and gives the number of schedules.
  Result<size_t> forgetTuning(std::string_view name) const;

private:
  struct State;
  explicit Module(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

struct Stats {
  uint64_t compilations = 0; ///< The programs that this process's modules have compiled.
  double compileSeconds = 0;
};
Stats stats();

} // namespace nf
