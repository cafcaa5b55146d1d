#include "Course.h"

using namespace mlir;

namespace nf::ptx {

Index epilogueRowOf(const kernel::Chain &chain, const Role &role, const Index &batch, Int line) {
  Index index = batch;
  if (!role.isDown) {
    llvm::append_range(index, unflatten(line % chain.groupCount(), chain.group));
    line = line / chain.groupCount();
  }
  index.push_back(line);
  return index;
}

Course::Course(KernelBuilder &b, const kernel::Chain &chain, const ChainSchedule &schedule,
               const Role &role, Int number)
    : b_(b), chain_(chain), role_(role) {
  Size splits = schedule.splits.value_or(1);
  cut = number % role.cuts;
  share = number / role.cuts % splits;
  // The blocks that run together stream a few batches, which stay in the L2 cache. Under a
  // diagonal the last rows and the first columns have the most to do, so they start first.
  auto [batch, tile] =
      rowAndColumnOf(b, number / role.cuts / splits, schedule.batches, role.tiles());
  if (chain.diagonal && !role.isDown)
    tile = b.size(role.tiles() - 1).narrow() - tile;
  flatBatch = batch;
  batch_ = unflatten(batch, chain.batch);
  held.first = tile * role.heldLines();
  held.count = (b.size(role.lines).narrow() - held.first).min(tile.like(role.heldLines()));

  Reach first = reachOf(indexOf(tile.like(0))), last = reachOf(indexOf(held.count - 1));
  common_ = {last.begin, first.end};
  firstStep_ = first.begin ? first.begin / role.step() : tile.like(0);
  steps = (last.end + (role.step() - 1)) / role.step() - firstStep_;
  if (role.isDown)
    steps = steps * b.size(chain.groupCount()).narrow();
  if (schedule.splits) {
    Int each = (steps + b.size(splits - 1).narrow()) / splits;
    firstStep_ = share * each;
    steps = (steps - firstStep_).min(each);
  }
}

Index Course::indexOf(Int heldLine) const {
  Int line = held.first + heldLine.min(held.count - 1), none = line.like(0);
  if (!role_.isDown) {
    Index index = epilogueRowOf(chain_, role_, batch_, line);
    index.push_back(none);
    return index;
  }
  Index index = batch_;
  index.append(chain_.group.size() + 1, none);
  index.push_back(line);
  return index;
}

Course::Reach Course::reachOf(const Index &held) const {
  Int all = b_.size(role_.isDown ? chain_.m : chain_.n).narrow();
  if (!chain_.diagonal)
    return {{}, all};
  // Beyond these bounds, every element exists or none does.
  Int diagonal = b_.size(max(min(*chain_.diagonal, chain_.n - 1), -chain_.m)).narrow();
  auto bounded = [&](Int line) { return line.max(all.like(0)).min(all); };
  if (role_.isDown)
    return {bounded(held.back() - diagonal), all};
  return {{}, bounded(held[held.size() - 2] + diagonal + 1)};
}

Course::Step Course::step(Int number) const {
  Step step{batch_};
  Int none = number.like(0);
  if (role_.isDown) {
    llvm::append_range(step.index, unflatten(number % chain_.groupCount(), chain_.group));
    number = number / chain_.groupCount();
  }
  Int first = (firstStep_ + number) * role_.step();
  step.index.resize(batch_.size() + chain_.group.size() + 2, none);
  step.index[streamAxis()] = first;
  step.lines = {first, b_.size(role_.isDown ? chain_.m : chain_.n).narrow() - first};
  step.isWhole = b_.both(first + (role_.step() - 1) < common_.end,
                         common_.begin ? common_.begin < first + 1 : Value());
  return step;
}

Pack Course::placeOf(const Index &held, const Step &step, Coordinate line, bool isWhole) const {
  Pack place{{.index = role_.isDown ? step.index : held}};
  if (role_.isDown)
    place.index.back() = held.back();
  if (isWhole)
    (role_.isDown ? place.rowShift : place.shift) = line.shift;
  place.index[streamAxis()] =
      step.lines.first + (isWhole ? line.base : (line.base + line.shift).min(step.lines.count - 1));
  return place;
}

} // namespace nf::ptx
