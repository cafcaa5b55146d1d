#include "Outputs.h"

#include "../../Runtime/DeviceBackend.h"

#include "normfuse/Runtime/Binding.h"

#include <algorithm>
#include <cmath>

namespace nf::tuning {
namespace {

/// A NaN in every float type.
constexpr char kSpoiled = '\xff';

int64_t elementsOf(const Plan::Slot &slot) {
  return slot.operand ? slot.extent.bytes() / byteWidth(slot.operand->dtype) : 0;
}

} // namespace

double roundingBound(DType narrowest) {
  return narrowest == DType::BF16  ? 0x1p-5
         : narrowest == DType::F16 ? 0x1p-8
         : narrowest == DType::F32 ? 1e-4
                                   : 1e-11;
}

bool agree(DType type, std::string_view got, std::string_view expected, double bound) {
  const size_t width = byteWidth(type), count = expected.size() / width;
  auto isSame = [&](size_t i) {
    return got.substr(i * width, width) == expected.substr(i * width, width);
  };
  if (!isFloat(type)) { // A mask or a quantised number flips where a value lies on an edge.
    size_t flipped = 0;
    for (size_t i = 0; i < count; ++i)
      flipped += isSame(i) ? 0 : 1;
    return flipped <= count / 100;
  }
  long double squares = 0;
  for (size_t i = 0; i < count; ++i)
    if (const long double value = loadElement(type, &expected[i * width]); std::isfinite(value))
      squares += value * value;
  const auto typical = static_cast<double>(std::sqrt(squares / std::max<size_t>(count, 1)));
  for (size_t i = 0; i < count; ++i) {
    if (isSame(i))
      continue;
    const double a = loadElement(type, &got[i * width]);
    const double b = loadElement(type, &expected[i * width]);
    const bool isNear = std::isfinite(b) && std::abs(a - b) <= bound * (std::abs(b) + typical);
    if (!isNear && !(std::isnan(a) && std::isnan(b)))
      return false;
  }
  return true;
}

Result<Outputs> Outputs::record(const Plan &plan, const Call &call, const Resources &resources,
                                double bound) {
  Outputs outputs(plan.device(), bound);
  int64_t largest = 0;
  for (const Plan::Slot &slot : plan.slots())
    largest = std::max(largest, elementsOf(slot));
  for (const Plan::Slot &slot : plan.slots()) {
    if (elementsOf(slot) == 0)
      continue;
    const Operand &operand = *slot.operand;
    if (isFloat(operand.dtype))
      outputs.bound_ = std::max(outputs.bound_, roundingBound(operand.dtype));
    if (!operand.isWritten)
      continue;
    char *start = slot.home == Plan::Slot::Home::Tape
                      ? static_cast<char *>(resources.tape.data) + slot.offset
                      : static_cast<char *>(call.find(operand)->tensor.data);
    Region &region = outputs.regions_.emplace_back(
        Region{describe(operand), operand.dtype, start + slot.extent.begin,
               static_cast<size_t>(slot.extent.bytes()),
               operand.role == Operand::Role::Gradient && elementsOf(slot) < largest});
    if (isNewOutput(operand))
      continue;
    NF_ASSIGN(before, outputs.read(region));
    region.before = std::move(before);
  }
  NF_TRY(outputs.spoil());
  NF_TRY(plan.run(call, resources));
  for (Region &region : outputs.regions_) {
    NF_ASSIGN(expected, outputs.read(region));
    region.expected = std::move(expected);
  }
  return std::move(outputs);
}

Result<std::string> Outputs::read(const Region &region) const {
  std::string bytes(region.bytes, '\0');
  NF_TRY(device_.synchronize());
  NF_TRY(device_.backend().copy(bytes.data(), region.data, region.bytes,
                                DeviceBackend::Direction::ToHost));
  return bytes;
}

Status Outputs::write(const Region &region, const std::string &bytes) const {
  NF_TRY(device_.synchronize());
  return device_.backend().copy(region.data, bytes.data(), region.bytes,
                                DeviceBackend::Direction::ToDevice);
}

Status Outputs::restore() const {
  for (const Region &region : regions_)
    if (region.before)
      NF_TRY(write(region, *region.before));
  return {};
}

Status Outputs::spoil() const {
  for (const Region &region : regions_)
    if (!region.before)
      NF_TRY(write(region, std::string(region.bytes, kSpoiled)));
  return restore();
}

Result<std::optional<std::string>> Outputs::firstMismatch(Leeway leeway) const {
  for (const Region &region : regions_) {
    NF_ASSIGN(got, read(region));
    const bool mayRound = leeway == Leeway::All || (leeway == Leeway::Totals && region.isTotal);
    if (got != region.expected && !(mayRound && agree(region.dtype, got, region.expected, bound_)))
      return std::optional(region.name);
  }
  return std::optional<std::string>();
}

} // namespace nf::tuning
