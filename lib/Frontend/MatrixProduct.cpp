// Both operands are reshaped to broadcast against each other: [..., M, K, 1] and [..., 1, K, N].
#include "MatrixProduct.h"

#include "Broadcast.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace nf::frontend {
namespace {

Result<Tensor> operandOf(Emitter &emitter, const Argument &argument) {
  const auto *tensor = argument.value.as<Tensor>();
  if (!tensor || tensor->rank() == 0)
    return emitter.expected(argument, "a vector or a matrix beside '@'",
                            "to multiply by a number, write '*'");
  return emitter.floats(argument);
}

/// A cast on one operand decides for those with none, and a cast is never rounded again.
DType roundingOf(const Emitter &emitter, const Tensor &own, ArrayRef<Tensor> all) {
  if (own.isCast)
    return *own.dtype;
  const Tensor *cast = llvm::find_if(all, std::mem_fn(&Tensor::isCast));
  return cast == all.end() ? emitter.storageType : *cast->dtype;
}

/// The narrowest type that hardware multiplies and that holds all. Each 16-bit float holds every
/// 8-bit number; gradients are multiplied in this type too, so it is no narrower than the storage.
DType multipliedType(const Emitter &emitter, llvm::SmallVector<DType> types) {
  if (emitter.computeType == DType::F64)
    return DType::F64;
  for (DType &type : types)
    type = isQuantised(type) ? emitter.storageType : type;
  return llvm::all_equal(types) ? types[0] : DType::F32;
}

const char *adviceOn(const Tensor &rhs, const Size &depth) {
  if (rhs.rank() == 1 || !llvm::is_contained(rhs.shape(), depth))
    return "; give equal sizes one name";
  return rhs.rank() == 2 ? "; write 'w.T' to transpose it"
                         : "; '.T' reverses all axes, so swap two with transpose(w, (0, 2, 1))";
}

Result<Size> depthOf(Emitter &emitter, Position position, const Tensor &lhs, const Tensor &rhs) {
  const Size &left = lhs.shape().back(), &right = rhs.shape()[std::max(rhs.rank() - 2, 0)];
  Complaint complaint{position};
  complaint << StringRef("cannot multiply ") << lhs.shape() << StringRef(" by ") << rhs.shape();
  complaint.hint = "the left one's last axis, " + display(left) + ", must be the right one's " +
                   (rhs.rank() == 1 ? "only axis, " : "second to last, ") + display(right) +
                   adviceOn(rhs, left);
  if (!emitter.canMatch(left, right))
    return emitter.error(complaint);
  NF_TRY(emitter.requireEqual(left, right, complaint));
  return emitter.isUnknown(left) || (right.asSymbol() && !left.asSymbol()) ? right : left;
}

/// `tensor` with `last` in place of its matrix or vector.
Shape endingIn(const Tensor &tensor, ArrayRef<Size> last) {
  Shape shape(tensor.shape().drop_back(std::min(tensor.rank(), 2)));
  llvm::append_range(shape, last);
  return shape;
}

} // namespace

void roundForProduct(Emitter &emitter, Position position, llvm::MutableArrayRef<Tensor> operands) {
  llvm::SmallVector<DType> roundings;
  for (const Tensor &operand : operands)
    roundings.push_back(roundingOf(emitter, operand, operands));
  const DType type = multipliedType(emitter, roundings);
  for (auto [operand, rounding] : llvm::zip_equal(operands, roundings)) {
    if (!operand.isCast && rounding != type)
      operand.value = emitter.round(position, operand.value, rounding);
    operand = Tensor{emitter.convert(position, operand.value, type)};
  }
}

Result<Value> matrixProduct(Emitter &emitter, Position position, const Argument &left,
                            const Argument &right) {
  NF_ASSIGN(lhs, operandOf(emitter, left));
  NF_ASSIGN(rhs, operandOf(emitter, right));
  NF_ASSIGN(depth, depthOf(emitter, position, lhs, rhs));
  const Size rows = lhs.rank() > 1 ? lhs.shape().end()[-2] : 1;
  const Size columns = rhs.rank() > 1 ? rhs.shape().back() : 1;

  std::array operands{lhs, rhs};
  roundForProduct(emitter, position, operands);
  operands[0] = emitter.reshape(position, operands[0], endingIn(lhs, {rows, depth, 1}));
  operands[1] = emitter.reshape(position, operands[1], endingIn(rhs, {1, depth, columns}));
  if (Status fit = broadcast(emitter, position, operands); !fit.ok())
    return emitter.error(position,
                         "cannot multiply " + display(lhs.shape()) + " by " + display(rhs.shape()),
                         "the axes before the last two are a batch, and must broadcast");

  const int64_t summed = operands[0].rank() - 2;
  const Tensor product{emitter.make<DotOp>(position, operands[0].value, operands[1].value,
                                           ArrayRef(summed), emitter.typeFor(emitter.computeType))};
  Shape shape(product.shape().drop_back(3));
  if (lhs.rank() > 1)
    shape.push_back(rows);
  if (rhs.rank() > 1)
    shape.push_back(columns);
  return Value(emitter.reshape(position, product, shape));
}

} // namespace nf::frontend
