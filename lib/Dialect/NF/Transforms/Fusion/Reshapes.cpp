#include "Reshapes.h"

#include "normfuse/Dialect/NF/Transforms/Indexing.h"

using namespace mlir;

namespace nf::fusion {
namespace {

/// The reshape behind a result, if the result's memory can take the shape from before it.
ReshapeOp reshapeBehind(Value result, const Port &port) {
  auto convert = result.getDefiningOp<ConvertOp>();
  auto reshape = (convert ? convert.getInput() : result).getDefiningOp<ReshapeOp>();
  bool fits = reshape && !isLinear(reshape) &&
              reshapeStrides(shapeOf(result), port.strides, shapeOf(reshape.getInput()));
  return fits ? reshape : ReshapeOp();
}

/// A product or a hoisted value that is returned, and whose other users can read it from there.
Operation *memberBehind(Value result, const Port &port) {
  auto reshape = result.getDefiningOp<ReshapeOp>();
  Operation *op = (reshape ? reshape.getInput() : result).getDefiningOp();
  if (!isa_and_present<DotOp, HoistOp>(op) || port.into ||
      !reshapeStrides(shapeOf(result), port.strides, shapeOf(op->getResult(0))))
    return nullptr;
  auto needsOtherStrides = [&](Operation *user) {
    return isViewOfMemory(user) && (user != reshape || !user->hasOneUse());
  };
  return llvm::none_of(op->getUsers(), needsOtherStrides) ? op : nullptr;
}

/// Whether a chain can write the result in its place, where its other users then read it.
bool isWrittenByChain(Value result, const Port &port) {
  auto reshape = result.getDefiningOp<ReshapeOp>();
  Value written = reshape ? reshape.getInput() : result;
  std::optional<Shape> strides = reshapeStrides(shapeOf(result), port.strides, shapeOf(written));
  if (!written.getDefiningOp<FusedChainOp>() || port.role == Port::Role::Update || !strides)
    return false;
  size_t returns = 0;
  for (Operation *user : written.getUsers()) {
    if (isViewOfMemory(user) &&
        !reshapeStrides(shapeOf(written), *strides, shapeOf(user->getResult(0))))
      return false;
    returns += isa<ReshapeOp>(user)
                   ? llvm::count_if(user->getUsers(), llvm::IsaPred<func::ReturnOp>)
                   : isa<func::ReturnOp>(user);
  }
  return returns == 1;
}

/// A chain computes no input, so each is an argument, is stored, or is a view of either.
void storeInputs(FusedChainOp chain, DenseSet<Operation *> &stored) {
  for (OpOperand &input : chain->getOpOperands()) {
    auto same = input.get().getDefiningOp<ConvertOp>();
    if (same && same.getType() == same.getInput().getType() && !stored.contains(same))
      input.set(same.getInput());
    Operation *op = input.get().getDefiningOp();
    if (!op || isViewOfMemory(op) || isa<HoistOp, DotOp, FusedChainOp>(op) || stored.contains(op))
      continue;
    input.set(copyOf(input.get()));
    stored.insert(input.get().getDefiningOp());
  }
}

Operation *storeResult(func::FuncOp function, OpOperand &returned,
                       const DenseSet<Operation *> &stored) {
  OpBuilder builder(returned.getOwner());
  Value value = returned.get();
  Port port = Port::ofResult(function, returned.getOperandNumber());
  if (Operation *member = memberBehind(value, port); member && !stored.contains(member))
    return member;
  if (isWrittenByChain(value, port))
    return nullptr;
  TensorType type = typeOf(value);
  Location location = value.getLoc();
  ReshapeOp reshape = reshapeBehind(value, port);
  Value source = reshape ? reshape.getInput() : value;
  Value store = ConvertOp::create(builder, location, type.withShape(shapeOf(source)), source);
  returned.set(reshape ? ReshapeOp::create(builder, location, type, store) : store);
  return store.getDefiningOp();
}

bool moveOntoArgument(func::FuncOp function, ReshapeOp reshape) {
  auto convert = reshape.getInput().getDefiningOp<ConvertOp>();
  auto argument = dyn_cast<BlockArgument>(convert ? convert.getInput() : reshape.getInput());
  if (!argument || !reshapeStrides(shapeOf(argument),
                                   Port::ofArgument(function, argument.getArgNumber()).strides,
                                   shapeOf(reshape)))
    return false;
  OpBuilder builder(reshape);
  Value view = ReshapeOp::create(builder, reshape.getLoc(),
                                 typeOf(argument).withShape(shapeOf(reshape)), argument);
  reshape.replaceAllUsesWith(
      ConvertOp::create(builder, reshape.getLoc(), reshape.getType(), view).getResult());
  reshape.erase();
  return true;
}

void eraseUnused(func::FuncOp function, const DenseSet<Operation *> &stored) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isOpTriviallyDead(&op) && !stored.contains(&op))
      op.erase();
}

} // namespace

bool isViewOfMemory(Operation *op) {
  auto reshape = dyn_cast<ReshapeOp>(op);
  return reshape && !isLinear(reshape);
}

ConvertOp copyOf(Value value) {
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  return ConvertOp::create(builder, value.getLoc(), value.getType(), value);
}

DenseSet<Operation *> placeStores(func::FuncOp function, DenseSet<Operation *> stored) {
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands())
    if (Operation *store = storeResult(function, returned, stored))
      stored.insert(store);
  eraseUnused(function, stored);

  for (ReshapeOp reshape : llvm::to_vector(function.getOps<ReshapeOp>())) {
    if (isLinear(reshape) || stored.contains(reshape.getInput().getDefiningOp()) ||
        reshape.getInput().getDefiningOp<FusedChainOp>() || moveOntoArgument(function, reshape))
      continue;
    ConvertOp copy = copyOf(reshape.getInput());
    reshape.getInputMutable().assign(copy);
    stored.insert(copy);
  }
  for (FusedChainOp chain : function.getOps<FusedChainOp>())
    storeInputs(chain, stored);
  eraseUnused(function, stored);
  return stored;
}

} // namespace nf::fusion
