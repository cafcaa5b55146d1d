#include "Shortcuts.h"

#include "normfuse/Target/Math/ExpandMath.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace nf::cpu {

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
    registers.push_back(
        b.call(scale, part.getType(), {part, b.slice(n, first, lanes), part, everyLane, rounding}));
  }
  return b.concatenate(registers);
}

} // namespace nf::cpu
