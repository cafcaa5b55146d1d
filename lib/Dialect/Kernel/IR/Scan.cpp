#include "normfuse/Dialect/Kernel/IR/Scan.h"

using namespace mlir;

namespace nf::kernel {

bool movesAlongColumns(StoreOp store) {
  size_t rowAxes = cast<NestOp>(store->getParentOp()).getRows().size();
  return llvm::any_of(store.getStrides().drop_front(rowAxes),
                      [](const Size &stride) { return stride != 0; });
}

Scan::Scan(const NestAnalysis &analysis) {
  NestOp nest = analysis.nest();
  DenseSet<Value> late;
  for (Operation &op : *nest.getBody()) {
    if (auto carry = dyn_cast<CarryOp>(op)) {
      carries.push_back(carry);
      passed.emplace_back();
    } else if (auto pass = dyn_cast<PassOp>(op)) {
      passed[indexOf(pass.getCarry())] = pass.getValue();
    } else if (auto last = dyn_cast<LastOp>(op)) {
      lasts.push_back(last);
      late.insert(last);
    } else if (auto store = dyn_cast<StoreOp>(op)) {
      bool isInRow = !nest.getRows().empty() && store.getStrides().front() != 0;
      (isInRow ? inEachRow : afterRows).stores.push_back(store);
      overwritesShared |=
          !movesAlongColumns(store) && llvm::any_of(nest.getOps<LoadOp>(), [&](LoadOp load) {
            return load.getBuffer() == store.getBuffer();
          });
    } else if (llvm::any_of(op.getOperands(), [&](Value used) { return late.contains(used); })) {
      afterRows.ops.push_back(&op);
      late.insert(op.getResult(0));
    } else {
      (variesByRow(analysis.levelOf(op.getResult(0))) ? inEachRow : beforeRows).ops.push_back(&op);
    }
  }
}

} // namespace nf::kernel
