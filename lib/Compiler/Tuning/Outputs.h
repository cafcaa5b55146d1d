// All that a call writes, for holding one schedule's results to another's.
#pragma once

#include "normfuse/Runtime/Plan.h"

namespace nf::tuning {

/// Which outputs may differ by rounding. All others must have the same bits.
enum class Leeway : uint8_t {
  None,
  Totals, ///< The gradients that are summed over a batch.
  All,
};

/// The largest error that another order of sums can excuse, if `narrowest` holds some of them.
double roundingBound(DType narrowest);
/// Whether two runs of elements differ only as rounding can make them.
bool agree(DType type, std::string_view got, std::string_view expected, double bound);

class Outputs {
public:
  /// Runs `plan` to learn what to expect. `bound` is the least that rounding is allowed.
  static Result<Outputs> record(const Plan &plan, const Call &call, const Resources &resources,
                                double bound);

  /// Puts back what the call updates.
  Status restore() const;
  /// The same, and spoils what it only writes, so that nothing is right by being left alone.
  Status spoil() const;
  /// The name of an output that is not as expected, if any.
  Result<std::optional<std::string>> firstMismatch(Leeway leeway) const;

private:
  struct Region {
    std::string name;
    DType dtype;
    char *data;
    size_t bytes;
    bool isTotal;
    std::optional<std::string> before; ///< Of one that is updated.
    std::string expected;
  };

  Outputs(Device device, double bound) : device_(std::move(device)), bound_(bound) {}
  Result<std::string> read(const Region &region) const;
  Status write(const Region &region, const std::string &bytes) const;

  Device device_;
  double bound_;
  std::vector<Region> regions_;
};

} // namespace nf::tuning
