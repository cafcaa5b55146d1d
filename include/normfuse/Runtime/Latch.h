// A device that gave a wrong result or refused a launch is switched off for the process. Only code
// that checks itself heeds the latch; a plain Kernel runs where it was told to.
#pragma once

#include "normfuse/Runtime/Device.h"
#include "normfuse/Runtime/Warnings.h"

namespace nf {

/// One atomic load. Never true of the CPU.
bool isLatchedOff(const Device &device);
/// The first call for a device gives one warning, which starts with `why`. See warn() on locks.
void latchOff(const Device &device, const std::string &why);
/// For tests: switches the device on again.
void resetLatch(const Device &device);

/// Judges a failed call on `stream`, and waits for that stream. If the device only refused, its
/// memory can still be read: it is latched off, and the result is ok. Any other failure, such as a
/// bad argument or a lost context, is returned.
Status latchOffIfRefused(const Device &device, const Status &failure, Stream stream = nullptr);

/// Whether |got - want| <= 1e-3 * max(1, |want|), or neither is finite.
bool agrees(double got, double want);
/// The first element that does not agree, as `y[2, 5] is 3 where the host has 1`. The views are
/// in host memory and have one shape.
std::optional<std::string> findDisagreement(std::string_view name, const TensorView &got,
                                            const TensorView &want);

} // namespace nf
