// Only the work that leads from a state back to itself must wait for the step before. That becomes
// a scan, and all else is done for all steps at once, where every other pass can fuse and derive
// it.
#include "Loops.h"
#include "Stacked.h"

#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;

namespace nf {
namespace {

using States = llvm::SmallBitVector;

/// States that depend on one another.
struct Cycle {
  SmallVector<unsigned> states;
  /// In order: what leads from one of them to one of them.
  SmallVector<Operation *> ops;
  /// What else those ops and the new states take.
  SetVector<Value> inputs;
};

class Lifter {
public:
  explicit Lifter(LoopOp loop)
      : loop_(loop), body_(*loop.getBody()), count_(loop.getStates().size()), builder_(loop),
        stacked_(builder_, loop.getLength()), results_(loop.getNumResults()) {}

  LogicalResult run() {
    bypassWrittenGradients();
    std::vector<Cycle> cycles = findCycles();
    if (!llvm::all_of(cycles, [&](const Cycle &cycle) { return succeeded(check(cycle)); }))
      return failure();
    for (auto [sequence, element] :
         llvm::zip_equal(loop_.getSequences(), body_.getArguments().drop_front(count_)))
      stacked_.define(element, sequence);

    auto isKnown = [&](Value value) {
      return value.getParentBlock() != &body_ || stacked_.contains(value);
    };
    // Each round makes the inputs of another cycle known.
    for (size_t round = 0; round <= count_; ++round) {
      for (Operation &op : body_.without_terminator())
        if (!llvm::all_of(op.getResults(), isKnown) && llvm::all_of(valuesUsedBy(&op), isKnown) &&
            failed(stacked_.add(&op)))
          return failure();
      for (const Cycle &cycle : cycles)
        if (!results_[cycle.states.front()] && llvm::all_of(cycle.inputs, isKnown))
          addScans(cycle);
    }
    for (size_t index = count_; index < results_.size(); ++index)
      results_[index] = stacked_.whole(yielded(index));
    loop_.replaceAllUsesWith(results_);
    loop_.erase();
    return success();
  }

private:
  Value yielded(size_t index) { return body_.getTerminator()->getOperand(index); }
  ValueRange newStates() { return body_.getTerminator()->getOperands().take_front(count_); }

  /// A state has no gradient, and must not wait for what only a written gradient uses.
  void bypassWrittenGradients() {
    DenseSet<Value> needed = valuesBehind(newStates());
    IRMapping plain;
    for (Operation &op : llvm::make_early_inc_range(body_.without_terminator())) {
      if (auto custom = dyn_cast<CustomGradientOp>(op)) {
        for (auto [result, value] : llvm::zip_equal(custom.getResults(), custom.getValues()))
          plain.map(result, plain.lookupOrDefault(value));
      } else if (op.getNumResults() == 1 && needed.contains(op.getResult(0)) &&
                 llvm::any_of(op.getOperands(), [&](Value used) { return plain.contains(used); })) {
        OpBuilder(&op).clone(op, plain);
      }
    }
    for (size_t index = 0; index < count_; ++index) {
      Value state = yielded(index);
      state.replaceUsesWithIf(plain.lookupOrDefault(state), [&](OpOperand &use) {
        return state.getDefiningOp<StopGradientOp>() || state.getDefiningOp<RoundOp>() ||
               (use.getOwner() == body_.getTerminator() && use.getOperandNumber() < count_);
      });
    }
  }

  std::vector<Cycle> findCycles() {
    const States none(count_);
    DenseMap<Value, States> sources;
    for (unsigned state = 0; state < count_; ++state)
      sources.try_emplace(body_.getArgument(state), none).first->second.set(state);
    for (Operation &op : body_) {
      States all = none;
      for (Value operand : op.getOperands())
        all |= sources.lookup_or(operand, none);
      for (Value result : op.getResults())
        sources[result] = all;
    }
    auto reached = llvm::map_to_vector(newStates(),
                                       [&](Value state) { return sources.lookup_or(state, none); });
    for (unsigned through = 0; through < count_; ++through)
      for (States &states : reached)
        if (states[through])
          states |= reached[through];

    std::vector<Cycle> cycles;
    States placed = none;
    for (unsigned first = 0; first < count_; ++first) {
      if (placed[first])
        continue;
      States members = none;
      for (unsigned other = first; other < count_; ++other)
        members[other] = other == first || (reached[first][other] && reached[other][first]);
      placed |= members;
      cycles.push_back(cycleOf(
          members, [&](Value value) { return sources.lookup_or(value, none).anyCommon(members); }));
    }
    return cycles;
  }

  Cycle cycleOf(const States &members, function_ref<bool(Value)> followsMember) {
    Cycle cycle;
    llvm::append_range(cycle.states, members.set_bits());
    auto taken = llvm::map_to_vector(cycle.states, [&](unsigned state) { return yielded(state); });
    DenseSet<Value> needed = valuesBehind(taken);
    for (Operation &op : body_) {
      if (op.getNumResults() == 1 && needed.contains(op.getResult(0)) &&
          followsMember(op.getResult(0))) {
        cycle.ops.push_back(&op);
        llvm::append_range(taken, op.getOperands());
      }
    }
    cycle.inputs.insert_range(
        llvm::make_filter_range(taken, [&](Value value) { return !followsMember(value); }));
    return cycle;
  }

  /// Every value of a cycle must have the same elements in the same order. None of these ops drops
  /// an element, so on the way round none can repeat one.
  LogicalResult check(const Cycle &cycle) {
    for (Operation *op : cycle.ops)
      if (!op->hasTrait<trait::Elementwise>() && !isa<ReshapeOp, BroadcastOp>(op))
        return emitError(op->getLoc(),
                         "this mixes or moves the elements of a State on the way to its own next "
                         "value; in a loop along a tensor, that path must be elementwise");
    return success();
  }

  void addScans(const Cycle &cycle) {
    Shape shape(shapeOf(yielded(cycle.states.front()))), once(shape);
    once.insert(once.begin(), 1);
    SmallVector<Value> initial, inputs;
    Region step;
    Block &block = step.emplaceBlock();
    OpBuilder inside(builder_.getContext());
    inside.setInsertionPointToEnd(&block);
    auto addArgument = [&](Value value) {
      return block.addArgument(typeOf(value).withShape({}), value.getLoc());
    };
    IRMapping elements;
    for (unsigned state : cycle.states) {
      initial.push_back(expr(loop_.getStates()[state]).reshape(once));
      elements.map(body_.getArgument(state), addArgument(initial.back()));
    }
    // An input broadcasts against the shape that the cycle has where it comes in.
    auto elementOf = [&](Value value, ArrayRef<Size> there) -> Value {
      if (!cycle.inputs.contains(value))
        return elements.lookup(value);
      if (constantOf(value))
        return inside.clone(*value.getDefiningOp())->getResult(0);
      Expr input = stacked_.aligned(value, there.size());
      if (there != ArrayRef(shape) && !input.shape().empty())
        input = input.broadcast(stacked_.withSteps(there)).reshape(stacked_.withSteps(shape));
      size_t index = llvm::find(inputs, input.value()) - inputs.begin();
      if (index == inputs.size())
        addArgument(inputs.emplace_back(input));
      return block.getArgument(initial.size() + index);
    };
    for (Operation *op : cycle.ops) {
      Value result = op->getResult(0);
      auto operands = llvm::map_to_vector(
          op->getOperands(), [&](Value operand) { return elementOf(operand, shapeOf(result)); });
      Value element = operands.front();
      if (!isa<ReshapeOp, BroadcastOp, StopGradientOp>(op)) {
        element = inside.clone(*op)->getResult(0);
        element.getDefiningOp()->setOperands(operands);
        element.setType(typeOf(result).withShape({}));
      }
      elements.map(result, element);
    }
    YieldOp::create(inside, loop_.getLoc(), llvm::map_to_vector(cycle.states, [&](unsigned state) {
                      return elementOf(yielded(state), shapeOf(yielded(state)));
                    }));

    for (auto [carry, state] : llvm::enumerate(cycle.states)) {
      Value next = yielded(state);
      auto scan = [&](When when) {
        TensorType type =
            typeOf(next).withShape(when == When::Last ? once : stacked_.withSteps(shape));
        auto op = ScanOp::create(builder_, unnamed(next.getLoc()), type, initial, inputs, 0,
                                 loop_.getLength(), carry, when);
        IRMapping fresh;
        step.cloneInto(&op.getRegion(), fresh);
        return expr(op).reshape(when == When::Last ? Shape(shapeOf(next))
                                                   : stacked_.withSteps(shapeOf(next)));
      };
      stacked_.define(body_.getArgument(state), scan(When::Before));
      if (llvm::is_contained(cycle.ops, next.getDefiningOp()))
        stacked_.define(next, scan(When::After));
      results_[state] = scan(When::Last);
    }
  }

  Expr expr(Value value) { return {builder_, unnamed(loop_.getLoc()), value}; }

  LoopOp loop_;
  Block &body_;
  size_t count_;
  OpBuilder builder_;
  Stacked stacked_;
  SmallVector<Value> results_;
};

void inlineStep(RewriterBase &rewriter, ScanOp op) {
  rewriter.setInsertionPoint(op);
  IRMapping values;
  values.map(op.getBody()->getArguments(), op.getOperands());
  for (Operation &inner : op.getBody()->without_terminator()) {
    Value result = rewriter.clone(inner, values)->getResult(0);
    Shape shape;
    for (Value operand : result.getDefiningOp()->getOperands())
      shape = broadcastShapes(shape, shapeOf(operand)).value_or(shape);
    result.setType(typeOf(result).withShape(shape));
  }
  Value carried = op.getWhen() == When::Before
                      ? op.getInitial()[op.getCarry()]
                      : values.lookup(op.getBody()->getTerminator()->getOperand(op.getCarry()));
  replaceKeepingName(rewriter, op, {rewriter, unnamed(op.getLoc()), carried});
}

} // namespace

LogicalResult liftLoops(func::FuncOp function) {
  return failure(
      function.walk([](LoopOp loop) -> WalkResult { return Lifter(loop).run(); }).wasInterrupted());
}

void inlineSingleSteps(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  for (ScanOp op : llvm::to_vector(function.getOps<ScanOp>()))
    if (op.getLength() == 1 && rankOf(op) > 0)
      inlineStep(rewriter, op);
}

} // namespace nf
