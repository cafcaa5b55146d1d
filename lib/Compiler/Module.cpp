#include "../Frontend/Limits.h"
#include "JitPrograms.h"
#include "Tuning/Tuner.h"

#include "normfuse/Compiler/Reference.h"
#include "normfuse/Runtime/Files.h"
#include "normfuse/Runtime/Standby.h"

#include <algorithm>

namespace nf {
namespace {

/// Whether what is known of the request's calls is enough to pass the program's guards.
bool isAlwaysRightFor(const Program &program, const Request &request) {
  return std::ranges::includes(request.example, program.fixedSizes) &&
         std::ranges::all_of(program.guards,
                             [&](const Condition &guard) { return guard.holds(request.example); });
}

/// A function, given types in text.
struct Typed {
  const FunctionDeclaration *function;
  Specialization specialization;

  static Result<Typed> create(const CachedSource &source, std::string_view name,
                              List<std::string> texts) {
    NF_ASSIGN(function, source->function(name));
    NF_ASSIGN(types, parseArgumentTypes(*function, texts));
    NF_ASSIGN(specialization, Specialization::create(source, *function, types));
    return Typed{function, std::move(specialization)};
  }
  Result<std::vector<Request>> requests(const BuildOptions &options, bool isAligned = true) const {
    return specialization.aheadOfTime(*function, options, isAligned);
  }

  /// For this process's threads, or for any card of the target.
  std::optional<TunedSchedule> tunedFor(const CachedSource &source, const Request &request) const {
    std::optional<SymbolValues> device;
    if (request.target.target == Target::CPU)
      device = DeviceInfo::typical(Target::CPU).symbols();
    return source.tuned().find(request, specialization.sizes, device);
  }

  /// A program for each tuned class of sizes that the types allow, guarded by its class and device.
  Status addTunedVariants(const CachedSource &source, const Request &general,
                          std::vector<Variant> &variants) const {
    for (const TunedSchedule &tuned : source.tuned().allFor(general)) {
      Request request = general;
      request.example.insert(tuned.sizes.begin(), tuned.sizes.end());
      if (!tuned.covers(request.example))
        continue;
      request.example.insert(tuned.device.begin(), tuned.device.end());
      for (const std::string &name : specialization.interface.shapingSizes)
        if (auto size = tuned.sizes.find(name); size != tuned.sizes.end())
          request.fixedSizes.insert(*size);
      NF_ASSIGN(variant, specialization.compile(source, request, tuned));
      std::ranges::move(tuned.guards(), std::back_inserter(variant.program.guards));
      variants.push_back(std::move(variant));
    }
    return {};
  }

  Status checkExample(const SymbolValues &example) const {
    std::set<std::string> open;
    for (const Operand &operand : specialization.interface.operands)
      for (const Size &size : operand.sizes)
        size.substitute(specialization.sizes).collectSymbols(open);
    for (const auto &[name, value] : example)
      if (!open.contains(name) || value < 0)
        return invalidArgument("an example gives " + name + " = " + std::to_string(value) +
                               ", which is not a size that the types of " + function->name +
                               " leave open");
    return {};
  }

  /// For each direction, the most special program first and the one for any call last.
  Status addVariants(const CachedSource &source, const BuildOptions &options,
                     std::vector<Variant> &variants) const {
    NF_ASSIGN(aligned, requests(options));
    NF_ASSIGN(general, requests(options, /*isAligned=*/false));
    for (size_t direction = 0; direction < aligned.size(); ++direction) {
      std::vector<Request> wanted;
      for (const SymbolValues &example : options.examples) {
        NF_TRY(checkExample(example));
        wanted.emplace_back(aligned[direction]).example.insert(example.begin(), example.end());
      }
      wanted.insert(wanted.end(), {aligned[direction], general[direction]});

      NF_TRY(addTunedVariants(source, aligned[direction], variants));
      const size_t first = variants.size();
      for (const Request &request : wanted) {
        auto serves = [&](const Variant &made) { return isAlwaysRightFor(made.program, request); };
        if (std::ranges::any_of(std::span(variants).subspan(first), serves))
          continue;
        NF_ASSIGN(variant, specialization.compile(source, request));
        variants.push_back(std::move(variant));
      }
    }
    return {};
  }
};

bool haveSameParameters(const Bundle::Entry &entry, const FunctionDeclaration &function) {
  return std::ranges::equal(
      entry.parameters, function.parameters, [](const Parameter &a, const Parameter &b) {
        return a.name == b.name && a.annotation == b.annotation && a.defaultValue == b.defaultValue;
      });
}

std::shared_ptr<const Standby>
standbyFor(const CachedSource &source, const FunctionDeclaration &function, TargetOptions options) {
  options.schedule.clear(); // Those overrides are the card's.
  auto reference = [source, name = function.name](std::span<const Argument> arguments,
                                                  std::span<const Argument> cotangents,
                                                  ParameterSet wanted) -> Result<Standby::Values> {
    NF_ASSIGN(exact, evaluateReference(*source, name, arguments, cotangents, wanted));
    Standby::Values values;
    for (ReferenceTensor &tensor : wanted != 0 ? exact.gradients : exact.results)
      values.push_back(std::move(tensor.values));
    return values;
  };
  auto programs = std::make_unique<JitPrograms>(source, function, std::move(options));
  return std::make_shared<const Standby>(
      std::make_shared<Function>(function.name, function.parameters, std::move(programs)),
      std::move(reference));
}

} // namespace

struct Module::State {
  struct Entry {
    std::shared_ptr<Function> function;
    JitPrograms *programs; ///< Owned by `function`.
  };

  State(CachedSource parsed, const TargetOptions &options, bool isGuarded)
      : source(std::move(parsed)), options(options), isGuarded(isGuarded) {
    for (const FunctionDeclaration &declared : source->functions()) {
      auto programs = std::make_unique<JitPrograms>(source, declared, options);
      Entry &entry = entries[declared.name];
      entry.programs = programs.get();
      entry.function =
          std::make_shared<Function>(declared.name, declared.parameters, std::move(programs),
                                     isGuarded ? standbyFor(source, declared, options) : nullptr);
    }
  }

  CachedSource source;
  TargetOptions options;
  bool isGuarded;
  std::map<std::string, Entry> entries;
};

Result<Module> Module::parse(std::string text, std::string fileName, int firstLine) {
  NF_ASSIGN(source, CachedSource::parse(std::move(text), std::move(fileName), firstLine));
  return Module(
      std::make_shared<const State>(std::move(source), TargetOptions(), /*isGuarded=*/false));
}

Result<Module> Module::load(const std::string &path) {
  NF_ASSIGN(text, readWholeFile(path, frontend::kMaxSourceBytes));
  return parse(std::move(text), path);
}

Module Module::tuned(SymbolValues schedule, std::string cpu) const {
  TargetOptions options = state_->options;
  options.cpu = std::move(cpu);
  options.schedule = std::move(schedule);
  return Module(std::make_shared<const State>(state_->source, options, state_->isGuarded));
}

Module Module::withPrecision(Precision precision) const {
  TargetOptions options = state_->options;
  options.precision = precision;
  return Module(std::make_shared<const State>(state_->source, options, state_->isGuarded));
}

Module Module::withTape(TapeOptions tape) const {
  TargetOptions options = state_->options;
  options.tape = std::move(tape);
  return Module(std::make_shared<const State>(state_->source, options, state_->isGuarded));
}

Module Module::guarded() const {
  return Module(std::make_shared<const State>(state_->source, state_->options, /*isGuarded=*/true));
}

const Source &Module::source() const { return *state_->source; }

Result<std::shared_ptr<Function>> Module::function(std::string_view name) const {
  NF_ASSIGN(declared, source().function(name));
  return state_->entries.at(declared->name).function;
}

Result<Kernel> Module::kernel(std::string_view name, Device device) const {
  NF_ASSIGN(found, function(name));
  return Kernel(std::move(found), std::move(device));
}

Result<Kernel> Module::compile(std::string_view name, List<std::string> texts,
                               Device device) const {
  NF_ASSIGN(declared, source().function(name));
  NF_ASSIGN(types, parseArgumentTypes(*declared, texts));
  NF_ASSIGN(info, device.info());
  const State::Entry &entry = state_->entries.at(declared->name);
  NF_TRY(entry.programs->expect(types, info));
  return Kernel(entry.function, std::move(device), std::move(types));
}

Result<std::vector<Request>> Module::requests(std::string_view name, List<std::string> types,
                                              const BuildOptions &options) const {
  NF_ASSIGN(typed, Typed::create(state_->source, name, types));
  NF_ASSIGN(requests, typed.requests(options));
  for (Request &request : requests)
    if (std::optional<TunedSchedule> tuned = typed.tunedFor(state_->source, request))
      request.target.schedule = tuned->schedule;
  return std::move(requests);
}

Status Module::addToBundle(Bundle &bundle, std::string_view name, List<std::string> types,
                           const BuildOptions &options) const {
  NF_ASSIGN(typed, Typed::create(state_->source, name, types));
  auto entry = std::ranges::find(bundle.entries, name, &Bundle::Entry::name);
  if (entry != bundle.entries.end() && !haveSameParameters(*entry, *typed.function))
    return invalidArgument("the bundle already has another function called " + entry->name);

  std::vector<Variant> variants;
  // A call with no gradients writes no tape.
  NF_TRY(typed.addVariants(state_->source, {.target = options.target, .examples = options.examples},
                           variants));
  if (options.backward)
    NF_TRY(typed.addVariants(state_->source, options, variants));

  if (entry == bundle.entries.end())
    entry = bundle.entries.insert(entry, {typed.function->name, typed.function->parameters});
  std::ranges::move(variants, std::back_inserter(entry->variants));
  return {};
}

Result<Explanation> Module::explain(std::string_view name, List<std::string> types,
                                    const BuildOptions &options) const {
  NF_ASSIGN(typed, Typed::create(state_->source, name, types));
  NF_ASSIGN(requests, typed.requests({options.target, /*backward=*/true, options.gradients}));
  Explanation explanation;
  for (Request &request : requests) {
    request.example.merge(DeviceInfo::typical(options.target.target).symbols());
    NF_ASSIGN(variant, typed.specialization.compile(state_->source, request,
                                                    typed.tunedFor(state_->source, request)));
    explanation.add(variant.program, request.example, variant.isBackward);
  }
  return explanation;
}

Result<std::vector<TunedPass>> Module::tune(std::string_view name, List<Argument> arguments,
                                            const Device &device,
                                            const TuningOptions &options) const {
  NF_ASSIGN(declared, source().function(name));
  auto passes =
      tuning::tune(state_->source, *declared, state_->options, arguments, device, options);
  state_->entries.at(declared->name).function->forgetPlans();
  return passes;
}

Result<size_t> Module::forgetTuning(std::string_view name) const {
  NF_ASSIGN(declared, source().function(name));
  Result<size_t> count = state_->source.tuned().forget(declared->name);
  state_->entries.at(declared->name).function->forgetPlans();
  return count;
}

} // namespace nf
