#include "Command.h"

#include "normfuse/Compiler/Cache.h"
#include "normfuse/Simulator/Simulator.h"

#include "llvm/ADT/StringExtras.h"

namespace nf::tool {

static std::string processorOf(const std::string &name) { return name == "native" ? "" : name; }

std::optional<Assignment> Assignment::parse(llvm::StringRef text) {
  auto [name, value] = text.split('=');
  if (name.empty() || value.empty())
    return std::nullopt;
  return Assignment{name.str(), value.str()};
}

std::optional<SymbolValues> parseIntegers(llvm::StringRef text) {
  SymbolValues values;
  for (llvm::StringRef part : llvm::split(text, ',')) {
    std::optional<Assignment> given = Assignment::parse(part);
    if (!given || llvm::StringRef(given->value).getAsInteger(10, values[given->name]))
      return std::nullopt;
  }
  return values;
}

Command::Command(llvm::StringRef name, llvm::StringRef summary, llvm::StringRef operands)
    : subcommand_(name, summary), operands_(cl::Positional, own_, cl::desc(operands)) {}

Misuse Command::validate() {
  if (Misuse misuse = parseOperands())
    return misuse;
  if (Misuse misuse = parseSchedule())
    return misuse;
  if (Misuse misuse = parseTapeOptions())
    return misuse;
  if (Misuse misuse = chooseDevice())
    return misuse;
  if (threads_ > kMaxThreads)
    return "--threads can be at most " + std::to_string(kMaxThreads);
  if (!cpus_.empty() && !llvm::is_contained(targets(), Target::CPU))
    return "--cpu needs the target cpu";
  return validateOwn();
}

Status Command::execute() {
  setThreadCount(static_cast<int>(threads_));
  if (timesTheCompiler()) {
    CacheOptions options = cacheOptions();
    options.holdsPrograms = false;
    setCacheOptions(options);
  }
  const std::string &file = operands_.front();
  NF_ASSIGN(module, file == kLibraryName ? Module::parse(std::string(libraryText()), file)
                                         : Module::load(file));
  return run(module);
}

Misuse Command::parseOperands() {
  if (operands_.empty())
    return "expected a .fuse file";
  for (const std::string &operand : llvm::drop_begin(operands_)) {
    if (!llvm::StringRef(operand).contains('=')) {
      auto [function, alias] = llvm::StringRef(operand).split(':');
      if (alias.empty() && function != operand)
        return "expected a name after '" + operand + "'";
      calls_.push_back({function.str(), {}, alias.str()});
      continue;
    }
    if (calls_.empty())
      return "expected a function's name before '" + operand + "'";
    std::optional<Assignment> argument = Assignment::parse(operand);
    if (!argument)
      return "expected NAME=VALUE, not '" + operand + "'";
    calls_.back().arguments.push_back(*argument);
  }
  return std::nullopt;
}

Misuse Command::parseSchedule() {
  for (const std::string &text : scheduleTexts_) {
    std::optional<SymbolValues> choices = parseIntegers(text);
    if (!choices)
      return "--schedule takes KEY=INTEGER, not '" + text + "'";
    for (const auto &[key, value] : *choices)
      schedule_[key] = value;
  }
  return std::nullopt;
}

Misuse Command::parseTapeOptions() {
  tape_ = {{pinned_.begin(), pinned_.end()}, {recomputed_.begin(), recomputed_.end()}};
  if (budgetText_.getNumOccurrences() == 0)
    return std::nullopt;
  llvm::StringRef text = budgetText_;
  const int shift = text.consume_back("KiB")   ? 10
                    : text.consume_back("MiB") ? 20
                    : text.consume_back("GiB") ? 30
                                               : 0;
  uint64_t count = 0;
  if (text.getAsInteger(10, count) || count > (uint64_t{INT64_MAX} >> shift))
    return "--tape-budget takes a whole number of bytes, KiB, MiB or GiB, not '" + budgetText_ +
           "'";
  tape_.budget = count << shift;
  return std::nullopt;
}

Misuse Command::chooseDevice() {
  if (deviceName_.empty())
    return std::nullopt;
  Result<Device> parsed = Device::parse(deviceName_);
  if (!parsed)
    return parsed.status().message();
  device_ = *parsed;
  if (device_.simulator() && llvm::is_contained(targets_, Target::SM80))
    device_ = Device::sim({sim::Card::sm80()});
  for (Target target : targets_)
    if ((target == Target::CPU) != (device_.kind() == Device::Kind::CPU))
      return "--device " + deviceName_ + " cannot run the target " + std::string(nameOf(target));
  return std::nullopt;
}

Misuse Command::requireOneCall() const {
  if (calls_.empty())
    return "expected a function's name after the file";
  if (calls_.size() > 1)
    return "expected NAME=VALUE, not '" + calls_[1].function +
           (calls_[1].alias.empty() ? "" : ":" + calls_[1].alias) + "'";
  if (!calls_.front().alias.empty())
    return "expected a function's name alone, with no ':" + calls_.front().alias + "'";
  return std::nullopt;
}

Misuse Command::requireOneTarget() const {
  if (targets_.size() > 1)
    return "only a bundle can hold several targets";
  if (cpus_.size() > 1)
    return "only a bundle can hold code for several processors";
  return std::nullopt;
}

Misuse Command::requireRunnable() const {
  if (deviceName_.empty() && targets().front() != Target::CPU)
    return "a GPU target runs with --device cuda or --device sim";
  if (Misuse misuse = requireOneCall())
    return misuse;
  return requireOneTarget();
}

std::vector<Target> Command::targets() const {
  if (targets_.empty())
    return {device_.infoOrTypical().target};
  return {targets_.begin(), targets_.end()};
}

BuildOptions Command::buildOptions(Target target, bool backward) const {
  const std::string cpu = target == Target::CPU && !cpus_.empty() ? processorOf(cpus_[0]) : "";
  return {{target, cpu, schedule_, precision_, tape_},
          backward,
          {differentiable_.begin(), differentiable_.end()}};
}

std::vector<BuildOptions> Command::allBuildOptions(bool backward) const {
  std::vector<BuildOptions> all;
  auto add = [&](const BuildOptions &options) {
    if (llvm::none_of(all, [&](const BuildOptions &made) { return made.target == options.target; }))
      all.push_back(options);
  };
  for (Target target : targets()) {
    BuildOptions options = buildOptions(target, backward);
    add(options);
    if (target != Target::CPU)
      continue;
    for (const std::string &cpu : cpus_) {
      options.target.cpu = processorOf(cpu);
      add(options);
    }
  }
  return all;
}

} // namespace nf::tool
