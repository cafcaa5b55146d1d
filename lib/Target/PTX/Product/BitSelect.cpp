#include "BitSelect.h"

#include "Instructions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace nf::ptx {

static constexpr int kLanes = 8;

std::optional<BitSelect> BitSelect::match(Operation *op, const kernel::NestAnalysis &analysis,
                                          const Packing &packing) {
  auto select = dyn_cast<arith::SelectOp>(op);
  if (!select)
    return std::nullopt;
  BitSelect found;
  found.select_ = op;
  found.bits_ = select.getCondition().getDefiningOp();
  found.keepsOnes_ = matchPattern(select.getFalseValue(), m_PosZeroFloat());
  if (!found.keepsOnes_ && !matchPattern(select.getTrueValue(), m_PosZeroFloat()))
    return std::nullopt;
  auto widen = (found.keepsOnes_ ? select.getTrueValue() : select.getFalseValue())
                   .getDefiningOp<arith::ExtFOp>();
  if (!widen || bytesOf(widen.getIn().getType()) != 2)
    return std::nullopt;
  found.numbers_ = widen.getIn();
  for (Operation *load : {found.bits_, found.numbers_.getDefiningOp()})
    if (!isa_and_nonnull<kernel::LoadOp>(load) || maskOf(load) || packing.lanesOf(load) != kLanes ||
        !variesByColumn(analysis.levelOf(load->getResult(0))))
      return std::nullopt;
  return found;
}

void BitSelect::define(KernelBuilder &b, Scope &scope, Int byte) const {
  // This product moves four bits to the tops of four bytes, and a permutation spreads those.
  constexpr int kToSigns = 0x10204080, kLowerSigns = 0x9988, kUpperSigns = 0xbbaa;
  Value numbers = scope[numbers_];
  Value words = LLVM::BitcastOp::create(b, VectorType::get(kLanes / 2, b.getI32Type()), numbers);
  Values kept;
  for (int pair = 0; pair < kLanes / 2; ++pair) {
    Int signs = (pair < 2 ? byte & 0xf : byte >> 4) * kToSigns;
    Int mask = permuteBytes(b, signs, pair % 2 == 0 ? kLowerSigns : kUpperSigns);
    kept.push_back(
        arith::AndIOp::create(b, b.lane(words, pair), (keepsOnes_ ? mask : mask ^ -1).value()));
  }
  Value narrow = LLVM::BitcastOp::create(b, numbers.getType(), b.join(kept));

  Value result = select_->getResult(0);
  scope.define(result, arith::ExtFOp::create(b, VectorType::get(kLanes, result.getType()), narrow));
  for (Operation *user : result.getUsers())
    if (isa<arith::TruncFOp>(user) && user->getResult(0).getType() == numbers_.getType())
      scope.define(user->getResult(0), narrow);
}

} // namespace nf::ptx
