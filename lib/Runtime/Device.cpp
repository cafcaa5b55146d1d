#include "DeviceBackend.h"

#include "normfuse/Runtime/CPU/ThreadPool.h"
#include "normfuse/Simulator/Simulator.h"

#include <sys/mman.h>

#include <charconv>
#include <chrono>
#include <cstdlib>
#include <cstring>

namespace nf {
namespace {

/// A thread keeps a workspace of up to this size for its next call.
constexpr size_t kMaxKeptWorkspace = size_t{32} << 20;
constexpr size_t kWorthHugePages = size_t{4} << 20;
constexpr uintptr_t kPageBytes = 4096;

/// The lowest byte of a valid view's elements.
char *startOf(const TensorView &view) {
  return static_cast<char *>(view.data) + view.extent()->begin;
}

} // namespace

Result<std::shared_ptr<void>> DeviceBackend::allocate(size_t bytes) {
  void *memory = nullptr;
  if (posix_memalign(&memory, kAlignment, bytes) != 0)
    return Status(StatusCode::OutOfMemory, "cannot allocate " + std::to_string(bytes) + " bytes");
  if (bytes >= kWorthHugePages) {
    // Faults on fresh 4 KiB pages would cost more than the kernel that writes them.
    auto start = reinterpret_cast<uintptr_t>(memory) & ~(kPageBytes - 1);
    madvise(reinterpret_cast<void *>(start), bytes, MADV_HUGEPAGE);
  }
  return std::shared_ptr<void>(memory, std::free);
}

Result<Loan> DeviceBackend::lendWorkspace(size_t bytes, Stream) {
  thread_local std::shared_ptr<void> kept;
  thread_local size_t keptBytes = 0;
  // A host's pool may start another call on this thread while one is waiting.
  if (bytes <= keptBytes && kept.use_count() == 1)
    return Loan{kept};
  NF_ASSIGN(memory, DeviceBackend::allocate(bytes));
  if (bytes <= kMaxKeptWorkspace) {
    kept = memory;
    keptBytes = bytes;
  }
  return Loan{memory};
}

Status DeviceBackend::copy(void *to, const void *from, size_t bytes, Direction) {
  std::memcpy(to, from, bytes);
  return {};
}

Status DeviceBackend::enqueueCopy(void *to, const void *from, size_t bytes, bool, Stream) {
  std::memmove(to, from, bytes);
  return {};
}

Status DeviceBackend::enqueueZero(void *to, size_t bytes, Stream) {
  std::memset(to, 0, bytes);
  return {};
}

Result<std::vector<Profile::Interval>> DeviceBackend::time(const Commands &commands,
                                                           Stream stream) {
  std::vector<Profile::Interval> times(commands.size());
  const auto start = std::chrono::steady_clock::now();
  double before = 0;
  for (size_t index = 0; index < times.size(); ++index) {
    NF_TRY(commands.run(index, stream));
    double now = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    times[index] = {before, now - before};
    before = now;
  }
  // How long the simulator takes says nothing of a card.
  if (kind == Device::Kind::Simulator)
    times.clear();
  return times;
}

DeviceInfo DeviceInfo::typical(Target target) {
  if (target == Target::CPU)
    return {target, ThreadPool::builtIn()->threads()};
  sim::Card card = target == Target::SM80 ? sim::Card::sm80() : sim::Card::sm90();
  return {target, card.multiprocessors, card.sharedBytesPerBlock};
}

SymbolValues DeviceInfo::symbols() const {
  if (target == Target::CPU)
    return {{kThreadsSymbol, workers}};
  return {{kMultiprocessorsSymbol, workers}, {kSharedBytesSymbol, sharedBytes}};
}

std::string_view nameOf(Target target) {
  return target == Target::CPU ? "cpu" : target == Target::SM80 ? "sm_80" : "sm_90a";
}

// The shared devices are never destroyed, so that they can be used while the process exits.

Device Device::cpu() {
  static const auto *device = new Device(cpu(ThreadPool::builtIn()));
  return *device;
}

Device Device::cpu(std::shared_ptr<ThreadPool> pool) {
  return pool ? Device(makeCPUBackend(std::move(pool))) : cpu();
}

Device Device::cuda(int ordinal) {
  static std::mutex mutex;
  static auto *cards = new std::map<int, std::shared_ptr<DeviceBackend>>;
  std::lock_guard lock(mutex);
  std::shared_ptr<DeviceBackend> &card = (*cards)[ordinal];
  if (!card)
    card = makeCUDABackend(nullptr, ordinal);
  return Device(card);
}

Device Device::cuda(const cuda::Driver &driver, int ordinal) {
  return Device(makeCUDABackend(&driver, ordinal));
}

Device Device::sim() {
  static const auto *device = new Device(sim(sim::Options()));
  return *device;
}

Device Device::sim(const sim::Options &options) { return Device(makeSimulatorBackend(options)); }

Result<Device> Device::parse(std::string_view name) {
  if (name == "cpu")
    return cpu();
  if (name == "sim")
    return sim();
  if (name == "cuda")
    return cuda();
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    int ordinal = 0;
    const char *end = name.data() + name.size();
    auto [stop, error] = std::from_chars(name.data() + prefix.size(), end, ordinal);
    if (error == std::errc() && stop == end && ordinal >= 0)
      return cuda(ordinal);
  }
  return invalidArgument("unknown device '" + std::string(name) +
                         "'; use cpu, cuda, cuda:N or sim");
}

Device::Kind Device::kind() const { return backend_->kind; }
int Device::ordinal() const { return backend_->ordinal; }
Result<DeviceInfo> Device::info() const { return backend_->info(); }
sim::Simulator *Device::simulator() const { return backend_->simulator(); }
Status Device::synchronize(Stream stream) const { return backend_->synchronize(stream); }

std::string Device::name() const {
  if (kind() == Kind::CUDA)
    return "cuda:" + std::to_string(ordinal());
  return kind() == Kind::CPU ? "cpu" : "sim";
}

DeviceInfo Device::infoOrTypical() const {
  Result<DeviceInfo> found = info();
  return found ? *found : DeviceInfo::typical(Target::SM90A);
}

Result<Buffer> Buffer::allocate(const Device &device, size_t bytes) {
  Buffer buffer;
  if (bytes == 0)
    return buffer;
  NF_ASSIGN(memory, device.backend().allocate(bytes));
  buffer.data_ = std::move(memory);
  buffer.bytes_ = bytes;
  return buffer;
}

Result<Tensor> Tensor::allocate(const Device &device, const TensorView &like) {
  std::optional<Extent> extent = like.extent();
  if (!extent)
    return invalidArgument("cannot allocate a tensor whose shape is invalid or too large");
  NF_ASSIGN(buffer, Buffer::allocate(device, extent->bytes()));
  Tensor tensor;
  static_cast<TensorView &>(tensor) = like;
  tensor.isReadOnly = false;
  tensor.data = static_cast<char *>(buffer.data()) - extent->begin;
  tensor.buffer_ = std::move(buffer);
  return tensor;
}

Result<Tensor> Tensor::upload(const Device &device, const TensorView &host) {
  NF_ASSIGN(tensor, allocate(device, host));
  if (size_t bytes = tensor.buffer_.bytes())
    NF_TRY(device.backend().copy(startOf(tensor), startOf(host), bytes,
                                 DeviceBackend::Direction::ToDevice));
  return tensor;
}

Result<Tensor> Tensor::download(const Device &device, const TensorView &view, Stream stream) {
  NF_ASSIGN(tensor, allocate(Device::cpu(), view));
  NF_TRY(device.synchronize(stream));
  if (size_t bytes = tensor.buffer_.bytes())
    NF_TRY(device.backend().copy(startOf(tensor), startOf(view), bytes,
                                 DeviceBackend::Direction::ToHost));
  return tensor;
}

} // namespace nf
