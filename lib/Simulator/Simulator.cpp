#include "normfuse/Simulator/Simulator.h"

#include "Machine.h"

namespace nf::sim {
namespace {

template <typename... Parameters>
std::function<cuda::Code(Parameters...)>
entry(Machine &machine, cuda::Code (Machine::*call)(Parameters...), std::string_view name) {
  return [&machine, call, name](Parameters... arguments) {
    std::scoped_lock lock(machine.mutex());
    NF_SIM_CHECK(machine.admit(name));
    return (machine.*call)(arguments...);
  };
}

} // namespace

uint64_t LaunchCounts::bankConflictsOf(std::string_view text) const {
  uint64_t total = 0;
  for (const LineConflicts &line : conflictsByLine)
    if (line.text.find(text) != std::string::npos)
      total += line.bankConflicts;
  return total;
}

Simulator::Simulator(const Options &options) : machine_(std::make_unique<Machine>(options)) {
#define NF_SIM_ENTRY(member, symbol, parameters)                                                   \
  driver_.member = entry(*machine_, &Machine::member, #member);
  NF_CUDA_DRIVER_CALLS(NF_SIM_ENTRY)
#undef NF_SIM_ENTRY
  driver_.lastErrorDetail = [this] {
    std::optional<Fault> fault = lastFault();
    return fault ? fault->message : std::string();
  };
}

Simulator::~Simulator() = default;

const Card &Simulator::card() const { return machine_->options().card; }

void Simulator::setSeed(uint64_t seed) {
  std::scoped_lock lock(machine_->mutex());
  machine_->options().seed = seed;
}

Simulator::RangeId Simulator::registerRange(const void *data, size_t bytes, Access access,
                                            std::string name) {
  std::shared_ptr<Range> range =
      Range::borrow({reinterpret_cast<uintptr_t>(data), bytes}, access, std::move(name));
  // Without memory for its shadow the range stays unknown, and its use faults.
  return range ? machine_->ranges().add({std::move(range)}) : 0;
}

void Simulator::unregisterRange(RangeId id) { machine_->ranges().remove(id); }

size_t Simulator::unwrittenBytes(RangeId id) const {
  std::shared_ptr<Range> range = machine_->ranges().find(id);
  return range ? range->unwrittenBytes() : 0;
}

std::optional<Fault> Simulator::lastFault() const {
  std::scoped_lock lock(machine_->mutex());
  return machine_->thread().fault;
}

void Simulator::inject(Injection injection) {
  std::scoped_lock lock(machine_->mutex());
  Machine::Injections &injections = machine_->injections();
  const uint64_t launch = injections.launches + injection.launch;
  injections.waiting[launch] = std::move(injection);
}

void Simulator::clearInjections() {
  std::scoped_lock lock(machine_->mutex());
  machine_->injections().waiting.clear();
  machine_->injections().isContextLost = false;
}

uint64_t Simulator::launches() const {
  std::scoped_lock lock(machine_->mutex());
  return machine_->injections().launches;
}

void Simulator::beginCounting() {
  std::scoped_lock lock(machine_->mutex());
  machine_->thread().counts.emplace();
}

std::vector<LaunchCounts> Simulator::endCounting() {
  std::scoped_lock lock(machine_->mutex());
  return std::exchange(machine_->thread().counts, std::nullopt)
      .value_or(std::vector<LaunchCounts>());
}

} // namespace nf::sim
