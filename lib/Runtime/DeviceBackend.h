// What each kind of device implements.
#pragma once

#include "Commands.h"

#include "normfuse/Runtime/Function.h"
#include "normfuse/Runtime/Profile.h"

#include <atomic>
#include <mutex>

namespace nf {

class Guard;

/// A program's code, ready on one device.
class LoadedCode {
public:
  virtual ~LoadedCode() = default;
  /// `values` has the address, or a scalar's bits, of each of the plan's slots.
  virtual Status run(const Plan &plan, std::span<const int64_t> values, Stream stream) const = 0;
  virtual Status warmUp(const Plan &plan) const = 0;
  /// Runs a launch that packs a constant. Only programs for the CPU have those.
  virtual void pack(const Plan::Step &step, std::span<const int64_t> values) const {}
  virtual const Guard *guard() const { return nullptr; }
};

/// A workspace that is the borrower's for as long as this lives.
struct Loan {
  std::shared_ptr<void> memory;
  std::unique_lock<std::mutex> lock;
};

/// The defaults are those of a device that works on host memory.
class DeviceBackend {
public:
  enum class Direction { ToDevice, ToHost };

  DeviceBackend(Device::Kind kind, int ordinal) : kind(kind), ordinal(ordinal) {}
  virtual ~DeviceBackend() = default;

  virtual Result<DeviceInfo> info() = 0;
  /// The result must not outlive this or `program`.
  virtual Result<std::shared_ptr<const LoadedCode>> load(const Program &program,
                                                         ProgramSource &source) = 0;
  /// The part of info() that can change between calls.
  virtual int64_t currentThreads() const { return 0; }
  virtual sim::Simulator *simulator() { return nullptr; }

  virtual Result<std::shared_ptr<void>> allocate(size_t bytes);
  /// True only if a kernel would certainly fault at `address`.
  virtual bool isOutOfReach(const void *address) { return false; }
  virtual Result<Loan> lendWorkspace(size_t bytes, Stream stream);
  virtual Status copy(void *to, const void *from, size_t bytes, Direction direction);
  virtual Status synchronize(Stream stream) { return {}; }
  /// Copies to the host after the work on `stream`, and waits for no other.
  virtual Status download(void *to, const void *from, size_t bytes, Stream stream) {
    return copy(to, from, bytes, Direction::ToHost);
  }
  /// Whether launches on `stream` go into a graph instead of running.
  virtual bool isCapturing(Stream stream) { return false; }

  /// These take their turn on the stream. Host memory that is not pinned is read at once.
  virtual Status enqueueCopy(void *to, const void *from, size_t bytes, bool isFromHost,
                             Stream stream);
  virtual Status enqueueZero(void *to, size_t bytes, Stream stream);
  virtual std::unique_ptr<Replayer> makeReplayer() { return std::make_unique<Replayer>(); }
  /// Runs the commands and waits. Gives a time for each, or none at all.
  virtual Result<std::vector<Profile::Interval>> time(const Commands &commands, Stream stream);

  const Device::Kind kind;
  const int ordinal;
  std::atomic<bool> isLatchedOff = false;
};

std::shared_ptr<DeviceBackend> makeCPUBackend(std::shared_ptr<ThreadPool> pool);
/// With no driver, the system's is opened at the first use. With no use of fallbacks, a launch
/// always runs its own kernel, unchecked.
std::shared_ptr<DeviceBackend> makeCUDABackend(const cuda::Driver *driver, int ordinal,
                                               bool usesFallbacks = true);
std::shared_ptr<DeviceBackend> makeSimulatorBackend(const sim::Options &options);

} // namespace nf
