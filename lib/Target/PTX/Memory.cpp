#include "Memory.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace nf::ptx {

Type lanesOf(Type element, int lanes) {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

Pack Pack::where(KernelBuilder &b, Value condition) const {
  Pack pack = *this;
  pack.mask = b.both(mask, condition);
  return pack;
}

SmallVector<Int, 4> unflatten(Int flat, ArrayRef<Size> extents) {
  SmallVector<Int, 4> index(extents.size(), flat);
  for (size_t axis = extents.size(); axis-- > 1;) {
    index[axis - 1] = index[axis] / extents[axis];
    index[axis] = index[axis] % extents[axis];
  }
  return index;
}

Int positionOf(KernelBuilder &b, Operation *op, const Place &place) {
  Int position = b.size(kernel::offsetOf(op));
  for (auto [index, stride] : llvm::zip(place.index, kernel::stridesOf(op)))
    if (stride != 0)
      position = position + index * b.size(stride);
  return position;
}

Size rowStrideOf(Operation *op) {
  size_t rowAxes = cast<kernel::NestOp>(op->getParentOp()).getRows().size();
  return rowAxes == 0 ? 0 : kernel::stridesOf(op)[rowAxes - 1];
}

/// What a lane of a place adds to its position, as strides and their counts.
static SmallVector<std::pair<Size, int64_t>, 3> shiftsOf(Operation *op, const Packing &packing,
                                                         const Place &place, int lane) {
  ArrayRef<Size> strides = kernel::stridesOf(op);
  SmallVector<std::pair<Size, int64_t>, 3> shifts{{rowStrideOf(op), place.rowShift},
                                                  {strides.back(), place.shift},
                                                  {strides[packing.axis], lane}};
  llvm::erase_if(shifts, [](const auto &shift) { return shift.second == 0; });
  return shifts;
}

Stash::Stash(KernelBuilder &b, Type element, int lanes, int packs, int threads, Int owner)
    : b_(&b), element_(element), lanes_(lanes), packs_(packs), threads_(threads) {
  Value memory = b.allocateShared(int64_t{packs} * threads * lanes * bytesOf(element));
  pointer_ = b.advance(memory, element, owner * slotLanes());
}

Stash Stash::from(Int first) const {
  Stash rest = *this;
  rest.pointer_ = b_->advance(pointer_, element_, first * (int64_t{threads_} * lanes_));
  return rest;
}

Stash Stash::ofThread(Int distance) const {
  Stash other = *this;
  other.pointer_ = b_->advance(pointer_, element_, distance * slotLanes());
  return other;
}

Value Stash::slot(int pack, int lane) const {
  return b_->advance(pointer_, element_, (int64_t{pack} * lanes_ + lane) * threads_);
}

Value Stash::load(int pack, KernelBuilder::Read read) const {
  Values parts;
  for (int lane = 0; lane < lanes_; lane += slotLanes())
    parts.push_back(b_->load(lanesOf(element_, slotLanes()), slot(pack, lane), read));
  return b_->join(parts);
}

void Stash::store(int pack, Value value) const {
  for (int lane = 0; lane < lanes_; lane += slotLanes())
    b_->store(b_->slice(value, lane, slotLanes()), slot(pack, lane));
}

static bool isWrittenInLaunch(Value buffer, Operation *reader) {
  auto launch = reader->getParentOfType<kernel::LaunchOp>();
  return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
    return isa<kernel::StoreOp, kernel::AccumulateOp, kernel::PartialOp>(user) &&
           launch->isAncestor(user);
  });
}

Access::Access(KernelBuilder &b, Operation *op, const Packing &packing, Int first)
    : b_(b), op_(op), packing_(packing), element_(kernel::elementTypeOf(bufferOf(op))),
      lanes_(packing.lanesOf(op)), first_(first),
      read_(isWrittenInLaunch(bufferOf(op), op) ? KernelBuilder::Read::Plain
                                                : KernelBuilder::Read::Constant) {}

Access Access::forgetful() const {
  Access plain = *this;
  plain.read_ = KernelBuilder::Read::Plain;
  return plain;
}

Access Access::picking(Value pick) const {
  Access moved = *this;
  moved.pick_ = pick;
  return moved;
}

Value Access::pointer(const Place &place, int lane) const {
  Value base = b_.argument(bufferOf(op_));
  if (first_) {
    auto accumulate = dyn_cast<kernel::AccumulateOp>(op_);
    if (!accumulate || accumulate.getPerRow())
      return b_.advance(base, element_, first_);
    return b_.advance(b_.advance(base, element_, first_ + place.column), element_,
                      place.shift + lane);
  }
  if (isOfBits(op_)) {
    auto [position, bytes] = bitPosition(place, lane);
    return b_.advance(b_.advance(base, b_.getI8Type(), position >> 3), b_.getI8Type(), bytes);
  }
  if (pick_) {
    Int pitch = b_.size(op_->getAttrOfType<SizeAttr>("pitch").getValue());
    base = b_.advance(base, element_, Int(b_, b_.lane(pick_, lane)) * pitch);
  }
  base = b_.advance(base, element_, positionOf(b_, op_, place));
  for (const auto &[stride, count] : shiftsOf(op_, packing_, place, lane))
    base = b_.advance(base, element_, b_.size(stride) * count);
  return base;
}

std::pair<Int, int64_t> Access::bitPosition(const Place &place, int lane) const {
  Int position = positionOf(b_, op_, place);
  int64_t bytes = 0;
  for (const auto &[stride, count] : shiftsOf(op_, packing_, place, lane)) {
    if (std::optional<int64_t> bits = (stride * count).constant(); bits && *bits % 8 == 0)
      bytes += *bits / 8;
    else
      position = position + b_.size(stride) * count;
  }
  return {position, bytes};
}

Value Access::loadOne(const Place &place, int lane) const {
  if (isOfBits(op_))
    return b_.lane(load(Pack{place}), 0);
  Value address = pointer(place, lane);
  return b_.whenOrZeros(place.mask, [&] { return Values{b_.load(element_, address, read_)}; })
      .front();
}

void Access::storeOne(const Place &place, Value value) const {
  Value address = pointer(place);
  b_.when(place.mask, [&] { b_.store(value, address); });
}

Value Access::load(const Pack &pack, Value mask) const {
  return receive(pack, request(pack, mask));
}

Values Access::request(const Pack &pack, Value mask) const {
  // Addresses are made outside the branch, which leaves it short enough to become a predicate.
  Values addresses;
  for (int lane = 0; lane < pack.lanes; lane += lanes_)
    addresses.push_back(pointer(pack, lane));
  auto loadFrom = [&](Value address) -> Value {
    if (!isOfBits(op_))
      return b_.load(lanesOf(element_, lanes_), address, read_);
    return arith::ExtUIOp::create(b_, b_.getI32Type(), b_.load(b_.getI8Type(), address, read_));
  };
  auto loadWhen = [&](Value condition, ValueRange from) {
    return b_.whenOrZeros(b_.both(pack.mask, condition),
                          [&] { return llvm::map_to_vector(from, loadFrom); });
  };
  if (!mask || !isa<VectorType>(mask.getType()))
    return loadWhen(mask, addresses);
  Values lanes;
  for (int lane = 0; lane < pack.lanes; ++lane)
    lanes.push_back(loadWhen(b_.lane(mask, lane), addresses[lane]).front());
  return lanes;
}

Value Access::receive(const Pack &pack, ValueRange requested) const {
  if (!isOfBits(op_))
    return b_.join(requested);
  Values bits;
  for (int lane = 0; lane < pack.lanes; lane += lanes_) {
    Int byte(b_, requested[lane / lanes_]);
    if (lanes_ < 8)
      byte = byte >> (bitPosition(pack, lane).first.narrow() & 7);
    for (int bit = 0; bit < std::min(lanes_, pack.lanes); ++bit)
      bits.push_back((byte & (1 << bit)).isNonZero());
  }
  return b_.join(bits);
}

void Access::storeBits(const Pack &pack, Value value) const {
  constexpr int kWordBits = 32;
  int sharers = kWordBits / pack.lanes;
  Int none = b_.thread().like(0), word = none, part = b_.thread() % sharers;
  for (int lane = 0; lane < pack.lanes; ++lane)
    word =
        word | Int(b_, b_.select(b_.lane(value, lane), none.like(1 << lane).value(), none.value()));
  word = Int(b_, b_.select(pack.mask, word.value(), none.value())) << part * pack.lanes;
  for (int distance = 1; distance < sharers; distance *= 2)
    word = word | Int(b_, b_.swapWithThread(word.value(), distance));
  Value address = pointer(pack);
  b_.when(b_.both(pack.mask, part.isZero()), [&] { b_.store(word.value(), address); });
}

void Access::store(const Pack &pack, Value value) const {
  value = b_.spread(value, pack.lanes);
  b_.when(pack.mask, [&] {
    for (int lane = 0; lane < pack.lanes; lane += lanes_)
      b_.store(b_.slice(value, lane, lanes_), pointer(pack, lane));
  });
}

void Access::copyTo(const Stash &stash, int index, const Pack &pack) const {
  if (!packing_.canCopyAsync(op_))
    return stash.store(index, load(pack));
  for (int lane = 0; lane < pack.lanes; lane += lanes_)
    b_.copyAsync(stash.slot(index, lane), pointer(pack, lane), lanes_ * bytesOf(element_),
                 pack.mask);
}

} // namespace nf::ptx
