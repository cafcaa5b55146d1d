#include "StreamRunner.h"

#include "KernelTexts.h"

#include "normfuse/Compiler/Module.h"
#include "normfuse/Runtime/Latch.h"

#include <algorithm>

namespace nf::layers {
namespace {

const Result<Module> &kernels() {
  // Never destroyed, so that it can be used while the process exits.
  static const auto *module =
      new Result(Module::parse(std::string(kOptimizersText) + kStreamText, "stream.fuse"));
  return *module;
}

} // namespace

Table::Table(Tensor memory, int64_t columns) : memory_(std::move(memory)) {
  for (int64_t row = 0; row < memory_.sizes[0]; ++row)
    rows_.emplace_back(flat(row, row + 1)).sizes[0] = columns;
}

Result<Table> Table::allocate(const Device &device, DType dtype, int64_t rows, int64_t columns) {
  // An odd number of cache lines, so that a unit's rows do not all fall into one set of the cache.
  const int64_t line = static_cast<int64_t>(kAlignment) / byteWidth(dtype);
  const int64_t stride = ((columns + line - 1) / line | 1) * line;
  NF_ASSIGN(memory,
            Tensor::allocate(device, {static_cast<void *>(nullptr), dtype, {rows, stride}}));
  return Table(memory, columns);
}

Result<Table> Table::upload(const Device &device) const {
  NF_ASSIGN(copy, Tensor::upload(device, memory_));
  return Table(copy, columns());
}

Result<Table> Table::download(const Device &device, Stream stream) const {
  if (rows_.empty())
    return Table();
  NF_ASSIGN(copy, Tensor::download(device, memory_, stream));
  return Table(copy, columns());
}

TensorView Table::flat(int64_t first, int64_t end) const {
  const int64_t stride = memory_.strides[0];
  return {static_cast<char *>(memory_.data) + first * stride * byteWidth(memory_.dtype),
          memory_.dtype,
          {(end - first) * stride}};
}

bool Table::holds(const TensorView &view) const {
  return std::ranges::count(rows_, view.data, &TensorView::data) != 0;
}

double Table::get(size_t row, int64_t column) const {
  const DType type = memory_.dtype;
  return loadElement(type, static_cast<char *>(rows_[row].data) + column * byteWidth(type));
}

void Table::set(size_t row, int64_t column, double value) const {
  const DType type = memory_.dtype;
  storeElement(type, static_cast<char *>(rows_[row].data) + column * byteWidth(type), value);
}

StreamRunner::StreamRunner(const Device &device)
    : home_(device), host_(device.kind() == Device::Kind::CPU ? device : Device::cpu()),
      isOnHost_(device.kind() == Device::Kind::CPU || isLatchedOff(device)),
      areTensorsOnHost_(device.usesHostMemory()) {}

Result<StreamRunner> StreamRunner::create(const Device &device, const Table &units) {
  NF_TRY(device.info().status());
  NF_TRY(kernels().status());
  StreamRunner runner(device);
  for (const char *name : {"forward", "backward", "step", "clear"}) {
    NF_ASSIGN(function, kernels()->function(name));
    runner.kernels_.emplace_back(function);
  }
  NF_TRY(runner.writeUnits(units));
  return runner;
}

Status StreamRunner::writeUnits(const Table &onHost) {
  NF_TRY(memoryDevice().synchronize(stream_));
  NF_ASSIGN(units, onHost.upload(memoryDevice()));
  units_ = std::move(units);
  return {};
}

Status StreamRunner::resizeSaved(int64_t elements) {
  NF_TRY(memoryDevice().synchronize(stream_));
  NF_ASSIGN(saved, Table::allocate(memoryDevice(), units_[0].dtype, 3, elements));
  saved_ = std::move(saved);
  return {};
}

Device StreamRunner::device() const { return isOnHost_ || isLatchedOff(home_) ? host_ : home_; }

Status StreamRunner::setStream(Stream stream) {
  if (stream != stream_)
    NF_TRY(memoryDevice().synchronize(stream_));
  stream_ = stream;
  return {};
}

Status StreamRunner::setTensorDevice(const Device &device) {
  NF_TRY(heedLatch());
  if (device.kind() == Device::Kind::CPU && memoryDevice().usesHostMemory())
    host_ = device;
  else if (device != home_)
    return invalidArgument("the layer is on " + this->device().name() +
                           ", but its tensors are on " + device.name());
  areTensorsOnHost_ = device.usesHostMemory();
  return {};
}

Status StreamRunner::heedLatch() {
  return !isOnHost_ && isLatchedOff(home_) ? moveToHost(readUnits()) : Status();
}

Status StreamRunner::moveToHost(const Result<Table> &units) {
  NF_TRY(units.status());
  NF_ASSIGN(saved, saved_.download(memoryDevice(), stream_));
  units_ = *units;
  saved_ = std::move(saved);
  isOnHost_ = true;
  return {};
}

Result<StreamRunner::Outcome> StreamRunner::run(Job job, List<Argument> arguments,
                                                List<Argument> results) {
  const Call call{.arguments = arguments, .outputs = results};
  LayerKernel &kernel = kernels_[job];
  if (!isOnHost_)
    return runOnDevice(kernel, call);
  if (areTensorsOnHost_ || job == kStep || job == kClear) {
    NF_TRY(kernel.prepare(call, host_));
    NF_TRY(kernel.run(call, nullptr));
  } else {
    auto isOwn = [&](const TensorView &view) { return units_.holds(view) || saved_.holds(view); };
    NF_TRY(kernel.runThroughHost(call, host_, home_, stream_, isOwn));
  }
  return Outcome::Done;
}

Result<StreamRunner::Outcome> StreamRunner::runOnDevice(LayerKernel &kernel, const Call &call) {
  NF_TRY(kernel.prepare(call, home_));
  if (kernel.isTrusted()) {
    const Status status = kernel.run(call, stream_);
    if (status)
      return Outcome::Done;
    // Nothing of a refused launch has run, so the state on the device is still good.
    NF_TRY(latchOffIfRefused(home_, status, stream_));
    NF_TRY(heedLatch());
    return Outcome::Moved;
  }

  // A wrong kernel may also write to rows that are not its arguments.
  NF_ASSIGN(good, readUnits());
  const Result<std::optional<std::string>> difference = kernel.runAndCompare(call, host_, stream_);
  if (difference && !*difference)
    return Outcome::Done;
  if (!difference)
    NF_TRY(latchOffIfRefused(home_, difference.status(), stream_));
  NF_TRY(moveToHost(good));
  if (difference)
    latchOff(home_, **difference);
  return Outcome::Moved;
}

} // namespace nf::layers
