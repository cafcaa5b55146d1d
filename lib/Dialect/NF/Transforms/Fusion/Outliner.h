// Moves a group of members, with the ops that they need, into an op with regions.
#pragma once

#include "Groups.h"

#include "mlir/IR/IRMapping.h"

namespace nf::fusion {

class Outliner {
public:
  Outliner(mlir::func::FuncOp function, llvm::ArrayRef<Group> groups);

  /// Adds an nf.fused, an nf.fused_matmul or an nf.fused_chain at the function's end.
  void outline(const Group &group);
  /// What stands for an argument, a stored value or a view of either, after the regions so far.
  mlir::Value inMemory(mlir::Value value);

private:
  struct Contents;
  void add(Contents &contents, const Group &group, Member &member) const;
  llvm::SmallVector<mlir::Value> inputsOf(const Contents &contents);
  void outlineProduct(const Group &group, const ProductPlan &plan);
  static void fill(mlir::Region &region, const Contents &contents, const Placement &placement);

  mlir::OpBuilder builder_;
  llvm::DenseSet<const Member *> readElsewhere_;
  mlir::IRMapping outside_;
};

} // namespace nf::fusion
