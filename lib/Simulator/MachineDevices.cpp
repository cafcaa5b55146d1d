// Errors, devices, contexts and memory.
#include "Machine.h"
#include "Message.h"

#include <atomic>
#include <cstdio>

namespace nf::sim {
namespace {

using cuda::Code;

struct CodeText {
  Code code;
  const char *name, *text;
};

constexpr CodeText kCodes[] = {
    {Code::Success, "CUDA_SUCCESS", "no error"},
    {Code::InvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {Code::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {Code::NotInitialized, "CUDA_ERROR_NOT_INITIALIZED", "not initialised"},
    {Code::Deinitialized, "CUDA_ERROR_DEINITIALIZED", "shutting down"},
    {Code::NoDevice, "CUDA_ERROR_NO_DEVICE", "no device"},
    {Code::InvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "invalid device"},
    {Code::InvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "invalid context"},
    {Code::NoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU", "wrong target"},
    {Code::InvalidPtx, "CUDA_ERROR_INVALID_PTX", "invalid PTX"},
    {Code::UnsupportedPtxVersion, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "PTX too new"},
    {Code::InvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "invalid handle"},
    {Code::IllegalState, "CUDA_ERROR_ILLEGAL_STATE", "illegal state"},
    {Code::NotFound, "CUDA_ERROR_NOT_FOUND", "not found"},
    {Code::IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", "illegal address"},
    {Code::LaunchOutOfResources, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "launch too large"},
    {Code::LaunchTimeout, "CUDA_ERROR_LAUNCH_TIMEOUT", "the kernel hangs"},
    {Code::IllegalInstruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION", "illegal instruction"},
    {Code::MisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"},
    {Code::LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED", "the kernel failed"},
    {Code::NotSupported, "CUDA_ERROR_NOT_SUPPORTED", "not supported"},
    {Code::StreamCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
     "not allowed during capture"},
    {Code::StreamCaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
     "the capture has failed"},
    {Code::InvalidClusterSize, "CUDA_ERROR_INVALID_CLUSTER_SIZE", "invalid cluster size"},
};

Code lookUp(Code code, const char *CodeText::*field, const char **result) {
  const CodeText *found = std::ranges::find(kCodes, code, &CodeText::code);
  *result = found == std::end(kCodes) ? nullptr : found->*field;
  return *result ? Code::Success : Code::InvalidValue;
}

std::optional<int> attributeOf(const Card &card, cuda::DeviceAttribute attribute) {
  using enum cuda::DeviceAttribute;
  switch (attribute) {
  case MaxThreadsPerBlock:
    return kMaxThreadsPerBlock;
  case MaxBlockDimX:
    return kMaxBlock.x;
  case MaxBlockDimY:
    return kMaxBlock.y;
  case MaxBlockDimZ:
    return kMaxBlock.z;
  case MaxGridDimX:
    return kMaxGrid.x;
  case MaxGridDimY:
    return kMaxGrid.y;
  case MaxGridDimZ:
    return kMaxGrid.z;
  case MaxSharedMemoryPerBlock:
    return kDefaultSharedBytes;
  case WarpSize:
    return kWarpSize;
  case MultiprocessorCount:
    return card.multiprocessors;
  case L2CacheSize:
    return (card.major >= 9 ? 50 : 40) << 20;
  case MaxThreadsPerMultiprocessor:
    return kMaxThreadsPerMultiprocessor;
  case ComputeCapabilityMajor:
    return card.major;
  case ComputeCapabilityMinor:
    return card.minor;
  case MaxSharedMemoryPerMultiprocessor:
    return card.sharedBytesPerBlock + kReservedSharedBytes;
  case MaxRegistersPerMultiprocessor:
    return 65536;
  case PageableMemoryAccess:
    return 0;
  case MaxSharedMemoryPerBlockOptin:
    return card.sharedBytesPerBlock;
  case MaxBlocksPerMultiprocessor:
    return kMaxBlocksPerMultiprocessor;
  case ClusterLaunch:
    return card.major >= 9 ? 1 : 0;
  }
  return std::nullopt;
}

} // namespace

Machine::Machine(const Options &options) : options_(options) {
  for (int device = 0; device < options.card.devices; ++device)
    primaryContexts_.push_back(add(contexts_, Context{device}));
}

Machine::Thread &Machine::thread() {
  static std::atomic<uint64_t> next;
  thread_local const uint64_t number = next++;
  return threads_[number];
}

Code Machine::fail(Code code, std::string why, FaultKind kind) {
  thread().fault = {kind, std::move(why)};
  return code;
}

Code Machine::admit(std::string_view call) {
  if (injections_.isContextLost && !call.starts_with("getError") && !call.starts_with("ctx") &&
      !call.starts_with("thread"))
    return fail(Code::LaunchFailed, "an injected fault has destroyed the context",
                FaultKind::Injected);
  if (initialized_ || call == "init" || call == "driverGetVersion" || call.starts_with("getError"))
    return Code::Success;
  return fail(Code::NotInitialized, concat(call, " was called before init"));
}

Code Machine::init(unsigned flags) {
  const Card &card = options_.card;
  if (flags != 0)
    return fail(Code::InvalidValue, "init takes no flags");
  if (card.devices < 1)
    return fail(Code::NoDevice, "the simulated machine has no device");
  if (card.major < 8 || card.multiprocessors < 1 ||
      card.sharedBytesPerBlock < static_cast<int>(kDefaultSharedBytes) ||
      card.sharedBytesPerBlock > 1 << 20)
    return fail(Code::InvalidValue,
                "a simulated card needs compute capability 8.0 or more, a multiprocessor, "
                "and from 48 KiB to 1 MiB of shared memory");
  initialized_ = true;
  return Code::Success;
}

Code Machine::driverGetVersion(int *version) {
  *version = options_.card.driverVersion;
  return Code::Success;
}

Code Machine::getErrorName(Code code, const char **name) {
  return lookUp(code, &CodeText::name, name);
}

Code Machine::getErrorString(Code code, const char **text) {
  return lookUp(code, &CodeText::text, text);
}

Code Machine::checkDevice(DeviceHandle device) {
  if (device >= 0 && device < options_.card.devices)
    return Code::Success;
  return fail(Code::InvalidDevice,
              concat("there is no device ", device, " among ", options_.card.devices));
}

Code Machine::deviceGetCount(int *count) {
  *count = options_.card.devices;
  return Code::Success;
}

Code Machine::deviceGet(DeviceHandle *device, int ordinal) {
  *device = ordinal;
  return checkDevice(ordinal);
}

Code Machine::deviceGetName(char *name, int size, DeviceHandle device) {
  std::snprintf(name, std::max(size, 0), "Simulated sm_%d%d", options_.card.major,
                options_.card.minor);
  return checkDevice(device);
}

Code Machine::deviceGetAttribute(int *value, DeviceAttribute attribute, DeviceHandle device) {
  std::optional<int> found = attributeOf(options_.card, attribute);
  if (!found)
    return fail(Code::InvalidValue, "the device attribute is not simulated");
  *value = *found;
  return checkDevice(device);
}

Code Machine::primaryCtxRetain(ContextHandle *handle, DeviceHandle device) {
  NF_SIM_CHECK(checkDevice(device));
  *handle = primaryContexts_[device];
  if (Context &context = contexts_[*handle]; context.references++ == 0)
    context.id = ++lastContextId_;
  return Code::Success;
}

Code Machine::primaryCtxRelease(DeviceHandle device) {
  NF_SIM_CHECK(checkDevice(device));
  Context &context = contexts_[primaryContexts_[device]];
  if (context.references == 0)
    return fail(Code::InvalidContext, "the primary context is not retained");
  if (--context.references != 0)
    return Code::Success;
  auto isOwned = [&](const auto &item) { return item.second.context == context.id; };
  std::erase_if(modules_, isOwned);
  std::erase_if(functions_, isOwned);
  ranges_.removeContext(context.id);
  return Code::Success;
}

Machine::Context *Machine::currentContext() {
  const std::vector<ContextHandle> &stack = thread().contexts;
  if (!stack.empty() && contexts_[stack.back()].references != 0)
    return &contexts_[stack.back()];
  fail(Code::InvalidContext, stack.empty() ? "no context is current on this thread"
                                           : "the current context has been destroyed");
  return nullptr;
}

Code Machine::ctxGetCurrent(ContextHandle *handle) {
  *handle = thread().contexts.empty() ? nullptr : thread().contexts.back();
  return Code::Success;
}

Code Machine::ctxPushCurrent(ContextHandle handle) {
  if (!find(contexts_, handle, Code::InvalidContext))
    return Code::InvalidContext;
  thread().contexts.push_back(handle);
  return Code::Success;
}

Code Machine::ctxPopCurrent(ContextHandle *handle) {
  std::vector<ContextHandle> &stack = thread().contexts;
  if (stack.empty())
    return fail(Code::InvalidContext, "no context is current on this thread");
  if (handle)
    *handle = stack.back();
  stack.pop_back();
  return Code::Success;
}

Code Machine::ctxGetDevice(DeviceHandle *device) {
  Context *context = currentContext();
  if (!context)
    return Code::InvalidContext;
  *device = context->device;
  return Code::Success;
}

Code Machine::ctxGetId(ContextHandle handle, unsigned long long *id) {
  Context *context = handle ? find(contexts_, handle, Code::InvalidContext) : currentContext();
  if (!context)
    return Code::InvalidContext;
  *id = context->id;
  return Code::Success;
}

Code Machine::pointerGetAttribute(void *value, PointerAttribute attribute, DevicePointer pointer) {
  auto found = ranges_.overlapping({pointer, 1});
  if (found.empty())
    return fail(Code::InvalidValue, concat(Hex{pointer}, " is not device memory"));
  const RangeTable::Entry &entry = found.front().second;
  // A registered range is taken to belong to whichever context asks.
  ContextHandle owner = thread().contexts.empty() ? primaryContexts_[0] : thread().contexts.back();
  for (const auto &[handle, context] : contexts_)
    if (context.references != 0 && context.id == entry.context)
      owner = handle;

  auto give = [&](auto result) {
    std::memcpy(value, static_cast<const void *>(&result), sizeof(result));
    return Code::Success;
  };
  switch (attribute) {
  case PointerAttribute::Context:
    return give(owner);
  case PointerAttribute::MemoryType:
    return give(cuda::MemoryType::Device);
  case PointerAttribute::DeviceOrdinal:
    return give(contexts_[owner].device);
  case PointerAttribute::RangeStart:
    return give(entry.range->extent().begin);
  case PointerAttribute::RangeSize:
    return give(entry.range->extent().bytes);
  }
  return fail(Code::InvalidValue, "the pointer attribute is not simulated");
}

Code Machine::memAlloc(DevicePointer *pointer, size_t bytes) {
  Context *context = currentContext();
  if (!context)
    return Code::InvalidContext;
  NF_SIM_CHECK(checkNotCapturing("allocating memory"));
  if (bytes == 0)
    return fail(Code::InvalidValue, "an allocation of no bytes");
  std::shared_ptr<Range> range = Range::allocate(bytes, 1, Access::Unwritten, "allocation");
  if (!range)
    return fail(Code::OutOfMemory, concat("the host cannot give ", bytes, " bytes"));
  *pointer = range->extent().begin;
  allocations_[*pointer] = ranges_.add({std::move(range), context->id});
  return Code::Success;
}

Code Machine::memFree(DevicePointer pointer) {
  NF_SIM_CHECK(checkNotCapturing("freeing memory"));
  auto allocation = allocations_.extract(pointer);
  if (allocation.empty() || !ranges_.find(allocation.mapped()))
    return fail(Code::InvalidValue, concat(Hex{pointer}, " is not a live allocation"));
  ranges_.remove(allocation.mapped());
  return Code::Success;
}

Code Machine::checkMemory(DevicePointer pointer, size_t bytes, Use use) {
  if (bytes == 0)
    return Code::Success;
  for (const auto &[id, entry] : ranges_.overlapping({pointer, 1}))
    if (entry.range->extent().contains(pointer, bytes) &&
        (use == Use::Read || entry.range->isWritable()))
      return Code::Success;
  return fail(Code::InvalidValue,
              concat(bytes, " bytes at ", Hex{pointer}, " are not ",
                     use == Use::Read ? "" : "writable ", "device memory"),
              FaultKind::OutOfBounds);
}

void Machine::markWritten(DevicePointer pointer, size_t bytes) {
  for (const auto &[id, entry] : ranges_.overlapping({pointer, bytes}))
    entry.range->markWritten({pointer, bytes});
}

Code Machine::memcpyHtoD(DevicePointer to, const void *from, size_t bytes) {
  NF_SIM_CHECK(streamSynchronize(nullptr));
  return memcpyHtoDAsync(to, from, bytes, nullptr);
}

Code Machine::memcpyDtoH(void *to, DevicePointer from, size_t bytes) {
  NF_SIM_CHECK(streamSynchronize(nullptr));
  return memcpyDtoHAsync(to, from, bytes, nullptr);
}

Code Machine::memcpyHtoDAsync(DevicePointer to, const void *from, size_t bytes,
                              StreamHandle stream) {
  return enqueue(stream, [=, this] {
    NF_SIM_CHECK(checkMemory(to, bytes, Use::Write));
    std::copy_n(static_cast<const std::byte *>(from), bytes, hostPointer(to));
    markWritten(to, bytes);
    return Code::Success;
  });
}

Code Machine::memcpyDtoHAsync(void *to, DevicePointer from, size_t bytes, StreamHandle stream) {
  return enqueue(stream, [=, this] {
    NF_SIM_CHECK(checkMemory(from, bytes, Use::Read));
    std::copy_n(hostPointer(from), bytes, static_cast<std::byte *>(to));
    return Code::Success;
  });
}

Code Machine::memcpyDtoDAsync(DevicePointer to, DevicePointer from, size_t bytes,
                              StreamHandle stream) {
  return enqueue(stream, [=, this] {
    NF_SIM_CHECK(checkMemory(from, bytes, Use::Read));
    NF_SIM_CHECK(checkMemory(to, bytes, Use::Write));
    std::copy_n(hostPointer(from), bytes, hostPointer(to));
    markWritten(to, bytes);
    return Code::Success;
  });
}

Code Machine::memsetD8Async(DevicePointer to, unsigned char value, size_t bytes,
                            StreamHandle stream) {
  return enqueue(stream, [=, this] {
    NF_SIM_CHECK(checkMemory(to, bytes, Use::Write));
    std::fill_n(hostPointer(to), bytes, std::byte{value});
    markWritten(to, bytes);
    return Code::Success;
  });
}

} // namespace nf::sim
