// The schedules that tuning found, in the disk cache.
#pragma once

#include "Store.h"

#include "normfuse/Compiler/Pipeline.h"

namespace nf {

/// The overrides for one program of a function, on one device, for a class of sizes.
struct TunedSchedule {
  /// The scopeOf the requests that it serves.
  std::string scope;
  /// The class: the bounds of each size.
  SymbolValues least, most;
  SymbolValues device; ///< As DeviceInfo::symbols gives it.
  SymbolValues sizes;  ///< Those of the call that was timed.
  SymbolValues schedule;

  /// All of a request that a schedule is tuned for, but its sizes and its device.
  static std::string scopeOf(const Request &request);
  /// A size that shapes the schedule is a class of its own. Any other shares one with those that
  /// round up to the same power of two.
  static TunedSchedule around(const Request &request, const Interface &interface,
                              SymbolValues sizes, SymbolValues device);

  /// Whether every size of the class is given, and within its bounds.
  bool covers(const SymbolValues &given) const;
  /// The class and the device, for a program that the runtime chooses.
  std::vector<Condition> guards() const;
  /// What `explain` says of a program that has it.
  std::string remark(bool isBackward) const;
};

/// Those of one source. Its name and place do not matter, so that any path to a file finds them.
class TunedSchedules {
public:
  TunedSchedules() = default;
  TunedSchedules(cache::Store store, std::string_view text);
  bool isOn() const { return store_.isOn(); }

  /// For any sizes and device, in a fixed order. There are none for a request with overrides.
  std::vector<TunedSchedule> allFor(const Request &request) const;
  /// With no device, the first of any device.
  std::optional<TunedSchedule> find(const Request &request, const SymbolValues &sizes,
                                    const std::optional<SymbolValues> &device) const;
  /// Tries it, so that no search is made in vain.
  Status checkWritable() const;
  /// Replaces that of the same scope, class and device. An empty schedule only removes it.
  Status keep(const std::string &function, const TunedSchedule &tuned) const;
  /// Gives how many there were.
  Result<size_t> forget(const std::string &function) const;

private:
  std::string keyOf(const std::string &function) const;

  cache::Store store_{CacheOptions()};
  std::string digest_;
};

} // namespace nf
