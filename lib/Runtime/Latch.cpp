#include "normfuse/Runtime/Latch.h"

#include "DeviceBackend.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace nf {
namespace {

constexpr double kTolerance = 1e-3;

using Position = std::array<int64_t, kMaxRank>;

double elementAt(const TensorView &view, const Position &position) {
  int64_t offset = 0;
  for (int axis = 0; axis < view.rank; ++axis)
    offset += position[axis] * view.strides[axis];
  return loadElement(view.dtype, static_cast<char *>(view.data) + offset * byteWidth(view.dtype));
}

} // namespace

bool isLatchedOff(const Device &device) { return device.backend().isLatchedOff; }

void latchOff(const Device &device, const std::string &why) {
  if (device.kind() != Device::Kind::CPU && !device.backend().isLatchedOff.exchange(true))
    warn(why + "; " + device.name() + " is switched off, and its work goes on on the host");
}

void resetLatch(const Device &device) { device.backend().isLatchedOff = false; }

Status latchOffIfRefused(const Device &device, const Status &failure, Stream stream) {
  if (failure.code() != StatusCode::DeviceError || device.kind() == Device::Kind::CPU)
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
  Position position = {};
  for (int64_t left = got.elementCount(); left > 0; --left) {
    const double actual = elementAt(got, position), expected = elementAt(want, position);
    if (!agrees(actual, expected)) {
      std::ostringstream text;
      text << name;
      for (int axis = 0; axis < got.rank; ++axis)
        text << (axis == 0 ? "[" : ", ") << position[axis];
      text << (got.rank == 0 ? "" : "]") << " is " << actual << " where the host has " << expected;
      return text.str();
    }
    for (int axis = got.rank - 1; axis >= 0 && ++position[axis] == got.sizes[axis]; --axis)
      position[axis] = 0;
  }
  return std::nullopt;
}

} // namespace nf
