#include "normfuse/Runtime/Bundle.h"

#include "normfuse/Runtime/Binding.h"
#include "normfuse/Runtime/Files.h"

#include <algorithm>

namespace nf {
namespace {

/// Such as `x=?x4096xbf16, plus_one=False`, with `?` for a size that is not compiled in.
std::string describeTypes(const Variant &variant, std::span<const Parameter> parameters) {
  std::vector<std::string> types(parameters.size());
  for (const Operand &operand : variant.program.operands) {
    if (operand.role != Operand::Role::Parameter || operand.isScalar)
      continue;
    for (const Size &size : operand.sizes) {
      std::optional<int64_t> fixed = size.evaluate(variant.program.fixedSizes);
      types[operand.index] += (fixed ? std::to_string(*fixed) : "?") + "x";
    }
    types[operand.index] += nameOf(operand.dtype);
  }
  std::string text;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const ArgumentForm &form = variant.signature.arguments[i];
    if (const auto *integer = std::get_if<int64_t>(&form))
      types[i] = std::to_string(*integer);
    else if (const auto *flag = std::get_if<bool>(&form))
      types[i] = *flag ? "True" : "False";
    else if (std::holds_alternative<std::monostate>(form))
      types[i] = "None";
    if (!types[i].empty())
      text += (text.empty() ? "" : ", ") + parameters[i].name + "=" + types[i];
  }
  return text;
}

/// Whether the variant writes a tape that allows the call's gradients, or reads the call's tape.
bool fitsTape(const Variant &variant, const Call &call) {
  if (!call.forward)
    return call.gradients == 0 ? variant.differentiable == 0
                               : (call.gradients & ~variant.differentiable) == 0;
  const Variant &forward = call.forward->variant();
  return variant.differentiable == forward.differentiable && variant.signature == forward.signature;
}

/// Orders CPU programs by their vector instructions. Those for a card are all 0.
int vectorLevelOf(const std::shared_ptr<const Variant> &variant) {
  int level = 0;
  for (const char *feature : {"+sse4.2", "+avx", "+avx2", "+avx512f"})
    level += variant->program.features.find(feature) != std::string::npos;
  return level;
}

class BundledPrograms final : public ProgramSource {
public:
  explicit BundledPrograms(const Bundle::Entry &entry)
      : name_(entry.name), parameters_(entry.parameters) {
    for (const Variant &variant : entry.variants) {
      auto copy = std::make_shared<const Variant>(variant);
      auto place =
          std::ranges::upper_bound(variants_, vectorLevelOf(copy), std::greater(), vectorLevelOf);
      variants_.insert(place, std::move(copy));
    }
  }

  Result<Selection> select(const Call &call, const DeviceInfo &device) override {
    std::vector<Target> targets = {device.target};
    if (device.target == Target::SM90A)
      targets.push_back(Target::SM80);
    Status unsupported;
    for (Target target : targets)
      for (const std::shared_ptr<const Variant> &variant : variants_) {
        const Program &program = variant->program;
        if (program.target != target || !hasTypesOf(*variant, call) || !fitsTape(*variant, call))
          continue;
        NF_ASSIGN(symbols, bind(program, call, device));
        if (!symbols)
          continue;
        unsupported = target == Target::CPU ? cpu::checkFeatures(program.features) : Status();
        if (unsupported.ok())
          return Selection{variant, std::move(*symbols)};
      }
    return unsupported.ok() ? noneFits(call, device) : unsupported;
  }

private:
  Status noneFits(const Call &call, const DeviceInfo &device) const {
    std::string message = "the bundle has no " +
                          std::string(call.forward ? "backward" : "forward") + " program of " +
                          name_ + " on " + std::string(nameOf(device.target)) +
                          " for these types, sizes, strides and gradients:";
    for (size_t i = 0; i < parameters_.size(); ++i)
      if (call.arguments[i].isTensor())
        message += " " + parameters_[i].name + "=" + call.arguments[i].tensor.str();
    std::set<std::string> held;
    for (const std::shared_ptr<const Variant> &variant : variants_)
      held.insert(std::string(nameOf(variant->program.target)) +
                  (variant->isBackward ? " backward: " : " forward: ") +
                  describeTypes(*variant, parameters_));
    for (const std::string &line : held)
      message += "\n  it has " + line;
    ParameterSet missing = call.gradients;
    for (const std::shared_ptr<const Variant> &variant : variants_)
      missing &= ~variant->differentiable;
    for (size_t i = 0; i < parameters_.size(); ++i)
      if (contains(missing, i))
        message += "\nit was compiled without the gradient of '" + parameters_[i].name +
                   "'; see --backward";
    if (call.accumulated != 0)
      message += "\nto add to gradients, compile it with --accumulate, and give buffers of their "
                 "parameters' types";
    return invalidArgument(message);
  }

  std::string name_;
  std::vector<Parameter> parameters_;
  std::vector<std::shared_ptr<const Variant>> variants_;
};

} // namespace

Status Bundle::save(const std::string &path) const {
  return replaceFile(path, [&](const Sink &sink) { sink(serialize()); });
}

Result<Bundle> Bundle::load(const std::string &path) {
  NF_ASSIGN(bytes, readWholeFile(path, size_t{1} << 30));
  return deserialize(bytes, path);
}

Result<std::shared_ptr<Function>> Bundle::function(std::string_view name) const {
  std::string known;
  for (const Entry &entry : entries) {
    if (entry.name == name)
      return std::make_shared<Function>(entry.name, entry.parameters,
                                        std::make_unique<BundledPrograms>(entry));
    known += (known.empty() ? "; it has " : ", ") + entry.name;
  }
  return invalidArgument("the bundle has no function '" + std::string(name) + "'" + known);
}

Result<Kernel> Bundle::kernel(std::string_view name, Device device) const {
  NF_ASSIGN(found, function(name));
  return Kernel(std::move(found), std::move(device));
}

} // namespace nf
