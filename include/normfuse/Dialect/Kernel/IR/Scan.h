// The parts of a nest whose rows run in order.
#pragma once

#include "normfuse/Dialect/Kernel/IR/NestAnalysis.h"

namespace nf::kernel {

struct Scan {
  explicit Scan(const NestAnalysis &analysis);

  /// Ops with a value, in order, and the stores that follow all of them.
  struct Part {
    llvm::SmallVector<mlir::Operation *> ops;
    llvm::SmallVector<StoreOp> stores;
  };
  /// No part holds a carry or a kernel.last.
  Part beforeRows, inEachRow, afterRows;
  llvm::SmallVector<CarryOp> carries;
  /// By carry.
  llvm::SmallVector<mlir::Value> passed;
  llvm::SmallVector<LastOp> lasts;
  /// Whether a store overwrites what all columns read. No column may then start after it.
  bool overwritesShared = false;

  size_t indexOf(mlir::Value carry) const {
    return llvm::find(carries, carry.getDefiningOp<CarryOp>()) - carries.begin();
  }
};

bool movesAlongColumns(StoreOp store);

} // namespace nf::kernel
