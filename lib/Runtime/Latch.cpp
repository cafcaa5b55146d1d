#include "normfuse/Runtime/Latch.h"

#include "DeviceBackend.h"
#include "Guard/Elements.h"

#include <algorithm>
#include <cmath>

namespace nf {
namespace {

constexpr double kTolerance = 1e-3;

} // namespace

bool isLatchedOff(const Device &device) { return device.backend().isLatchedOff; }

void latchOff(const Device &device, const std::string &why) {
  if (device.kind() != Device::Kind::CPU && !device.backend().isLatchedOff.exchange(true))
    warn(why + "; " + device.name() + " is switched off, and its work goes on on the host");
}

void resetLatch(const Device &device) { device.backend().isLatchedOff = false; }

Status latchOffIfRefused(const Device &device, const Status &failure, Stream stream) {
  if ((failure.code() != StatusCode::DeviceError && failure.code() != StatusCode::OutOfMemory) ||
      device.kind() == Device::Kind::CPU)
    return failure;
  // An error that spoils a context is returned by every later call, and no other error is.
  if (!device.synchronize(stream))
    return {StatusCode::DeviceError,
            "the context of " + device.name() +
                " is lost, with all that was in its memory: " + failure.message()};
  latchOff(device, failure.message());
  return {};
}

bool agrees(double got, double want) {
  if (!std::isfinite(got) || !std::isfinite(want))
    return !std::isfinite(got) && !std::isfinite(want);
  return std::abs(got - want) <= kTolerance * std::max(1.0, std::abs(want));
}

std::optional<std::string> findDisagreement(std::string_view name, const TensorView &got,
                                            const TensorView &want) {
  if (!std::ranges::equal(got.shape(), want.shape()))
    return std::string(name) + " is " + got.str() + " where the host has " + want.str();
  for (int64_t element = 0, count = got.elementCount(); element < count; ++element)
    if (!agrees(guard::valueOf(got, element), guard::valueOf(want, element)))
      return guard::describeDifference(name, got, want, element);
  return std::nullopt;
}

} // namespace nf
