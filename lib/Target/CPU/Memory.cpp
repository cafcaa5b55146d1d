#include "Memory.h"

#include "Halves.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace nf::cpu {

Place unflatten(KernelBuilder &b, Int flat, ArrayRef<Size> shape) {
  Place place(shape.size(), flat);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    Int size = b.size(max(shape[axis - 1], 1));
    place[axis - 1] = flat % size;
    place[0] = flat = flat / size;
  }
  return place;
}

Int positionOf(KernelBuilder &b, Operation *op, const Place &place) {
  Int position = b.size(kernel::offsetOf(op));
  for (auto [index, stride] : llvm::zip(place, kernel::stridesOf(op)))
    position = position + index * b.size(stride);
  return position;
}

Value pointerTo(KernelBuilder &b, Operation *op, Value buffer, const Place &place) {
  // One step for each axis, so that each can be hoisted out of the loops within it.
  Type element = carrierOf(kernel::elementTypeOf(buffer));
  Value pointer = b.advance(b.argument(buffer), element, b.size(kernel::offsetOf(op)));
  for (auto [index, stride] : llvm::zip(place, kernel::stridesOf(op)))
    pointer = b.advance(pointer, element, index * b.size(stride));
  return pointer;
}

Value Pack::laneMask(KernelBuilder &b) const {
  Value limit = b.createOrFold<arith::TruncIOp>(b.getI32Type(), count.value());
  return b.iota(lanes, b.getI32Type()) < Int(b, b.spread(limit, lanes));
}

Access::Access(KernelBuilder &b, Value first, Type element, Size stride, const Pack &pack)
    : b_(b), first_(first), element_(carrierOf(element)),
      type_(VectorType::get(pack.lanes, element_)), stride_(std::move(stride)), pack_(pack) {}

Value Access::pointerAt(Int lane) const {
  return b_.advance(first_, element_, lane * b_.size(stride_));
}

bool Access::hasMaskedMoves() const {
  return stride_ == 1 &&
         b_.processor().has(element_.getIntOrFloatBitWidth() >= 32 ? "avx" : "avx512bw");
}

bool Access::hasMaskedPairs() const {
  return stride_ == 1 && element_.isInteger(16) && pack_.lanes >= 8 && b_.processor().has("avx2");
}

Value Access::pairMask() const {
  Pack pairs = pack_;
  pairs.lanes /= 2;
  pairs.count = pack_.count >> 1;
  return pairs.laneMask(b_);
}

// AVX2 masks words of 32 bits, which leaves at most one element over.
Value Access::loadByPairs() const {
  auto words = VectorType::get(pack_.lanes / 2, b_.getI32Type());
  Value pairs =
      LLVM::MaskedLoadOp::create(b_, words, first_, pairMask(), b_.zero(words), /*alignment=*/1);
  Value most = vector::BitCastOp::create(b_, type_, pairs);
  auto withLast = [&] {
    Int last = pack_.count - 1;
    Int place(b_, b_.spread(arith::TruncIOp::create(b_, element_, last.value()), pack_.lanes));
    return Values{b_.select((b_.iota(pack_.lanes, element_) - place).isZero(),
                            b_.spread(b_.load(element_, pointerAt(last)), pack_.lanes), most)};
  };
  return b_
      .branch((pack_.count.max(b_.size(0)) & 1).isZero(), [&] { return Values{most}; }, withLast)
      .front();
}

void Access::storeByPairs(Value vector) const {
  Value pairs =
      vector::BitCastOp::create(b_, VectorType::get(pack_.lanes / 2, b_.getI32Type()), vector);
  LLVM::MaskedStoreOp::create(b_, pairs, first_, pairMask(), /*alignment=*/1);
  b_.when(b_.size(0) < (pack_.count.max(b_.size(0)) & 1), [&] {
    Int last = pack_.count - 1;
    b_.store(b_.lane(vector, last), pointerAt(last));
  });
}

Value Access::load(Value mask) const {
  if (mask && isa<VectorType>(mask.getType())) {
    Value lanes = pack_.isFull() ? mask : b_.both(mask, pack_.laneMask(b_));
    if (hasMaskedMoves() || !pack_.isFull())
      return loadWhere(lanes);
    // LLVM would branch on each lane, and nearly all packs lie on one side of a mask's edge.
    auto across = [&](vector::CombiningKind kind) -> Value {
      return vector::ReductionOp::create(b_, kind, lanes);
    };
    auto some = [&] {
      return b_.branch(
          across(vector::CombiningKind::OR), [&] { return Values{loadWhere(lanes)}; },
          [&] { return Values{b_.zero(type_)}; });
    };
    return b_.branch(
                 across(vector::CombiningKind::AND), [&] { return Values{load()}; }, some)
        .front();
  }
  if (mask)
    return b_.branch(
                 mask, [&] { return Values{load()}; }, [&] { return Values{b_.zero(type_)}; })
        .front();
  if (stride_ == 0)
    return b_.spread(b_.load(element_, first_), pack_.lanes);

  std::optional<int64_t> count = pack_.count.constant();
  if (!count && hasMaskedMoves())
    return loadWhere(pack_.laneMask(b_));
  if (!count)
    return hasMaskedPairs() ? loadByPairs() : loadThroughStack();
  if (stride_ == 1)
    return b_.slice(b_.load(VectorType::get(*count, element_), first_), 0, pack_.lanes);
  Values lanes(pack_.lanes, b_.zero(element_));
  for (int64_t lane = 0; lane < *count; ++lane)
    lanes[lane] = b_.load(element_, pointerAt(b_.size(lane)));
  return vector::FromElementsOp::create(b_, type_, lanes);
}

Value Access::loadWhere(Value mask) const {
  if (stride_ == 1)
    return LLVM::MaskedLoadOp::create(b_, type_, first_, mask, b_.zero(type_), /*alignment=*/1);
  return gather(laneSteps(), mask);
}

Value Access::loadShifted(Int shifts, Value mask) const {
  return gather(laneSteps() + shifts, pack_.isFull() ? mask : b_.both(mask, pack_.laneMask(b_)));
}

Int Access::laneSteps() const {
  return b_.iota(pack_.lanes, b_.getI64Type()) *
         Int(b_, b_.spread(b_.size(stride_).value(), pack_.lanes));
}

Value Access::gather(Int steps, Value mask) const {
  Value pointers = LLVM::GEPOp::create(b_, VectorType::get(pack_.lanes, first_.getType()), element_,
                                       first_, steps.value());
  return LLVM::masked_gather::create(b_, type_, pointers, mask, b_.zero(type_), /*alignment=*/1);
}

// LLVM would make a branch for each lane, which takes several times as long to compile.
Value Access::loadThroughStack() const {
  Value lanes = b_.allocate(element_, pack_.lanes);
  b_.store(b_.zero(type_), lanes);
  b_.forEach({b_.size(0), pack_.count}, b_.size(1), [&](Int lane) {
    b_.store(b_.load(element_, pointerAt(lane)), b_.advance(lanes, element_, lane));
  });
  return b_.load(type_, lanes);
}

void Access::store(Value vector) const {
  std::optional<int64_t> count = pack_.count.constant();
  if (count && stride_ == 1)
    return b_.store(b_.slice(vector, 0, *count), first_);
  if (count) {
    for (int64_t lane = 0; lane < *count; ++lane)
      b_.store(b_.lane(vector, b_.size(lane)), pointerAt(b_.size(lane)));
  } else if (hasMaskedMoves()) {
    LLVM::MaskedStoreOp::create(b_, vector, first_, pack_.laneMask(b_), /*alignment=*/1);
  } else if (hasMaskedPairs()) {
    storeByPairs(vector);
  } else {
    Value lanes = b_.allocate(element_, pack_.lanes);
    b_.store(vector, lanes);
    b_.forEach({b_.size(0), pack_.count}, b_.size(1), [&](Int lane) {
      b_.store(b_.load(element_, b_.advance(lanes, element_, lane)), pointerAt(lane));
    });
  }
}

} // namespace nf::cpu
