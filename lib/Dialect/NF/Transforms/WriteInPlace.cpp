// A result that overwrites an argument, and is that argument with something laid over a part of it,
// is stored as that part alone. Whoever reads the new value then reads the argument, afterwards.
#include "normfuse/Dialect/NF/Transforms/FormulaPass.h"
#include "normfuse/Dialect/NF/Transforms/Passes.h"

using namespace mlir;

namespace nf {
namespace {

Value unconverted(Value value) {
  auto convert = value.getDefiningOp<ConvertOp>();
  return convert ? convert.getInput() : value;
}

/// The insertion into `argument` that gives `result`, if one does.
InsertOp insertionBehind(Value result, Value argument) {
  Value value = unconverted(result);
  if (auto stopped = value.getDefiningOp<StopGradientOp>())
    value = stopped.getInput();
  auto insert = value.getDefiningOp<InsertOp>();
  return insert && unconverted(insert.getBase()) == argument ? insert : InsertOp();
}

/// Makes the users of `value`, which is what `memory` holds once it is rounded, read that instead.
void readBack(Value value, Value memory, Type stored) {
  for (Operation *user : llvm::to_vector(value.getUsers()))
    if (auto round = dyn_cast<RoundOp>(user);
        round ? round.getTo() == stored : isa<StopGradientOp>(user))
      readBack(user->getResult(0), memory, stored);
  value.replaceAllUsesWith(memory);
}

void writeInPlace(func::FuncOp function, Value &result, Port &port) {
  BlockArgument argument = function.getArgument(*port.into);
  InsertOp insert = insertionBehind(result, argument);
  if (!insert)
    return;
  Value base = insert.getBase();
  Type stored = typeOf(argument).getElementType();
  if (port.role == Port::Role::Gradient) {
    port.timing = Port::Timing::Last;
  } else if (Port::ofArgument(function, *port.into).appended) {
    insert = insert.getInput().getDefiningOp<InsertOp>();
    port.timing = Port::Timing::First;
  } else if (argument.hasOneUse() && base.hasOneUse()) {
    port.timing = Port::Timing::First;
  } else {
    return; // Something reads the old value.
  }

  OpBuilder builder(insert);
  result = Expr(builder, result.getLoc(), insert.getInput()).convert(stored);
  for (auto [start, stride] : llvm::zip_equal(insert.getStarts(), port.strides))
    port.offset += start * stride;
  if (port.timing == Port::Timing::First)
    readBack(insert, insert.getBase(), stored);
}

struct WriteInPlacePass : FormulaPass<WriteInPlacePass> {
  static constexpr StringLiteral kName = "nf-write-in-place";
  static constexpr StringLiteral kSummary =
      "Store only the part of an argument that a result changes";

  static void run(func::FuncOp function) {
    SmallVector<Port, 4> ports;
    for (OpOperand &returned : function.front().getTerminator()->getOpOperands()) {
      Port &port = ports.emplace_back(Port::ofResult(function, returned.getOperandNumber()));
      Value result = returned.get();
      if (port.into && port.timing == Port::Timing::Any)
        writeInPlace(function, result, port);
      returned.set(result);
    }
    if (llvm::all_of(ports, [](const Port &port) { return port.timing == Port::Timing::Any; }))
      return;
    setResults(function, resultsOf(function), ports);
    tidy(function);
  }
};

} // namespace

std::unique_ptr<Pass> createWriteInPlacePass() { return std::make_unique<WriteInPlacePass>(); }

} // namespace nf
