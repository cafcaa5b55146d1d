#include "Members.h"

#include "Reshapes.h"
#include "States.h"

#include "normfuse/Dialect/NF/Transforms/AxisOrder.h"
#include "normfuse/Dialect/NF/Transforms/Formula.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace nf::fusion {
namespace {

/// Costs count ops, and a read of as many axes as the reader has counts as several.
constexpr size_t kReadCost = 20;
/// Above this, a full-size value with several uses is computed once.
constexpr size_t kMostToRepeat = 112;
/// Above this, any value is. It keeps the work of planning linear in the formula's length.
constexpr size_t kMostToInline = 400;

bool hasSeveralUsers(Operation *op) { return !llvm::all_equal(op->getUsers()); }

/// Whether a gather or a scatter picks from `value`, or from a view of it.
bool isPickedFrom(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    bool isView = user->hasTrait<trait::View>() || isa<ConvertOp, StopGradientOp>(user);
    return isPicked(use) || (isView && isPickedFrom(user->getResult(0)));
  });
}

} // namespace

SmallVector<int64_t> Member::reducedAxes() const {
  ArrayRef<Size> kept = shapeOf(value());
  return llvm::filter_to_vector(longAxes(domain()), [&](int64_t axis) { return kept[axis] == 1; });
}

ReduceForm Member::form() const {
  bool takesFastest = llvm::is_contained(reducedAxes(), order.back());
  if (reduction().getForm().value_or(takesFastest ? ReduceForm::Row : ReduceForm::Down) ==
      ReduceForm::Row)
    return ReduceForm::Row;
  return takesFastest ? ReduceForm::Split : ReduceForm::Down;
}

Members::Members(func::FuncOp function) {
  llvm::SmallDenseMap<unsigned, Value> oldStates = copyContestedStates(function);
  DenseSet<Operation *> stored;
  for (Value copy : llvm::make_second_range(oldStates))
    stored.insert(copy.getDefiningOp());
  stored = placeStores(function, std::move(stored));
  AxisOrder order(function);
  DenseMap<Value, size_t> ahead = ranksAhead(function, /*crossesReductions=*/true);
  DenseMap<Value, size_t> awaiting = ranksAhead(function, /*crossesReductions=*/false);
  DenseMap<Value, size_t> costs; // At least what trace() would find.
  for (Operation &op : function.front().without_terminator()) {
    if (op.getNumOperands() == 0 || isViewOfMemory(&op))
      continue;
    if (auto chain = dyn_cast<FusedChainOp>(op)) {
      addChain(chain);
      continue;
    }
    Member member{&op, members_.size(),
                  order.of(isa<ReduceOp>(op) ? op.getOperand(0) : op.getResult(0)),
                  stored.contains(&op)};
    if (member.dot() || member.scan())
      member.order = longAxes(member.domain());
    member.isAwaited = member.reduction() && awaiting.lookup(member.value()) >= member.order.size();
    size_t cost = 1;
    for (Value operand : op.getOperands())
      cost += costs.lookup_or(operand, kReadCost);
    bool isFullSize = rankOf(member.value()) == ahead.lookup(member.value());
    size_t limit = isFullSize && hasSeveralUsers(&op) ? kMostToRepeat : kMostToInline;
    bool isNeeded = member.mustBeStored || isa<ReduceOp, DotOp, HoistOp, ScatterOp, ScanOp>(op);
    if (isNeeded || cost > limit)
      cost = trace(member);
    if (isNeeded || cost > limit)
      add(std::move(member));
    else
      costs[member.value()] = cost;
  }

  for (auto [position, copy] : oldStates) {
    Operation *update = resultsOf(function)[position].getDefiningOp();
    Member &writer =
        *byValue_[isViewOfMemory(update) ? update->getOperand(0) : update->getResult(0)];
    Read order{.source = copy, .producer = byValue_[copy], .isOnlyOrder = true};
    order.producer->mustBeStored = false;
    if (!isViewOfMemory(update) && shapeOf(writer.value()) == shapeOf(copy)) {
      order.isUpdate = true;
      order.axes.assign(shapeOf(copy).size(), kNoLoop);
      for (int64_t axis : writer.order)
        order.axes[axis] = axis;
    }
    writer.reads.push_back(std::move(order));
  }
  orderOverwrites(function);
}

void Members::orderOverwrites(func::FuncOp function) {
  auto behindView = [](Value value) {
    Operation *op = value.getDefiningOp();
    return op && isViewOfMemory(op) ? op->getOperand(0) : value;
  };
  llvm::MapVector<Value, std::pair<Port::Timing, SmallVector<Member *>>> writers;
  for (auto [position, result] : llvm::enumerate(resultsOf(function))) {
    if (Port port = Port::ofResult(function, position); port.timing != Port::Timing::Any) {
      auto &[timing, parts] = writers[function.getArgument(*port.into)];
      timing = port.timing;
      parts.push_back(byValue_[behindView(result)]);
    }
  }
  for (const auto &[argument, entry] : writers) {
    const auto &[timing, parts] = entry;
    auto isOfArgument = [&](const Read &read) { return behindView(read.source) == argument; };
    for (Member &reader : members_) {
      if (llvm::is_contained(parts, &reader) || llvm::none_of(reader.reads, isOfArgument))
        continue;
      for (Member *part : parts) {
        auto [earlier, later] =
            timing == Port::Timing::First ? std::pair(part, &reader) : std::pair(&reader, part);
        later->reads.push_back(
            {.source = earlier->value(), .producer = earlier, .isOnlyOrder = true});
      }
    }
  }
}

Member &Members::add(Member member) {
  Member &added = members_.emplace_back(std::move(member));
  for (Value result : added.op->getResults())
    byValue_[result] = &added;
  return added;
}

void Members::addChain(FusedChainOp chain) {
  Member member{chain, members_.size()};
  for (Value input : chain.getInputs()) {
    Operation *op = input.getDefiningOp();
    member.reads.push_back(
        {.source = input,
         .producer = byValue_.lookup(op && isViewOfMemory(op) ? op->getOperand(0) : input)});
  }
  add(std::move(member));
}

size_t Members::trace(Member &member) const {
  MutableArrayRef<OpOperand> operands = member.op->getOpOperands();
  if (!member.dot())
    return trace(member, operands);
  size_t cost = trace(member, operands.front());
  return cost + trace(member, operands.back());
}

size_t Members::trace(Member &member, MutableArrayRef<OpOperand> operands) const {
  Shape domain = member.domain();
  SmallVector<int64_t> loops(domain.size(), kNoLoop);
  SmallVector<int64_t> axes = longAxes(member.dot() ? shapeOf(operands.front().get()) : domain);
  for (int64_t axis : axes)
    loops[axis] = axis;

  std::vector<std::pair<Value, Index>> work;
  for (OpOperand &operand : operands)
    work.emplace_back(operand.get(), indexOfOperand(operand, indexAlong(loops)));
  std::set<std::pair<Value, Index>, ElementOrder> seen;
  size_t cost = 1;
  while (!work.empty()) {
    auto [value, index] = std::move(work.back());
    work.pop_back();
    if (!seen.emplace(value, index).second)
      continue;
    Operation *op = value.getDefiningOp();
    if (op && !byValue_.contains(value) && !isViewOfMemory(op)) {
      ++cost;
      member.cone.insert(op);
      for (OpOperand &operand : op->getOpOperands())
        work.emplace_back(operand.get(), indexOfOperand(operand, index));
      continue;
    }

    Read &read = member.reads.emplace_back(
        Read{.source = value, .operand = operands.front().getOperandNumber()});
    read.producer = byValue_.lookup(op && isViewOfMemory(op) ? op->getOperand(0) : value);
    read.isPicked = read.producer && isPickedFrom(value);
    for (auto [coordinate, size] : llvm::zip_equal(index, shapeOf(value))) {
      std::optional<int64_t> axis = loopOf(coordinate);
      read.axes.push_back(axis && domain[*axis] == size ? *axis : kNoLoop);
    }
    Size everywhere;
    for (const Coordinate &coordinate : index)
      everywhere += coordinate.position;
    Shape strides = LinearForm::of(everywhere, loops.size()).strides;
    read.isFullSize =
        !axes.empty() && llvm::all_of(axes, [&](int64_t axis) { return strides[axis] != 0; });
    cost += read.isFullSize ? kReadCost : 1;
  }
  return cost;
}

Member &Members::interposeCopy(Member &member) {
  ConvertOp op = copyOf(member.value());
  member.value().replaceAllUsesExcept(op, op);
  auto isKept = [&](int64_t axis) { return shapeOf(op)[axis] != 1; };
  Member &copy = add({op, members_.size(), llvm::filter_to_vector(member.order, isKept)});
  for (Member &reader : members_) {
    for (Read &read : reader.reads) {
      if (read.producer == &member) {
        read.source = copy.value();
        read.producer = &copy;
      }
    }
  }
  trace(copy);
  return copy;
}

} // namespace nf::fusion
