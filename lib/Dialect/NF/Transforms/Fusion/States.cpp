#include "States.h"

#include "Reshapes.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"

using namespace mlir;

namespace nf::fusion {

static bool servesOnly(Value state, OpOperand &update) {
  SetVector<Value> reached;
  reached.insert(state);
  for (size_t i = 0; i < reached.size(); ++i) {
    for (OpOperand &use : reached[i].getUses()) {
      Operation *op = use.getOwner();
      if (&use == &update)
        continue;
      if (!isa<ReshapeOp>(op) &&
          !(op->hasTrait<trait::Elementwise>() && rankOf(op->getResult(0)) == rankOf(use.get())))
        return false;
      reached.insert(op->getResult(0));
    }
  }
  return true;
}

llvm::SmallDenseMap<unsigned, Value> copyContestedStates(func::FuncOp function) {
  llvm::SmallDenseMap<unsigned, Value> copies;
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands()) {
    Port port = Port::ofResult(function, returned.getOperandNumber());
    if (port.role != Port::Role::Update || !port.into || port.timing != Port::Timing::Any)
      continue;
    Value state = function.getArgument(*port.into);
    if (servesOnly(state, returned))
      continue;
    ConvertOp copy = copyOf(state);
    state.replaceAllUsesExcept(copy, copy);
    copies[returned.getOperandNumber()] = copy;
  }
  return copies;
}

} // namespace nf::fusion
