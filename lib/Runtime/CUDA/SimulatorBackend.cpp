// The device "sim": the CUDA code above the simulator's driver table, on host tensors.
#include "../DeviceBackend.h"

#include "normfuse/Runtime/Binding.h"
#include "normfuse/Simulator/Simulator.h"

namespace nf {
namespace {

/// Shows the simulator exactly the memory that each call may touch, and how.
class SimulatedCode final : public LoadedCode {
public:
  SimulatedCode(sim::Simulator &simulator, std::shared_ptr<const LoadedCode> code)
      : simulator_(simulator), code_(std::move(code)) {}

  Status run(const Plan &plan, std::span<const int64_t> values, Stream stream) const override {
    std::vector<std::pair<sim::Simulator::RangeId, const Plan::Slot *>> ranges;
    for (size_t i = 0; i < values.size(); ++i) {
      const Plan::Slot &slot = plan.slots()[i];
      if (slot.extent.bytes() == 0 || !(slot.isRead || slot.isWritten))
        continue;
      ranges.emplace_back(
          simulator_.registerRange(reinterpret_cast<void *>(values[i] + slot.extent.begin),
                                   slot.extent.bytes(), accessOf(slot),
                                   slot.operand ? slot.operand->name : "workspace"),
          &slot);
    }
    Status status = code_->run(plan, values, stream);
    for (auto [range, slot] : ranges) {
      size_t unwritten =
          slot->operand && isNewOutput(*slot->operand) ? simulator_.unwrittenBytes(range) : 0;
      if (status && unwritten != 0)
        status = {StatusCode::DeviceError, "the kernels left " + std::to_string(unwritten) +
                                               " bytes of " + describe(*slot->operand) +
                                               " unwritten"};
      simulator_.unregisterRange(range);
    }
    return status;
  }

  Status warmUp(const Plan &plan) const override { return code_->warmUp(plan); }

private:
  static sim::Access accessOf(const Plan::Slot &slot) {
    if (!slot.isWritten)
      return sim::Access::ReadOnly;
    return slot.operand && !isNewOutput(*slot.operand) ? sim::Access::ReadWrite
                                                       : sim::Access::Unwritten;
  }

  sim::Simulator &simulator_;
  std::shared_ptr<const LoadedCode> code_;
};

/// A fallback would hide the very faults that this device is for, and add to its counts.
class SimulatorBackend final : public DeviceBackend {
public:
  explicit SimulatorBackend(const sim::Options &options)
      : DeviceBackend(Device::Kind::Simulator, 0), simulator_(options),
        card_(makeCUDABackend(&simulator_.driver(), 0, /*usesFallbacks=*/false)) {}

  Result<DeviceInfo> info() override { return card_->info(); }
  sim::Simulator *simulator() override { return &simulator_; }
  Status synchronize(Stream stream) override { return card_->synchronize(stream); }
  bool isCapturing(Stream stream) override { return card_->isCapturing(stream); }

  Result<std::shared_ptr<const LoadedCode>> load(const Program &program,
                                                 ProgramSource &source) override {
    NF_ASSIGN(code, card_->load(program, source));
    return std::shared_ptr<const LoadedCode>(std::make_shared<SimulatedCode>(simulator_, code));
  }

private:
  sim::Simulator simulator_;
  std::shared_ptr<DeviceBackend> card_;
};

} // namespace

std::shared_ptr<DeviceBackend> makeSimulatorBackend(const sim::Options &options) {
  return std::make_shared<SimulatorBackend>(options);
}

} // namespace nf
