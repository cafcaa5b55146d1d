#include "Guard/Guard.h"
#include "Workspace.h"

#include "normfuse/Runtime/Binding.h"
#include "normfuse/Runtime/Constant.h"
#include "normfuse/Runtime/Scratch.h"
#include "normfuse/Support/TapeOptions.h"

#include <algorithm>
#include <atomic>
#include <bit>

namespace nf {
namespace {

using Home = Plan::Slot::Home;

/// A whole layer has no more, and so runs with no allocation.
constexpr size_t kSlotsOnStack = 512;
constexpr int64_t kMaxBufferBytes = int64_t{1} << 50;

int64_t addressOf(const void *pointer) { return reinterpret_cast<intptr_t>(pointer); }

/// Gives the offset of `bytes` more at the end of a buffer.
int64_t append(size_t &bufferBytes, int64_t bytes) {
  if (bytes == 0)
    return 0;
  size_t offset =
      (bufferBytes + kTapeEntryAlignment - 1) / kTapeEntryAlignment * kTapeEntryAlignment;
  bufferBytes = offset + bytes;
  return static_cast<int64_t>(offset);
}

Result<int64_t> valueOf(const Size &size, const SymbolValues &symbols) {
  if (std::optional<int64_t> value = size.evaluate(symbols))
    return *value;
  return invalidArgument("these arguments leave " + size.str() + " unknown or too large");
}

Result<std::vector<int64_t>> valuesOf(const std::vector<Size> &sizes, const SymbolValues &symbols) {
  std::vector<int64_t> values;
  for (const Size &size : sizes) {
    NF_ASSIGN(value, valueOf(size, symbols));
    values.push_back(value);
  }
  return values;
}

std::string describeLayout(const TensorView &view) {
  return view.str() + " with strides " +
         str(std::vector<Size>(view.steps().begin(), view.steps().end()));
}

Status checkMemory(const char *name, const Memory &memory, size_t needed) {
  if (needed == 0)
    return {};
  if (!memory.data || memory.bytes < needed)
    return invalidArgument(std::string(name) + " has " +
                           std::to_string(memory.data ? memory.bytes : 0) +
                           " bytes, but this call needs " + std::to_string(needed));
  if (addressOf(memory.data) % kAlignment != 0)
    return invalidArgument(std::string(name) + " must start at a multiple of " +
                           std::to_string(kAlignment) + " bytes");
  return {};
}

std::string describe(const Plan::Slot &slot) {
  return slot.operand ? describe(*slot.operand) : "the workspace";
}

} // namespace

void Plan::Step::fill(std::span<const int64_t> slotValues, int64_t *arguments) const {
  std::ranges::copy(words, arguments);
  for (Patch patch : patches)
    arguments[patch.to] = slotValues[patch.from];
}

Plan::Plan(std::shared_ptr<const Variant> variant, std::shared_ptr<const LoadedCode> code,
           Device device)
    : variant_(std::move(variant)), device_(std::move(device)), code_(std::move(code)) {
  static std::atomic<uint64_t> count;
  id_ = ++count;
}

Result<std::shared_ptr<const Plan>> Plan::create(std::shared_ptr<const Variant> variant,
                                                 std::shared_ptr<const LoadedCode> code,
                                                 Device device, const Call &call,
                                                 const SymbolValues &symbols) {
  std::shared_ptr<Plan> plan(new Plan(std::move(variant), std::move(code), std::move(device)));
  plan->arguments_.assign(call.arguments.begin(), call.arguments.end());
  for (Argument &argument : plan->arguments_) {
    argument.tensor.data = nullptr;
    argument.constant = nullptr;
  }
  NF_TRY(plan->placeOperands(call, symbols));
  NF_TRY(plan->bindRanges(symbols));
  NF_TRY(plan->placeTemporaries(symbols));
  NF_TRY(plan->bindLaunches(symbols));
  if (plan->code_ && plan->code_->guard())
    plan->placeBackups(call.forward);
  return std::shared_ptr<const Plan>(std::move(plan));
}

Status Plan::placeOperands(const Call &call, const SymbolValues &symbols) {
  for (const Operand &operand : variant_->program.operands) {
    Slot &slot = slots_.emplace_back(
        Slot{.operand = &operand, .isRead = operand.isRead, .isWritten = operand.isWritten});
    if (operand.isScalar)
      continue;
    NF_ASSIGN(view, evaluate(operand, symbols));
    slot.extent = *view.extent();
    if (operand.role == Operand::Role::Tape) {
      NF_TRY(placeTapeEntry(slot, call.forward));
      if (const std::string &label = operand.label; label.ends_with(kPinnedSuffix))
        pinned_.push_back(
            {label.substr(0, label.size() - kPinnedSuffix.size()), slot.offset, view});
      continue;
    }
    const Argument *given = call.find(operand);
    slot.offset = given ? addressOf(given->tensor.data) % kAddressModulus : 0;
    if (operand.role == Operand::Role::Parameter && operand.isRead)
      readArguments_ |= only(operand.index);
    if (operand.role == Operand::Role::Parameter && operand.isKept)
      keptArguments_ |= only(operand.index);
    if (operand.role == Operand::Role::Parameter && operand.isWritten) {
      if (view.mayOverlapItself())
        return invalidArgument(describe(operand) +
                               " is updated in place, so its elements must not overlap in memory");
      updatedArguments_ |= only(operand.index);
    }
    if (operand.role != Operand::Role::Result && operand.role != Operand::Role::Gradient)
      continue;
    if (given && !given->tensor.isLaidOutAs(view))
      return invalidArgument(describe(operand) + " must be " + describeLayout(view) + ", not " +
                             describeLayout(given->tensor));
    outputs_.push_back({static_cast<size_t>(operand.index), operand.label, view});
  }
  std::ranges::sort(outputs_, {}, &Output::index);
  if (!call.forward && call.outputs.size() > outputs_.size())
    return invalidArgument(variant_->program.function + " has " + std::to_string(outputs_.size()) +
                           " results, but " + std::to_string(call.outputs.size()) + " were given");
  return {};
}

Status Plan::placeTapeEntry(Slot &slot, const Plan *forward) {
  slot.home = Home::Tape;
  if (!forward) {
    slot.offset = append(tapeBytes_, slot.extent.end);
    return {};
  }
  tapeBytes_ = forward->tapeBytes_;
  for (const Slot &written : forward->slots_)
    if (written.home == Home::Tape && written.operand->index == slot.operand->index &&
        written.operand->label == slot.operand->label &&
        written.operand->dtype == slot.operand->dtype && written.extent.end == slot.extent.end) {
      slot.offset = written.offset;
      return {};
    }
  return {StatusCode::Internal, "the backward program of " + variant_->program.function +
                                    " does not fit the tape entry " + slot.operand->label};
}

Status Plan::bindRanges(const SymbolValues &symbols) {
  const Program &program = variant_->program;
  for (const IndexCheck &check : program.indexChecks) {
    NF_ASSIGN(range, IndexRange::bind(check, program.operands[check.operand], symbols));
    indexRanges_.push_back(range);
  }
  for (const Operand &operand : program.operands) {
    NF_ASSIGN(rows, valuesOf(operand.appended, symbols));
    if (rows.empty())
      continue;
    if (rows.size() != 3 || rows[0] < 0 || rows[0] >= std::ssize(operand.sizes))
      return {StatusCode::Internal, "the rows of " + describe(operand) + " lie on no axis of it"};
    appends_.push_back({static_cast<size_t>(operand.index), rows[1], rows[2], rows[0]});
  }
  return {};
}

Result<Plan::Pinned> Plan::findPinned(std::string_view name) const {
  if (name.ends_with(kPinnedSuffix))
    name.remove_suffix(kPinnedSuffix.size());
  std::string known;
  for (const Pinned &pinned : pinned_) {
    if (pinned.name == name)
      return pinned;
    known += (known.empty() ? "; it has '" : ", '") + pinned.name + "'";
  }
  return invalidArgument("the tape of " + variant_->program.function + " has no pinned value '" +
                         std::string(name) + "'" + known);
}

Status Plan::copyPinned(const Pinned &pinned, const Memory &tape, void *to, Stream stream) const {
  NF_TRY(checkMemory("the tape", tape, tapeBytes_));
  const auto bytes = static_cast<size_t>(pinned.view.extent()->bytes());
  if (bytes == 0)
    return {};
  return device_.backend().enqueueCopy(to, static_cast<char *>(tape.data) + pinned.offset, bytes,
                                       /*isFromHost=*/false, stream);
}

Status Plan::placeTemporaries(const SymbolValues &symbols) {
  const Program &program = variant_->program;
  NF_ASSIGN(sizes, valuesOf(program.temporaries, symbols));
  for (int64_t bytes : sizes)
    if (bytes < 0 || bytes > kMaxBufferBytes)
      return {StatusCode::OutOfMemory,
              "this call needs a temporary of " + std::to_string(bytes) + " bytes"};
  // The simulator checks each temporary's own bounds, and that it is written before it is read.
  const bool mayShare = device_.kind() != Device::Kind::Simulator;
  const tape::Placement placement = placeInWorkspace(program, sizes, mayShare);
  workspaceBytes_ = placement.bytes;
  for (size_t index = 0; index < sizes.size(); ++index) {
    const auto offset = static_cast<int64_t>(placement.offsets[index]);
    if (program.isPackedCopy(index))
      slots_.push_back({Home::Constant, nullptr, 0, {0, sizes[index]}});
    else
      slots_.push_back({Home::Workspace, nullptr, offset, {0, sizes[index]}, true, true});
  }
  return {};
}

Status Plan::bindLaunches(const SymbolValues &symbols) {
  const Program &program = variant_->program;
  for (size_t index = 0; index < program.launches.size(); ++index) {
    const Launch &launch = program.launches[index];
    NF_ASSIGN(step, bind(launch, index, symbols));
    if (step.tasks <= 0)
      continue;
    NF_TRY(bindFallback(launch, symbols, step));
    bytesMoved_ += launch.bytesMoved.evaluate(symbols).value_or(0);
    flops_ += launch.flops.evaluate(symbols).value_or(0);
    (launch.packing ? packings_ : steps_).push_back(std::move(step));
  }
  return {};
}

void Plan::placeBackups(const Plan *forward) {
  const Guard::Needs needs = code_->guard()->needsOf(*this, forward);
  (forward ? readArguments_ : keptArguments_) |= needs.arguments;
  if (forward)
    tapeBytes_ = forward->tapeBytes_;
  for (size_t slot : needs.slotsOnTape)
    backups_.push_back({slot, true, append(tapeBytes_, slots_[slot].extent.bytes())});
  for (size_t slot : needs.slotsInWorkspace)
    backups_.push_back({slot, false, append(workspaceBytes_, slots_[slot].extent.bytes())});
}

size_t Plan::slotOf(const KernelArgument &argument) const {
  bool isOperand = argument.kind == KernelArgument::Kind::Operand;
  return (isOperand ? 0 : variant_->program.operands.size()) + argument.index;
}

Result<Plan::Step> Plan::bind(const Launch &launch, size_t index,
                              const SymbolValues &symbols) const {
  NF_ASSIGN(tasks, valueOf(launch.tasks, symbols));
  if (tasks <= 0)
    return Step{index, tasks};
  NF_ASSIGN(threads, valueOf(launch.threads, symbols));
  Step step{index, tasks, threads, std::vector<int64_t>(launch.arguments.size())};
  for (size_t position = 0; position < launch.arguments.size(); ++position) {
    const KernelArgument &argument = launch.arguments[position];
    if (argument.kind == KernelArgument::Kind::Integer) {
      NF_ASSIGN(value, valueOf(argument.value, symbols));
      step.words[position] = value;
    } else if (argument.kind != KernelArgument::Kind::TensorMap) {
      step.patches.push_back({position, slotOf(argument)});
    }
  }
  for (const TensorMap &map : launch.tensorMaps) {
    NF_ASSIGN(offset, valueOf(map.byteOffset, symbols));
    NF_ASSIGN(sizes, valuesOf(map.sizes, symbols));
    NF_ASSIGN(strides, valuesOf(map.byteStrides, symbols));
    step.tensors.push_back({{slotOf(map.base), offset}, std::move(sizes), std::move(strides)});
  }
  return step;
}

Status Plan::bindFallback(const Launch &launch, const SymbolValues &symbols, Step &step) const {
  if (launch.fallback.empty())
    return {};
  auto misfit = [&] {
    return Status(StatusCode::Internal, "the fallback of " + launch.kernel +
                                            " does not fit its launch or the call's memory");
  };
  NF_ASSIGN(fallback, bind(launch.fallback.front(), step.launch, symbols));
  if (fallback.tasks <= 0 || launch.writes.empty())
    return misfit();
  step.fallback.push_back(std::move(fallback));
  for (const WrittenBuffer &buffer : launch.writes) {
    NF_ASSIGN(offset, valueOf(buffer.byteOffset, symbols));
    NF_ASSIGN(bytes, valueOf(buffer.elements * byteWidth(buffer.dtype), symbols));
    const Slot &slot = slots_[slotOf(buffer.base)];
    if (bytes != 0 && (!slot.isWritten || bytes < 0 || offset < slot.extent.begin ||
                       offset > slot.extent.end || bytes > slot.extent.end - offset))
      return misfit();
    step.writes.push_back({{slotOf(buffer.base), offset}, static_cast<size_t>(bytes)});
  }
  return {};
}

Status Plan::readCall(const Call &call, const Memory &tape, std::span<int64_t> values) const {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot &slot = slots_[i];
    if (slot.home == Home::Tape)
      values[i] = addressOf(tape.data) + slot.offset;
    if (slot.operand && slot.operand->isPosition) {
      const Argument *given = call.find(*slot.operand);
      if (!given || given->integer != arguments_[slot.operand->index].integer)
        return invalidArgument(describe(slot) +
                               " is an Index, so another value needs another plan");
    }
    if (slot.home != Home::Call || !(slot.isRead || slot.isWritten))
      continue;
    const Argument *given = call.find(*slot.operand);
    if (!given)
      return invalidArgument(describe(slot) + " was not given");
    if (slot.operand->isScalar) {
      NF_TRY(checkScalar(*slot.operand, *given));
      values[i] = slot.operand->isInteger ? given->integer : std::bit_cast<int64_t>(given->real);
      continue;
    }
    values[i] = addressOf(given->tensor.data);
    if (slot.extent.bytes() == 0)
      continue;
    if (!given->tensor.data)
      return invalidArgument(describe(slot) + " has no memory");
    if (values[i] % kAddressModulus != slot.offset)
      return invalidArgument(describe(slot) +
                             " is not aligned as it was when the call was prepared");
    if (slot.isWritten && given->tensor.isReadOnly)
      return invalidArgument(describe(slot) + " is read-only");
  }
  return {};
}

Status Plan::findPackedCopies(const Call &call, std::span<int64_t> values) const {
  const Program &program = variant_->program;
  for (const Step &step : packings_) {
    const Launch::Packing packing =
        program.launches[step.launch].packing.value_or(Launch::Packing());
    const Argument *given = call.find(program.operands[packing.operand]);
    if (!given || !given->constant)
      return invalidArgument(describe(program.operands[packing.operand]) +
                             " was a constant when the call was prepared");
    const size_t slot = program.operands.size() + packing.temporary;
    auto pack = [&](void *memory) {
      values[slot] = addressOf(memory);
      code_->pack(step, values);
    };
    NF_ASSIGN(copy, given->constant->packed({variant_, step.launch, step.words},
                                            slots_[slot].extent.end, std::ref(pack)));
    values[slot] = addressOf(copy);
  }
  return {};
}

Status Plan::checkOverlap(std::span<const int64_t> values, bool hasResources) const {
  struct Range {
    int64_t begin, end;
    const Slot *slot;
  };
  // Those that are written come first, so that each is compared only with the ranges after it.
  Scratch<Range, kSlotsOnStack> ranges(slots_.size());
  Range *written = ranges.data(), *last = written + ranges.size(), *read = last;
  for (size_t i = 0; i < slots_.size(); ++i)
    if (const Slot &slot = slots_[i]; (slot.isRead || slot.isWritten) && slot.extent.bytes() != 0 &&
                                      (hasResources || slot.home == Home::Call))
      *(slot.isWritten ? written++ : --read) = {values[i] + slot.extent.begin,
                                                values[i] + slot.extent.end, &slot};
  if (read != written)
    last = std::move(read, last, written);
  for (const Range *output = ranges.data(); output != written; ++output)
    for (const Range *other = output + 1; other != last; ++other)
      if (std::max(output->begin, other->begin) < std::min(output->end, other->end) &&
          (output->slot->home != Home::Workspace || other->slot->home != Home::Workspace))
        return invalidArgument(describe(*output->slot) + " overlaps " + describe(*other->slot) +
                               " in memory; give it memory of its own");
  return {};
}

Status Plan::check(const Call &call) const {
  Scratch<int64_t, kSlotsOnStack> values(slots_.size());
  NF_TRY(readCall(call, {}, values));
  return checkOverlap(values, /*hasResources=*/false);
}

Status Plan::checkIndices(const Call &call) const {
  for (const IndexRange &range : indexRanges_)
    NF_TRY(range.check(range.parameter() < std::ssize(call.arguments)
                           ? call.arguments[range.parameter()].tensor.data
                           : nullptr));
  return {};
}

Status Plan::warmUp() const { return code_->warmUp(*this); }

Status Plan::run(const Call &call, const Resources &resources) const {
  Scratch<int64_t, kSlotsOnStack> values(slots_.size());
  NF_TRY(checkMemory("the tape", resources.tape, tapeBytes_));
  NF_TRY(readCall(call, resources.tape, values));
  if (!indexRanges_.empty() && device_.usesHostMemory())
    NF_TRY(checkIndices(call));

  Loan loan;
  Memory workspace = resources.workspace;
  if (workspaceBytes_ != 0 && !workspace.data) {
    NF_ASSIGN(lent, device_.backend().lendWorkspace(workspaceBytes_, resources.stream));
    loan = std::move(lent);
    workspace = {loan.memory.get(), workspaceBytes_};
  }
  NF_TRY(checkMemory("the workspace", workspace, workspaceBytes_));
  for (size_t i = variant_->program.operands.size(); i < slots_.size(); ++i)
    values[i] = addressOf(workspace.data) + slots_[i].offset;

  NF_TRY(checkOverlap(values, /*hasResources=*/true));
  NF_TRY(findPackedCopies(call, values));
  if (const Guard *guard = code_->guard()) {
    Resources complete = resources;
    complete.workspace = workspace;
    return guard->run(*this, call, complete, values, loan);
  }
  return code_->run(*this, values, resources.stream);
}

} // namespace nf
