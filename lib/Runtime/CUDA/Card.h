// One CUDA device behind a driver table: its contexts, modules and memory.
#pragma once

#include "../DeviceBackend.h"

#include "normfuse/Runtime/CUDA/Driver.h"

#include <atomic>
#include <thread>

namespace nf::cuda {

/// Lets this thread do set-up work without spoiling a graph that is being captured.
class RelaxedCapture {
public:
  explicit RelaxedCapture(const Driver &driver) : driver_(driver) {
    driver_.threadExchangeCaptureMode(&mode_);
  }
  RelaxedCapture(const RelaxedCapture &) = delete;
  RelaxedCapture &operator=(const RelaxedCapture &) = delete;
  ~RelaxedCapture() { driver_.threadExchangeCaptureMode(&mode_); }

private:
  const Driver &driver_;
  CaptureMode mode_ = CaptureMode::Relaxed;
};

/// A launch's kernels in one context.
struct LoadedLaunch {
  FunctionHandle kernel = nullptr, fallback = nullptr;
  /// Whether the kernel has given its fallback's results.
  std::atomic<bool> isConfirmed = false;
};

class Card final : public DeviceBackend, public std::enable_shared_from_this<Card> {
public:
  using ContextId = unsigned long long;

  /// Keeps a context current, and then puts back the caller's.
  class Scope {
  public:
    Scope() = default;
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

    ContextHandle context = nullptr;
    ContextId id = 0; ///< Unlike a handle, never used again for another context.

  private:
    friend class Card;
    const Driver *pushedOn_ = nullptr;
  };

  Card(const Driver *driver, int ordinal, bool usesFallbacks);

  Result<DeviceInfo> info() override;
  Result<std::shared_ptr<const LoadedCode>> load(const Program &program,
                                                 ProgramSource &source) override;
  Result<std::shared_ptr<void>> allocate(size_t bytes) override;
  bool isOutOfReach(const void *address) override;
  Result<Loan> lendWorkspace(size_t bytes, Stream stream) override;
  Status copy(void *to, const void *from, size_t bytes, Direction direction) override;
  Status synchronize(Stream stream) override;
  Status download(void *to, const void *from, size_t bytes, Stream stream) override;
  bool isCapturing(Stream stream) override;
  Status enqueueCopy(void *to, const void *from, size_t bytes, bool isFromHost,
                     Stream stream) override;
  Status enqueueZero(void *to, size_t bytes, Stream stream) override;
  std::unique_ptr<Replayer> makeReplayer() override;
  Result<std::vector<Profile::Interval>> time(const Commands &commands, Stream stream) override;

  /// Enters the stream's context. For a default stream that is the caller's if it is on this card,
  /// and otherwise the card's primary context.
  Status enter(Stream stream, Scope &scope);
  /// For each launch, in the scope's context.
  Result<std::vector<LoadedLaunch>> loadKernels(const Program &program, const Scope &scope);
  /// `what` completes "cannot ...".
  Status check(Code code, std::string_view what, std::string_view subject = {}) const;
  const Driver &driver() const { return *driver_; }

  bool usesFallbacks() const { return usesFallbacks_; }
  bool prefersFallbacks() const { return *prefersFallbacks_; }
  /// For good, with a warning the first time.
  void turnToFallbacks(const std::string &why);

private:
  struct Workspace {
    std::mutex mutex;
    std::shared_ptr<void> memory;
    size_t bytes = 0;
    /// For a thread's own default stream: the thread that last had this, and the end of its work.
    uint64_t borrower = 0;
    EventHandle lastUse = nullptr;
  };

  Result<Loan> lendToThread(Workspace &workspace, Stream stream);
  Status open();
  const Status &ensureOpen();
  Status push(ContextHandle context, Scope &scope);
  Result<ContextHandle> primaryContext();
  Result<ModuleHandle> loadModule(const Program &program, const Scope &scope);
  Result<FunctionHandle> loadKernel(ModuleHandle module, const Launch &launch);

  const Driver *driver_;
  bool usesFallbacks_;
  /// One for all the cards of the system's driver.
  std::shared_ptr<std::atomic<bool>> prefersFallbacks_;
  std::once_flag opened_;
  Status openStatus_;
  DeviceHandle handle_ = 0;
  DeviceInfo info_;
  int driverVersion_ = 0, readsHostMemory_ = 0;

  // Modules and workspaces stay until their context goes, since a CUDA graph or a queued launch may
  // still use them when we no longer do.
  std::mutex mutex_;
  ContextHandle primary_ = nullptr;
  std::map<std::pair<ContextId, std::string>, ModuleHandle> modules_;
  std::map<std::tuple<ContextId, Stream, std::thread::id>, Workspace> workspaces_;
};

} // namespace nf::cuda
