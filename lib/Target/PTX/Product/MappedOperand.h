// An operand whose steps the tensor memory accelerator copies.
#pragma once

#include "Instructions.h"
#include "SharedTile.h"

namespace nf::ptx {

class MappedOperand {
public:
  /// Adds a tensor map to the kernel for each feed.
  MappedOperand(KernelBuilder &b, const kernel::Product &product, const ProductSchedule &schedule,
                Side side);

  /// One thread starts a step's copies. The blocks of a cluster each copy a part of the right
  /// operand, for all of them.
  void copy(const Tile &tile, const Step &step, const OperandTile &slot, const Signal &full) const;

private:
  KernelBuilder &b_;
  const OperandSchedule &own_;
  Side side_;
  int sharers_;
  /// A box is a panel of the tile, or one block's part of the panel's lines.
  int boxRows_, boxDepth_;
  llvm::SmallVector<std::pair<mlir::Operation *, mlir::Value>, 2> maps_;
};

} // namespace nf::ptx
