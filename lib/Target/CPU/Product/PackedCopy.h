// The right operand of a product, packed once and for all because it is a constant.
#pragma once

#include "Workspace.h"

#include "normfuse/Target/Common/Scheduling.h"

namespace nf::cpu {

/// All panels of the first block of depth, then those of the next.
class PackedCopy {
public:
  /// Nothing unless the product packs its right operand, and that is a constant.
  static std::optional<PackedCopy>
  allocate(kernel::LaunchOp launch, const ProductSchedule &schedule, const WorkspaceLayout &layout);

  /// The panels of one block of depth, from `column` on.
  Workspace panels(KernelBuilder &b, Int depthBlock, Int column) const;
  /// The launch that fills it.
  Launch emitPacking(kernel::LaunchOp launch, const Processor &processor) const;

private:
  PackedCopy(const ProductSchedule &schedule, const WorkspaceLayout &layout, int operand)
      : schedule_(schedule), layout_(layout), operand_(operand) {}
  Size panelsAcross() const { return ceilDiv(schedule_.product.n, schedule_.tileColumns()); }

  const ProductSchedule &schedule_;
  const WorkspaceLayout &layout_;
  int operand_;
  mlir::Value memory_;
};

} // namespace nf::cpu
