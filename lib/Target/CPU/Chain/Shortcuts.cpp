#include "Shortcuts.h"

#include "normfuse/Target/Math/ExpandMath.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace nf::cpu {

static Value call(KernelBuilder &b, StringRef intrinsic, Type result, ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(b, result, b.getStringAttr(intrinsic), operands)
      .getResult(0);
}

Value concatenate(KernelBuilder &b, Values vectors) {
  for (size_t left = vectors.size() / 2; left > 0; left /= 2) {
    int64_t lanes = cast<VectorType>(vectors[0].getType()).getNumElements();
    auto all = llvm::to_vector(llvm::seq(2 * lanes));
    for (size_t index = 0; index < left; ++index)
      vectors[index] =
          vector::ShuffleOp::create(b, vectors[2 * index], vectors[2 * index + 1], all);
  }
  return vectors[0];
}

Value exponential(KernelBuilder &b, Value x) {
  auto type = cast<VectorType>(x.getType());
  int64_t lanes = 512 / type.getElementTypeBitWidth();
  if (!b.processor().has("avx512f") || type.getNumElements() % lanes != 0)
    return math::ExpOp::create(b, x);
  constexpr int64_t kCurrentRounding = 4;
  Value everyLane = arith::ConstantIntOp::create(b, -1, lanes);
  Value rounding = arith::ConstantIntOp::create(b, kCurrentRounding, 32);
  StringRef scale = type.getElementType().isF32() ? "llvm.x86.avx512.mask.scalef.ps.512"
                                                  : "llvm.x86.avx512.mask.scalef.pd.512";
  auto [y, n] = expandExpInParts(b, x);
  Values registers;
  for (int64_t first = 0; first < type.getNumElements(); first += lanes) {
    Value part = b.slice(y, first, lanes);
    registers.push_back(call(b, scale, part.getType(),
                             {part, b.slice(n, first, lanes), part, everyLane, rounding}));
  }
  return concatenate(b, registers);
}

Value narrowForPairs(KernelBuilder &b, Value singles) {
  constexpr int64_t kLanes = 16;
  Value halves =
      call(b, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", VectorType::get(2 * kLanes, b.getBF16Type()),
           {b.slice(singles, kLanes, kLanes), b.slice(singles, 0, kLanes)});
  return b.reinterpret(halves, b.getI16Type());
}

} // namespace nf::cpu
