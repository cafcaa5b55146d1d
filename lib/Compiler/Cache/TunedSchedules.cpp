// A function has one key, so that one look finds or removes all that is known of it.
#include "TunedSchedules.h"

#include "Digest.h"
#include "Encoding.h"
#include "Identity.h"

#include "normfuse/Compiler/Tuning.h"

#include <bit>

namespace nf {

using cache::decode;
using cache::encode;

std::string scheduleText(const SymbolValues &schedule) {
  std::string text;
  for (const auto &[name, value] : schedule)
    text += (text.empty() ? "" : ",") + name + "=" + std::to_string(value);
  return text.empty() ? "default" : text;
}

std::string TunedSchedule::scopeOf(const Request &request) {
  Request scope = request;
  scope.fixedSizes = scope.example = scope.target.schedule = {};
  // The layouts of cotangents and of running totals are the caller's accident.
  if (scope.backward)
    scope.backward = BackwardRequest{.wanted = request.backward->wanted};
  const bool isForCPU = request.target.target == Target::CPU;
  return cache::digestOf(encode(scope, isForCPU ? cache::processorIdentity() : std::string()));
}

TunedSchedule TunedSchedule::around(const Request &request, const Interface &interface,
                                    SymbolValues sizes, SymbolValues device) {
  for (const Operand &operand : interface.operands)
    if (operand.isPosition)
      sizes.erase(operand.name);
  TunedSchedule tuned{scopeOf(request), sizes, sizes, std::move(device), sizes};
  for (const auto &[name, value] : sizes) {
    if (value == 0 || llvm::is_contained(interface.shapingSizes, name) ||
        interface.fixedSizes.contains(name))
      continue;
    const uint64_t most = std::bit_ceil(static_cast<uint64_t>(value));
    tuned.least[name] = static_cast<int64_t>(most / 2 + 1);
    tuned.most[name] = static_cast<int64_t>(most);
  }
  return tuned;
}

bool TunedSchedule::covers(const SymbolValues &given) const {
  return llvm::all_of(least, [&](const auto &bound) {
    auto size = given.find(bound.first);
    return size != given.end() && bound.second <= size->second &&
           size->second <= most.at(bound.first);
  });
}

std::vector<Condition> TunedSchedule::guards() const {
  std::vector<Condition> guards;
  for (const auto &[name, value] : least) {
    guards.push_back({Condition::Kind::NonNegative, Size::symbol(name) - value});
    guards.push_back({Condition::Kind::NonNegative, most.at(name) - Size::symbol(name)});
  }
  for (const auto &[name, value] : device)
    guards.push_back({Condition::Kind::Zero, Size::symbol(name) - value});
  return guards;
}

std::string TunedSchedule::remark(bool isBackward) const {
  // An explanation marks the remarks of a backward program itself.
  return "tuned: " + scheduleText(schedule) + (isBackward ? "" : " (forward)");
}

TunedSchedules::TunedSchedules(cache::Store store, std::string_view text)
    : store_(std::move(store)), digest_(store_.isOn() ? cache::digestOf(text) : "") {}

std::string TunedSchedules::keyOf(const std::string &function) const {
  // Another compiler makes other code of the same overrides, which nobody has checked or timed.
  return encode(cache::compilerIdentity(), std::string("tuned"), digest_, function);
}

std::vector<TunedSchedule> TunedSchedules::allFor(const Request &request) const {
  std::vector<TunedSchedule> all;
  if (!isOn() || !request.target.schedule.empty())
    return all;
  const std::string scope = TunedSchedule::scopeOf(request);
  auto isInScope = [prefix = encode(scope)](std::string_view label) {
    return label.starts_with(prefix);
  };
  for (const std::string &contents : store_.findAll(keyOf(request.signature.function), isInScope))
    if (TunedSchedule tuned{scope};
        decode(contents, tuned.least, tuned.most, tuned.device, tuned.sizes, tuned.schedule))
      all.push_back(std::move(tuned));
  return all;
}

std::optional<TunedSchedule> TunedSchedules::find(const Request &request, const SymbolValues &sizes,
                                                  const std::optional<SymbolValues> &device) const {
  for (TunedSchedule &tuned : allFor(request))
    if (tuned.covers(sizes) && (!device || tuned.device == *device))
      return std::move(tuned);
  return std::nullopt;
}

Status TunedSchedules::checkWritable() const {
  if (!isOn())
    return {StatusCode::Unavailable, "tuned schedules are kept in the disk cache, which is off; "
                                     "set NORMFUSE_CACHE_DIR to a folder, and its size above 0"};
  const std::string key = keyOf(""); // No function has that name.
  if (store_.add(key, "", "") && store_.remove(key))
    return {};
  return {StatusCode::InvalidFile, "cannot write to the disk cache in " + store_.folder() +
                                       ", where tuned schedules are kept"};
}

Status TunedSchedules::keep(const std::string &function, const TunedSchedule &tuned) const {
  const std::string label = encode(tuned.scope, tuned.least, tuned.most, tuned.device);
  const bool isKept =
      tuned.schedule.empty()
          ? store_.remove(keyOf(function), label).has_value()
          : store_.add(keyOf(function), label,
                       encode(tuned.least, tuned.most, tuned.device, tuned.sizes, tuned.schedule));
  if (isKept)
    return {};
  return {StatusCode::InvalidFile, "cannot keep the schedule " + scheduleText(tuned.schedule) +
                                       " of " + function + " in " + store_.folder()};
}

Result<size_t> TunedSchedules::forget(const std::string &function) const {
  if (std::optional<size_t> count = store_.remove(keyOf(function)))
    return *count;
  return Status(StatusCode::InvalidFile,
                "cannot remove the schedules of " + function + " from " + store_.folder());
}

} // namespace nf
