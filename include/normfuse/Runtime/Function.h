// Dispatch: from a call to its plan. Kernel.h has the convenient way to call.
#pragma once

#include "normfuse/Runtime/CPU/Image.h"
#include "normfuse/Runtime/Explanation.h"
#include "normfuse/Runtime/Plan.h"

namespace nf {

struct Standby;

/// An unknown name is an error that lists the known ones.
Result<size_t> positionOf(const std::string &function, std::span<const Parameter> parameters,
                          std::string_view name);

/// Where a function's programs come from: the JIT, or a bundle. Any thread may call it.
class ProgramSource {
public:
  struct Selection {
    std::shared_ptr<const Variant> variant;
    SymbolValues symbols;
  };

  virtual ~ProgramSource() = default;
  /// A variant that fits `call`, whose arguments are of their parameters' kinds.
  virtual Result<Selection> select(const Call &call, const DeviceInfo &device) = 0;
  virtual Result<cpu::Image> loadImage(const Program &program) { return cpu::loadObject(program); }
};

/// A function on every device. Any thread may call it.
class Function {
public:
  /// The plans that are remembered. Forgetting one costs a new binding, never a compilation.
  static constexpr size_t kMaxPlans = 1024;

  /// With a standby, its programs for every device but the CPU are guarded.
  Function(std::string name, std::vector<Parameter> parameters,
           std::unique_ptr<ProgramSource> source, std::shared_ptr<const Standby> standby = nullptr);
  ~Function();

  const std::string &name() const { return name_; }
  const std::vector<Parameter> &parameters() const { return parameters_; }
  Result<size_t> positionOf(std::string_view parameter) const {
    return nf::positionOf(name_, parameters_, parameter);
  }

  /// The arguments that can have a gradient: float tensors that are not State.
  ParameterSet differentiable(std::span<const Argument> arguments) const;
  /// A call that wants any gradient must want those of these, and add them to buffers.
  ParameterSet caches(std::span<const Argument> arguments) const;

  /// The plan of an earlier call like this one, or null. Allocates nothing.
  std::shared_ptr<const Plan> lookup(const Call &call, const Device &device) const;
  /// The same, or else checks the call, finds or compiles its program, and loads it.
  Result<std::shared_ptr<const Plan>> prepare(const Call &call, const Device &device);
  /// Has later calls ask the ProgramSource again. Plans that are held stay valid.
  void forgetPlans();
  /// Loads and runs nothing, and reads no element.
  Result<Explanation> explain(std::span<const Argument> arguments, ParameterSet gradients,
                              const DeviceInfo &device);

private:
  struct Caches;

  Status validate(const Call &call) const;
  Status validateBackward(const Call &call) const;
  Result<std::shared_ptr<const LoadedCode>> load(const std::shared_ptr<const Variant> &variant,
                                                 const Device &device);

  std::string name_;
  std::vector<Parameter> parameters_;
  std::unique_ptr<ProgramSource> source_;
  std::shared_ptr<const Standby> standby_;
  std::unique_ptr<Caches> caches_;
};

} // namespace nf
