#include "Bits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace nf::cpu {
namespace {

/// Bits are read in aligned words, each of which lies inside the buffer if one of its bits does.
constexpr int kWordBits = 32, kWordShift = 5;

Int shiftRight(KernelBuilder &b, Int value, Int bits) {
  return {b, arith::ShRSIOp::create(b, value.value(), bits.value())};
}

Value pointerToWord(KernelBuilder &b, kernel::LoadOp op, Int position) {
  Value buffer = b.argument(op.getBuffer());
  return LLVM::GEPOp::create(b, withElements(position.value().getType(), buffer.getType()),
                             b.getI32Type(), buffer,
                             shiftRight(b, position, position.like(kWordShift)).value());
}

Int widen(KernelBuilder &b, Value word) {
  return {b, arith::ExtUIOp::create(b, withElements(word.getType(), b.getI64Type()), word)};
}

Int wordAt(KernelBuilder &b, kernel::LoadOp op, Int position) {
  return widen(b, b.load(b.getI32Type(), pointerToWord(b, op, position)));
}

Value bitOf(KernelBuilder &b, Int word, Int position) {
  return word.like(0) < (shiftRight(b, word, position & (kWordBits - 1)) & 1);
}

Value loadNeighbours(KernelBuilder &b, kernel::LoadOp op, const Pack &pack) {
  Int first = positionOf(b, op, pack.place), last = first + pack.count - 1, bits = b.size(0);
  for (int lane = 0; lane < pack.lanes; lane += kWordBits) {
    Int from = lane == 0 ? first : (first + lane).min(last);
    Int to = pack.lanes <= kWordBits ? last : (from + (kWordBits - 1)).min(last);
    Int words = wordAt(b, op, from) | (wordAt(b, op, to) << kWordBits);
    bits = bits | ((shiftRight(b, words, from & (kWordBits - 1)) & UINT32_MAX) << lane);
  }
  Value exact = bits.value();
  if (pack.lanes < 2 * kWordBits)
    exact = arith::TruncIOp::create(b, b.getIntegerType(pack.lanes), exact);
  return LLVM::BitcastOp::create(b, VectorType::get(pack.lanes, b.getI1Type()), exact);
}

Value gather(KernelBuilder &b, kernel::LoadOp op, const Size &stride, const Pack &pack,
             Value lanes) {
  auto spread = [&](Int number) { return Int(b, b.spread(number.value(), pack.lanes)); };
  Int positions = spread(positionOf(b, op, pack.place)) +
                  b.iota(pack.lanes, b.getI64Type()) * spread(b.size(stride));
  Type type = VectorType::get(pack.lanes, b.getI32Type());
  Value words = LLVM::masked_gather::create(b, type, pointerToWord(b, op, positions), lanes,
                                            b.zero(type), /*alignment=*/1);
  return bitOf(b, widen(b, words), positions);
}

} // namespace

bool isBitAccess(Operation *op) {
  return (isa<kernel::LoadOp>(op) && op->getResult(0).getType().isInteger(1)) ||
         (isa<kernel::StoreOp>(op) && op->getOperand(0).getType().isInteger(1));
}

Value loadBit(KernelBuilder &b, kernel::LoadOp op, const Place &place) {
  Int position = positionOf(b, op, place);
  return bitOf(b, wordAt(b, op, position), position);
}

Value loadBits(KernelBuilder &b, kernel::LoadOp op, const Size &stride, const Pack &pack,
               Value mask) {
  if (!mask && stride == 1)
    return loadNeighbours(b, op, pack);
  Value lanes = pack.laneMask(b);
  return gather(b, op, stride, pack, mask ? b.both(lanes, b.spread(mask, pack.lanes)) : lanes);
}

void storeBits(KernelBuilder &b, kernel::StoreOp op, const Pack &pack, Value bits) {
  if (!pack.isFull())
    bits = b.both(bits, pack.laneMask(b));
  b.store(LLVM::BitcastOp::create(b, b.getIntegerType(pack.lanes), bits),
          b.advance(b.argument(op.getBuffer()), b.getI8Type(), positionOf(b, op, pack.place) >> 3));
}

} // namespace nf::cpu
