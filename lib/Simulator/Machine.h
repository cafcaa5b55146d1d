// The state behind the driver table. Each driver call is a member of the same
// name, which checks what libcuda would.
#pragma once

#include "Launch.h"
#include "Module.h"

#include <utility>

/// Returns the code of a call that failed.
#define NF_SIM_CHECK(call)                                                                         \
  if (::nf::cuda::Code code = (call); code != ::nf::cuda::Code::Success)                           \
  return code

namespace nf::sim {

class Machine {
public:
  explicit Machine(const Options &options);

  /// Held for all below but the card and the ranges.
  std::mutex &mutex() { return mutex_; }

  Options &options() { return options_; }
  RangeTable &ranges() { return ranges_; }

  struct Injections {
    uint64_t launches = 0;
    /// By what `launches` will be with theirs counted.
    std::map<uint64_t, Injection> waiting;
    bool isContextLost = false;
  };
  Injections &injections() { return injections_; }

  /// What the driver keeps for each host thread.
  struct Thread {
    std::vector<cuda::ContextHandle> contexts;
    cuda::CaptureMode captureMode = cuda::CaptureMode::Global;
    std::optional<Fault> fault;
    std::optional<std::vector<LaunchCounts>> counts;
  };
  Thread &thread();

  /// Fails unless `call` may be made now; only a few may come before init.
  cuda::Code admit(std::string_view call);

  // The table's parameter lists name these types unqualified.
  using Code = cuda::Code;
  using DeviceHandle = cuda::DeviceHandle;
  using DevicePointer = cuda::DevicePointer;
  using ContextHandle = cuda::ContextHandle;
  using ModuleHandle = cuda::ModuleHandle;
  using FunctionHandle = cuda::FunctionHandle;
  using StreamHandle = cuda::StreamHandle;
  using EventHandle = cuda::EventHandle;
  using GraphHandle = cuda::GraphHandle;
  using GraphExecHandle = cuda::GraphExecHandle;
  using GraphNodeHandle = cuda::GraphNodeHandle;
  using KernelNodeParameters = cuda::KernelNodeParameters;
  using DeviceAttribute = cuda::DeviceAttribute;
  using FunctionAttribute = cuda::FunctionAttribute;
  using PointerAttribute = cuda::PointerAttribute;
  using JitOption = cuda::JitOption;
  using CaptureStatus = cuda::CaptureStatus;
  using CaptureMode = cuda::CaptureMode;
  using LaunchConfig = cuda::LaunchConfig;
  using EncodedTensorMap = cuda::EncodedTensorMap;
  using TensorMapType = cuda::TensorMapType;
  using TensorMapInterleave = cuda::TensorMapInterleave;
  using TensorMapSwizzle = cuda::TensorMapSwizzle;
  using TensorMapPromotion = cuda::TensorMapPromotion;
  using TensorMapFill = cuda::TensorMapFill;

#define NF_SIM_DECLARE(member, symbol, parameters) Code member parameters;
  NF_CUDA_DRIVER_CALLS(NF_SIM_DECLARE)
#undef NF_SIM_DECLARE

private:
  struct Context {
    DeviceHandle device = 0;
    /// A primary context has a new id each time that it comes to life.
    uint64_t id = 0;
    unsigned references = 0;
  };
  struct Function {
    std::shared_ptr<const Module> module;
    const Kernel *kernel = nullptr;
    uint64_t context = 0;
    unsigned maxDynamicSharedBytes = 0;
    bool allowsLargeClusters = false;
  };
  struct LoadedModule {
    uint64_t context = 0;
    std::vector<FunctionHandle> functions;
  };
  /// Done at once, or kept in a graph.
  using Work = std::function<Code()>;
  struct Node {
    GraphNodeHandle handle = nullptr;
    Work work;
    /// Of a kernel, as it was captured.
    LaunchShape shape;
    uint64_t context = 0; ///< Zero for any other work.
  };
  struct Executable {
    GraphHandle source = nullptr;
    std::vector<Node> nodes;
  };
  struct Stream {
    ContextHandle context = nullptr;
    CaptureStatus status = CaptureStatus::None;
    CaptureMode mode = CaptureMode::Global;
    const Thread *capturer = nullptr;
    std::vector<Node> captured;
  };
  struct Event {};

  /// Handles are never reused, so a stale one is always found out.
  template <typename Handle>
  Handle newHandle() {
    return reinterpret_cast<Handle>(nextHandle_ += 16); // NOLINT(performance-no-int-to-ptr)
  }
  template <typename Handle, typename T>
  Handle add(std::map<Handle, T> &objects, T object) {
    auto handle = newHandle<Handle>();
    objects[handle] = std::move(object);
    return handle;
  }
  /// Null after failing with `code`.
  template <typename Handle, typename T>
  T *find(std::map<Handle, T> &objects, Handle handle, Code code = Code::InvalidHandle) {
    auto found = objects.find(handle);
    if (found != objects.end())
      return &found->second;
    fail(code, "the handle is not that of a live object");
    return nullptr;
  }
  template <typename Handle, typename T>
  Code destroy(std::map<Handle, T> &objects, Handle handle) {
    if (!find(objects, handle))
      return Code::InvalidHandle;
    objects.erase(handle);
    return Code::Success;
  }

  Code fail(Code code, std::string why, FaultKind kind = FaultKind::InvalidCall);
  Code checkDevice(DeviceHandle device);
  /// Null after failing with Code::InvalidContext.
  Context *currentContext();
  /// Null for a default stream, which is not kept.
  Code findStream(StreamHandle handle, Stream *&stream);
  Code enqueue(StreamHandle handle, Work work) {
    return enqueue(handle, Node{nullptr, std::move(work)});
  }
  Code enqueue(StreamHandle handle, Node node);
  /// Allocating and waiting break a capture, unless the modes allow them.
  Code checkNotCapturing(std::string_view what);
  Code checkMemory(DevicePointer pointer, size_t bytes, Use use);
  void markWritten(DevicePointer pointer, size_t bytes);

  Code checkLaunch(const Function &function, LaunchShape &shape);
  Code checkCluster(const Function &function, LaunchShape &shape);
  /// Checks a launch, and fills in the rest of a node that has its shape and context.
  Code bindLaunch(FunctionHandle handle, void **parameters, void **extra, Node &node);
  Code runLaunch(const LaunchRequest &request);

  std::mutex mutex_;
  Options options_;
  RangeTable ranges_;
  Injections injections_;
  bool initialized_ = false;
  uintptr_t nextHandle_ = 0x1000;
  uint64_t lastContextId_ = 0;

  /// By a number that no later thread has, as a thread's id may be reused.
  std::map<uint64_t, Thread> threads_;
  std::vector<ContextHandle> primaryContexts_;
  std::map<ContextHandle, Context> contexts_;
  /// Their ids among the ranges.
  std::map<DevicePointer, uint64_t> allocations_;
  std::map<ModuleHandle, LoadedModule> modules_;
  std::map<FunctionHandle, Function> functions_;
  std::map<StreamHandle, Stream> streams_;
  std::map<EventHandle, Event> events_;
  std::map<GraphHandle, std::vector<Node>> graphs_;
  std::map<GraphExecHandle, Executable> executables_;
};

} // namespace nf::sim
