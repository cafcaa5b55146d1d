#include "Replay.h"

#include <algorithm>
#include <bit>

namespace nf::tape {

Status Replay::blame(size_t index, const Status &status) const {
  if (status)
    return {};
  return {status.code(), recording_.describe(index) + ": " + status.message()};
}

std::vector<Lifetime> Replay::lifetimes() const {
  std::vector<Lifetime> all;
  for (const Block &block : recording_.blocks) {
    const bool isPlaced = block.kind == Block::Kind::Pooled && block.first != kNone;
    const bool isKept = block.isKept || !block.holders.expired();
    all.push_back({isPlaced ? bytesOf(block.view) : 0, block.first, isKept ? kNone : block.last});
  }
  return all;
}

void *Replay::addressOf(size_t block) const {
  return static_cast<char *>(pool_.data()) + offsets_[block];
}

Status Replay::placeBlocks() {
  placed_ = ran_ = 0;
  replayer_.reset();
  Placement placement = place(lifetimes());
  if (placement.bytes > pool_.bytes()) {
    // Room to spare, for a tape that is a little longer each time that it is recorded.
    const size_t bytes = std::max(placement.bytes, pool_.bytes() + pool_.bytes() / 4);
    pool_ = {};
    NF_ASSIGN(pool, Buffer::allocate(recording_.device, bytes));
    pool_ = pool;
  }
  offsets_ = std::move(placement.offsets);

  auto memoryOf = [&](size_t block) {
    return block == kNone ? Memory()
                          : Memory{addressOf(block), bytesOf(recording_.blocks[block].view)};
  };
  for (size_t index = 0; index < size(); ++index) {
    Entry &entry = recording_.entries[index];
    for (Items *items : {&entry.arguments, &entry.outputs, &entry.cotangents})
      for (size_t i = 0; i < items->size(); ++i)
        if (recording_.isPooled(items->origins[i]))
          items->values[i].tensor.data =
              static_cast<char *>(addressOf(items->origins[i].block)) + items->origins[i].offset;
    entry.resources.tape = memoryOf(entry.saved);
    entry.resources.workspace = memoryOf(entry.workspace);
    NF_TRY(readScalars(index));
    if (entry.plan)
      NF_TRY(blame(index, entry.plan->check(entry.call())));
  }
  changed_.reserve(size());
  replayer_ = recording_.device.backend().makeReplayer();
  placed_ = size();
  return {};
}

Status Replay::readScalars(size_t index) {
  Entry &entry = recording_.entries[index];
  for (const auto &[position, scalar] : entry.settings) {
    const Parameter &parameter = entry.function->parameters()[position];
    const Argument now = scalar.get().passedTo(parameter);
    Argument &recorded = entry.arguments.values[position];
    if (now.kind != recorded.kind)
      return blame(index, invalidArgument(parameter.name + " must be " + parameter.annotation +
                                          ", but its Scalar now holds something else"));
    if (now.integer == recorded.integer &&
        std::bit_cast<int64_t>(now.real) == std::bit_cast<int64_t>(recorded.real))
      continue;
    recorded = now;
    if (auto at = std::ranges::lower_bound(changed_, index); at == changed_.end() || *at != index)
      changed_.insert(at, index);
  }
  return {};
}

/// A bad number stops the submit before any entry has run.
Status Replay::prepare(Stream stream) {
  if (placed_ != size() || !replayer_)
    NF_TRY(placeBlocks());
  for (size_t index = 0; index < size(); ++index)
    NF_TRY(readScalars(index));
  for (size_t index : changed_)
    NF_TRY(blame(index, recording_.entries[index].plan->check(recording_.entries[index].call())));
  stream_ = stream;
  ran_ = 0;
  return {};
}

Status Replay::run(size_t index, Stream stream) const {
  const Entry &entry = recording_.entries[index];
  if (entry.plan) {
    Resources resources = entry.resources;
    resources.stream = stream;
    return blame(index, entry.plan->run(entry.call(), resources));
  }
  DeviceBackend &backend = recording_.device.backend();
  const TensorView &to = entry.outputs.values.front().tensor;
  if (bytesOf(to) == 0)
    return {};
  if (entry.kind == Entry::Kind::Zero)
    return blame(index, backend.enqueueZero(to.data, bytesOf(to), stream));
  return blame(index, backend.enqueueCopy(to.data, entry.arguments.values.front().tensor.data,
                                          bytesOf(to), /*isFromHost=*/false, stream));
}

Status Replay::submit(Stream stream) {
  NF_TRY(prepare(stream));
  NF_TRY(replayer_->submit(*this, changed_, stream));
  changed_.clear();
  ran_ = size();
  return {};
}

Result<Profile> Replay::profile(Stream stream) {
  NF_TRY(prepare(stream));
  for (const Entry &entry : recording_.entries)
    if (entry.plan)
      NF_TRY(entry.plan->warmUp());
  NF_ASSIGN(times, recording_.device.backend().time(*this, stream));
  ran_ = size();
  Profile profile = explain();
  for (size_t index = 0; index < times.size(); ++index)
    profile.entries[index].time = times[index];
  return profile;
}

Profile Replay::explain() const {
  Profile profile;
  for (const Entry &entry : recording_.entries) {
    Profile::Entry &line = profile.entries.emplace_back(
        Profile::Entry{entry.name, entry.kind == Entry::Kind::Backward, /*kernels=*/1});
    if (!entry.plan) {
      line.bytes = static_cast<int64_t>(bytesOf(entry.outputs.values.front().tensor) *
                                        (1 + entry.arguments.size()));
      continue;
    }
    line.kernels = std::ssize(entry.plan->steps());
    line.flops = entry.plan->flops();
    line.bytes = entry.plan->bytesMoved();
    line.savedBytes = line.isBackward ? 0 : entry.plan->tapeBytes();
  }
  std::vector<Lifetime> all = lifetimes();
  profile.pooledBytes = place(all).bytes;
  for (Lifetime &buffer : all)
    buffer.last = kNone;
  profile.unpooledBytes = place(all).bytes;
  return profile;
}

Result<TensorView> Replay::finished(const Variable &variable) const {
  NF_ASSIGN(item, recording_.itemOf(variable, "the tensor"));
  TensorView view = item.value.tensor;
  const bool isPooled = recording_.isPooled(item.origin);
  if (ran_ != size() || (isPooled && item.origin.block >= offsets_.size()))
    return invalidArgument("cannot read " + variable.name() +
                           ": the tape has entries that no submit has run");
  if (isPooled)
    view.data = addressOf(item.origin.block);
  NF_TRY(recording_.device.synchronize(stream_));
  return view;
}

} // namespace nf::tape
