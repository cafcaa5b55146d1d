#include "Card.h"

#include <bit>
#include <cstdio>

namespace nf::cuda {
namespace {

constexpr uintptr_t kPerThreadStream = 2;
constexpr int64_t kSharedBytesWithoutOptIn = 48 * 1024;
constexpr int64_t kPortableClusterSize = 8;
/// Our PTX for sm_90a is of version 8.1, which came with CUDA 12.1.
constexpr int kLeastDriverForSM90A = 12010;

/// Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD belong to whichever context is current.
bool isDefault(Stream stream) { return reinterpret_cast<uintptr_t>(stream) <= kPerThreadStream; }

std::shared_ptr<std::atomic<bool>> preferenceFor(const Driver *driver) {
  static const auto *system = new std::shared_ptr(std::make_shared<std::atomic<bool>>());
  return driver ? std::make_shared<std::atomic<bool>>() : *system;
}

} // namespace

Card::Scope::~Scope() {
  ContextHandle popped = nullptr;
  if (pushedOn_)
    pushedOn_->ctxPopCurrent(&popped);
}

Card::Card(const Driver *driver, int ordinal, bool usesFallbacks)
    : DeviceBackend(Device::Kind::CUDA, ordinal), driver_(driver), usesFallbacks_(usesFallbacks),
      prefersFallbacks_(preferenceFor(driver)) {}

void Card::turnToFallbacks(const std::string &why) {
  if (!prefersFallbacks_->exchange(true))
    std::fprintf(stderr, "normfuse: warning: %s; slower kernels are used from now on\n",
                 why.c_str());
}

Status Card::check(Code code, std::string_view what, std::string_view subject) const {
  if (code == Code::Success)
    return {};
  return {code == Code::OutOfMemory ? StatusCode::OutOfMemory : StatusCode::DeviceError,
          "cannot " + std::string(what).append(subject) + " on CUDA device " +
              std::to_string(ordinal) + ": " + driver_->describe(code)};
}

Status Card::open() {
  auto unavailable = [&](const std::string &why) {
    return Status(StatusCode::Unavailable,
                  "device cuda:" + std::to_string(ordinal) + " is not available: " + why);
  };
  std::string error;
  if (!driver_ && !(driver_ = systemDriver(error)))
    return unavailable(error);
  if (Code code = driver_->init(0); code != Code::Success)
    return unavailable(driver_->describe(code));
  int count = 0;
  NF_TRY(check(driver_->deviceGetCount(&count), "count the devices"));
  if (ordinal < 0 || ordinal >= count)
    return unavailable("the driver finds " + std::to_string(count) + " device(s)");
  NF_TRY(check(driver_->deviceGet(&handle_, ordinal), "get a handle"));
  NF_TRY(check(driver_->driverGetVersion(&driverVersion_), "read the driver's version"));

  int major = 0, minor = 0, multiprocessors = 0, sharedBytes = 0;
  for (auto [value, attribute] :
       {std::pair(&major, DeviceAttribute::ComputeCapabilityMajor),
        std::pair(&minor, DeviceAttribute::ComputeCapabilityMinor),
        std::pair(&multiprocessors, DeviceAttribute::MultiprocessorCount),
        std::pair(&sharedBytes, DeviceAttribute::MaxSharedMemoryPerBlockOptin)})
    NF_TRY(check(driver_->deviceGetAttribute(value, attribute, handle_), "read an attribute"));
  if (major < 8)
    return unavailable("its compute capability is " + std::to_string(major) + "." +
                       std::to_string(minor) + ", and normfuse needs 8.0 or later");
  if (multiprocessors < 1)
    return unavailable("it has no multiprocessors");
  // PTX for sm_90a runs on 9.0 alone; the driver translates sm_80 for every later card.
  bool runsSM90A = major == 9 && minor == 0 && driverVersion_ >= kLeastDriverForSM90A;
  info_ = {runsSM90A ? Target::SM90A : Target::SM80, multiprocessors, sharedBytes};
  if (driver_->deviceGetAttribute(&readsHostMemory_, DeviceAttribute::PageableMemoryAccess,
                                  handle_) != Code::Success)
    readsHostMemory_ = 0;
  return {};
}

const Status &Card::ensureOpen() {
  std::call_once(opened_, [&] { openStatus_ = open(); });
  return openStatus_;
}

Result<DeviceInfo> Card::info() {
  NF_TRY(ensureOpen());
  return info_;
}

Result<ContextHandle> Card::primaryContext() {
  std::lock_guard lock(mutex_);
  if (!primary_)
    NF_TRY(check(driver_->primaryCtxRetain(&primary_, handle_), "retain the primary context"));
  return primary_;
}

Status Card::push(ContextHandle context, Scope &scope) {
  if (context == scope.context)
    return {};
  NF_TRY(check(driver_->ctxPushCurrent(context), "enter a context"));
  scope.context = context;
  scope.pushedOn_ = driver_;
  return {};
}

Status Card::enter(Stream stream, Scope &scope) {
  NF_TRY(ensureOpen());
  NF_TRY(check(driver_->ctxGetCurrent(&scope.context), "find the current context"));
  if (!isDefault(stream)) {
    ContextHandle owner = nullptr;
    NF_TRY(check(driver_->streamGetCtx(static_cast<StreamHandle>(stream), &owner),
                 "find the stream's context"));
    NF_TRY(push(owner, scope));
  }
  DeviceHandle current = 0;
  if (scope.context)
    NF_TRY(check(driver_->ctxGetDevice(&current), "find the context's device"));
  if (!scope.context || current != handle_) {
    if (!isDefault(stream))
      return invalidArgument("the stream belongs to another device than cuda:" +
                             std::to_string(ordinal));
    NF_ASSIGN(primary, primaryContext());
    NF_TRY(push(primary, scope));
  }
  return check(driver_->ctxGetId(scope.context, &scope.id), "identify the context");
}

Result<ModuleHandle> Card::loadModule(const Program &program, const Scope &scope) {
  std::pair key(scope.id, program.code);
  std::lock_guard lock(mutex_);
  if (auto found = modules_.find(key); found != modules_.end())
    return found->second;

  char log[4096] = {};
  JitOption options[] = {JitOption::ErrorLogBuffer, JitOption::ErrorLogBufferSizeBytes};
  void *values[] = {log, reinterpret_cast<void *>(sizeof log - 1)};
  ModuleHandle module = nullptr;
  Code code = driver_->moduleLoadDataEx(&module, program.code.c_str(), 2, options, values);
  if (Status status = check(code, "load the PTX of ", program.function); !status) {
    std::string message = status.message();
    if (code == Code::UnsupportedPtxVersion)
      message += "; the driver is for CUDA " + std::to_string(driverVersion_ / 1000) + "." +
                 std::to_string(driverVersion_ % 1000 / 10) + " and needs an update";
    if (log[0] != '\0' && message.find(log) == std::string::npos)
      message.append("\n").append(log);
    return Status(status.code(), message);
  }
  return modules_[std::move(key)] = module;
}

Result<FunctionHandle> Card::loadKernel(ModuleHandle module, const Launch &launch) {
  FunctionHandle kernel = nullptr;
  NF_TRY(check(driver_->moduleGetFunction(&kernel, module, launch.kernel.c_str()), "find ",
               launch.kernel));
  // Reading an attribute also finishes a lazy load now, rather than in the first launch.
  int staticBytes = 0;
  NF_TRY(check(driver_->funcGetAttribute(&staticBytes, FunctionAttribute::SharedSizeBytes, kernel),
               "inspect ", launch.kernel));
  if (staticBytes + launch.sharedBytes > kSharedBytesWithoutOptIn)
    NF_TRY(check(driver_->funcSetAttribute(kernel, FunctionAttribute::MaxDynamicSharedSizeBytes,
                                           static_cast<int>(launch.sharedBytes)),
                 "reserve " + std::to_string(launch.sharedBytes) + " bytes of shared memory for ",
                 launch.kernel));
  if (launch.cluster > kPortableClusterSize)
    NF_TRY(check(
        driver_->funcSetAttribute(kernel, FunctionAttribute::NonPortableClusterSizeAllowed, 1),
        "allow large clusters for ", launch.kernel));
  return kernel;
}

Result<std::vector<LoadedLaunch>> Card::loadKernels(const Program &program, const Scope &scope) {
  RelaxedCapture relaxed(*driver_);
  NF_ASSIGN(module, loadModule(program, scope));
  std::vector<LoadedLaunch> loaded(program.launches.size());
  for (size_t i = 0; i < loaded.size(); ++i) {
    const Launch &launch = program.launches[i];
    if (usesFallbacks_ && !launch.fallback.empty()) {
      NF_ASSIGN(fallback, loadKernel(module, launch.fallback.front()));
      loaded[i].fallback = fallback;
    }
    if (Result<FunctionHandle> kernel = loadKernel(module, launch))
      loaded[i].kernel = *kernel;
    else if (loaded[i].fallback)
      turnToFallbacks(kernel.status().message());
    else
      return kernel.status();
  }
  return loaded;
}

Result<std::shared_ptr<void>> Card::allocate(size_t bytes) {
  Scope scope;
  NF_TRY(enter(nullptr, scope));
  RelaxedCapture relaxed(*driver_);
  DevicePointer address = 0;
  NF_TRY(check(driver_->memAlloc(&address, bytes), "allocate ", std::to_string(bytes) + " bytes"));
  auto release = [card = shared_from_this(), address](void *) {
    Scope scope;
    if (!card->enter(nullptr, scope))
      return;
    RelaxedCapture relaxed(*card->driver_);
    card->driver_->memFree(address);
  };
  return std::shared_ptr<void>(reinterpret_cast<void *>(address), release);
}

bool Card::isOutOfReach(const void *address) {
  Scope scope;
  if (!enter(nullptr, scope) || readsHostMemory_ != 0)
    return false;
  MemoryType type{};
  return driver_->pointerGetAttribute(&type, PointerAttribute::MemoryType,
                                      reinterpret_cast<DevicePointer>(address)) ==
         Code::InvalidValue;
}

/// A thread inherits the workspace of one that had its id, whose stream may still be at work.
Result<Loan> Card::lendToThread(Workspace &workspace, Stream stream) {
  static std::atomic<uint64_t> threads;
  thread_local const uint64_t serial = ++threads;
  if (workspace.borrower != serial) {
    RelaxedCapture relaxed(*driver_);
    NF_TRY(workspace.lastUse
               ? check(driver_->eventSynchronize(workspace.lastUse), "wait for a workspace")
               : check(driver_->eventCreate(&workspace.lastUse, 0), "make an event"));
    workspace.borrower = serial;
  }
  auto markEnd = [this, stream, event = workspace.lastUse](void *) {
    // This fails only if the context is lost, and then nothing more runs in it.
    if (Scope scope; enter(stream, scope).ok())
      driver_->eventRecord(event, static_cast<StreamHandle>(stream));
  };
  return Loan{{workspace.memory.get(), markEnd}};
}

Result<Loan> Card::lendWorkspace(size_t bytes, Stream stream) {
  Scope scope;
  NF_TRY(enter(stream, scope));
  CaptureStatus capture = CaptureStatus::None;
  NF_TRY(check(driver_->streamIsCapturing(static_cast<StreamHandle>(stream), &capture),
               "query the stream"));
  if (capture != CaptureStatus::None)
    return invalidArgument("a call that is captured in a CUDA graph needs a workspace from its "
                           "caller; this one takes " +
                           std::to_string(bytes) + " bytes");

  // A stream runs one call's launches before the next one's, as long as they are not interleaved.
  bool isPerThread = reinterpret_cast<uintptr_t>(stream) == kPerThreadStream;
  std::unique_lock cardLock(mutex_);
  Workspace &workspace =
      workspaces_[{scope.id, stream, isPerThread ? std::this_thread::get_id() : std::thread::id()}];
  cardLock.unlock();
  std::unique_lock lock(workspace.mutex);
  if (workspace.bytes < bytes) {
    // Growing by powers of two bounds what the smaller ones, which are never freed, can add up to.
    RelaxedCapture relaxed(*driver_);
    DevicePointer address = 0;
    NF_TRY(check(driver_->memAlloc(&address, std::bit_ceil(bytes)), "allocate a workspace"));
    workspace.memory = {reinterpret_cast<void *>(address), [](void *) {}};
    workspace.bytes = std::bit_ceil(bytes);
  }
  if (isPerThread)
    return lendToThread(workspace, stream);
  return Loan{workspace.memory, std::move(lock)};
}

Status Card::copy(void *to, const void *from, size_t bytes, Direction direction) {
  Scope scope;
  NF_TRY(enter(nullptr, scope));
  if (direction == Direction::ToHost)
    return check(driver_->memcpyDtoH(to, reinterpret_cast<DevicePointer>(from), bytes),
                 "copy to the host");
  NF_TRY(check(driver_->memcpyHtoD(reinterpret_cast<DevicePointer>(to), from, bytes),
               "copy from the host"));
  // A copy from pageable memory may return before it lands, and other streams need not wait for it.
  return synchronize(nullptr);
}

Status Card::synchronize(Stream stream) {
  Scope scope;
  NF_TRY(enter(stream, scope));
  RelaxedCapture relaxed(*driver_);
  return check(driver_->streamSynchronize(static_cast<StreamHandle>(stream)),
               "finish the stream's work");
}

Status Card::download(void *to, const void *from, size_t bytes, Stream stream) {
  Scope scope;
  NF_TRY(enter(stream, scope));
  RelaxedCapture relaxed(*driver_);
  NF_TRY(check(driver_->memcpyDtoHAsync(to, reinterpret_cast<DevicePointer>(from), bytes,
                                        static_cast<StreamHandle>(stream)),
               "copy to the host"));
  return synchronize(stream);
}

Status Card::enqueueCopy(void *to, const void *from, size_t bytes, bool isFromHost, Stream stream) {
  Scope scope;
  NF_TRY(enter(stream, scope));
  auto target = reinterpret_cast<DevicePointer>(to);
  auto *handle = static_cast<StreamHandle>(stream);
  if (isFromHost)
    return check(driver_->memcpyHtoDAsync(target, from, bytes, handle), "copy from the host");
  return check(
      driver_->memcpyDtoDAsync(target, reinterpret_cast<DevicePointer>(from), bytes, handle),
      "copy a tensor");
}

Status Card::enqueueZero(void *to, size_t bytes, Stream stream) {
  Scope scope;
  NF_TRY(enter(stream, scope));
  return check(driver_->memsetD8Async(reinterpret_cast<DevicePointer>(to), 0, bytes,
                                      static_cast<StreamHandle>(stream)),
               "clear a tensor");
}

Result<std::vector<Profile::Interval>> Card::time(const Commands &commands, Stream stream) {
  Scope scope;
  NF_TRY(enter(stream, scope));
  auto destroy = [this](EventHandle event) { driver_->eventDestroy(event); };
  std::vector<std::unique_ptr<OpaqueEvent, decltype(destroy)>> events;
  while (events.size() <= commands.size()) {
    EventHandle event = nullptr;
    NF_TRY(check(driver_->eventCreate(&event, 0), "make an event"));
    events.emplace_back(event, destroy);
  }
  for (size_t index = 0; index < events.size(); ++index) {
    NF_TRY(check(driver_->eventRecord(events[index].get(), static_cast<StreamHandle>(stream)),
                 "record an event"));
    if (index < commands.size())
      NF_TRY(commands.run(index, stream));
  }
  NF_TRY(synchronize(stream));

  std::vector<Profile::Interval> times;
  double start = 0;
  for (size_t index = 0; index < commands.size(); ++index) {
    float milliseconds = 0;
    Code code =
        driver_->eventElapsedTime(&milliseconds, events[index].get(), events[index + 1].get());
    if (code == Code::NotSupported) // The simulator's driver has no clock.
      break;
    NF_TRY(check(code, "time an entry"));
    times.push_back({start, milliseconds / 1e3});
    start += times.back().length;
  }
  return times;
}

} // namespace nf::cuda

std::shared_ptr<nf::DeviceBackend> nf::makeCUDABackend(const cuda::Driver *driver, int ordinal,
                                                       bool usesFallbacks) {
  return std::make_shared<cuda::Card>(driver, ordinal, usesFallbacks);
}
