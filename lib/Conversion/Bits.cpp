#include "Bits.h"

#include "normfuse/Dialect/NF/IR/Ports.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

using namespace mlir;

namespace nf {
namespace {

bool storesWholeWords(Operation *store) {
  auto isWhole = [](const Size &bits) { return bits.exactDiv(kBitsInWord).has_value(); };
  ArrayRef<Size> strides = kernel::stridesOf(store);
  Operation *nest = store->getParentOp();
  bool isEpilogue = isa<kernel::ProductOp>(nest->getParentOp()) && !nest->getNextNode();
  return isEpilogue && strides.back() == 1 && isWhole(kernel::offsetOf(store)) &&
         llvm::all_of(strides.drop_back(), isWhole);
}

/// In a row of one bit, that bit is the row's first byte, and the other bytes are zeros.
void storeAsWord(ImplicitLocOpBuilder &b, kernel::StoreOp store) {
  // Only an axis of size 1 has a stride that is no whole word.
  auto inBytes = [](const Size &bits) { return bits.exactDiv(8).value_or(bits); };
  Shape strides(llvm::map_range(store.getStrides(), inBytes));
  b.setInsertionPoint(store);
  Value flag = arith::ExtUIOp::create(b, b.getI8Type(), store.getValue());
  Value zero = arith::ConstantIntOp::create(b, b.getI8Type(), 0);
  for (int64_t byte = 0; byte < kBitsInWord / 8; ++byte)
    kernel::StoreOp::create(b, byte == 0 ? flag : zero, store.getBuffer(),
                            inBytes(store.getOffset()) + byte, strides);
  store.erase();
}

void emitPacking(ImplicitLocOpBuilder &b, Value bytes, Value packed, const Size &rows,
                 const Size &width) {
  Size pitch = pitchInBits(width), packedPitch = floorDiv(pitch, 8);
  auto nest = kernel::NestOp::create(b, Shape{rows}, Shape{packedPitch}, nullptr);
  b.createBlock(&nest.getRegion());
  Type byte = b.getI8Type();
  Value limit = kernel::IndexOp::create(b, width, Shape{0, 0});
  Value zero = arith::ConstantIntOp::create(b, byte, 0), bits = zero;
  for (int64_t bit = 0; bit < 8; ++bit) {
    Value column = kernel::IndexOp::create(b, Size(bit), Shape{0, 8});
    Value exists = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, column, limit);
    Value flag = kernel::LoadOp::create(b, byte, bytes, exists, Size(bit), Shape{pitch, 8});
    flag = arith::SelectOp::create(b, exists, flag, zero);
    flag = arith::ShLIOp::create(b, flag, arith::ConstantIntOp::create(b, byte, bit));
    bits = arith::OrIOp::create(b, bits, flag);
  }
  kernel::StoreOp::create(b, bits, packed, Size(0), Shape{packedPitch, 1});
}

} // namespace

void legalizeBitStores(BlockArgument buffer, ArrayRef<Size> shape, StringRef name) {
  if (llvm::all_of(buffer.getUsers(), storesWholeWords))
    return;
  ImplicitLocOpBuilder b(buffer.getLoc(), buffer.getContext());
  b.setInsertionPointToStart(buffer.getOwner());
  auto type = kernel::BufferType::get(b.getContext(), b.getI8Type());
  if (shape.back() == 1) {
    buffer.setType(type);
    for (Operation *user : llvm::to_vector(buffer.getUsers()))
      storeAsWord(b, cast<kernel::StoreOp>(user));
    return;
  }
  Size rows = product(shape.drop_back());
  Value bytes = kernel::AllocOp::create(b, type, rows * pitchInBits(shape.back()));
  for (Operation *user : llvm::to_vector(buffer.getUsers())) {
    auto store = cast<kernel::StoreOp>(user);
    b.setInsertionPoint(store);
    store.getValueMutable().assign(arith::ExtUIOp::create(b, b.getI8Type(), store.getValue()));
    store.getBufferMutable().assign(bytes);
  }
  buffer.setType(type);
  b.setInsertionPointToEnd(buffer.getOwner());
  b.createBlock(&kernel::LaunchOp::create(b, name).getRegion());
  emitPacking(b, bytes, buffer, rows, shape.back());
}

} // namespace nf
