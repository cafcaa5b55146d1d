#include "Outliner.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"
#include "normfuse/Dialect/NF/Transforms/Indexing.h"

using namespace mlir;

namespace nf::fusion {

/// What one region holds.
struct Outliner::Contents {
  /// In an epilogue, the products; they are the first block arguments.
  SmallVector<Member *> sums;
  SetVector<Value> sources;
  SmallVector<Member *> members;
  /// In a prologue, operands of the products; they are yielded first.
  SmallVector<std::pair<Member *, unsigned>> operands;
  SmallVector<Value> stored;
};

Outliner::Outliner(func::FuncOp function, ArrayRef<Group> groups)
    : builder_(function.front().getTerminator()) {
  for (const Group &group : groups)
    for (Member *member : group.members)
      for (const Read &read : member->reads)
        if (!read.isOnlyOrder && !llvm::is_contained(group.members, read.producer))
          readElsewhere_.insert(read.producer);
}

Value Outliner::inMemory(Value value) {
  Operation *op = value.getDefiningOp();
  if (op && !outside_.contains(value))
    builder_.clone(*op, outside_);
  return outside_.lookupOrDefault(value);
}

void Outliner::add(Contents &contents, const Group &group, Member &member) const {
  (member.dot() ? contents.sums : contents.members).push_back(&member);
  if (member.mustBeStored || readElsewhere_.contains(&member))
    contents.stored.push_back(member.value());
  for (const Read &read : member.reads)
    if (!member.dot() && !read.isOnlyOrder && !llvm::is_contained(group.members, read.producer))
      contents.sources.insert(read.source);
}

SmallVector<Value> Outliner::inputsOf(const Contents &contents) {
  return llvm::map_to_vector(contents.sources, [&](Value source) { return inMemory(source); });
}

void Outliner::fill(Region &region, const Contents &contents, const Placement &placement) {
  Block &body = region.emplaceBlock();
  auto builder = OpBuilder::atBlockEnd(&body);
  auto setLoops = [&](Value value, const Member &member) {
    value.getDefiningOp()->setAttr(kLoopsAttribute,
                                   builder.getDenseI64ArrayAttr(placement.of(member)));
    return value;
  };
  // An operand or a sum may be a block argument, which cannot carry its loops.
  auto placedCopy = [&](Value value, const Member &member) {
    return setLoops(ConvertOp::create(builder, member.op->getLoc(), value.getType(), value),
                    member);
  };

  IRMapping inside;
  for (Member *sum : contents.sums)
    inside.map(sum->value(),
               placedCopy(body.addArgument(sum->value().getType(), sum->op->getLoc()), *sum));
  for (Value source : contents.sources)
    inside.map(source, body.addArgument(source.getType(), source.getLoc()));

  SetVector<Operation *> ops;
  auto need = [&](Value value) {
    if (!inside.contains(value))
      ops.insert(value.getDefiningOp());
  };
  for (Member *member : contents.members)
    need(member->value());
  for (auto [dot, operand] : contents.operands)
    need(dot->op->getOperand(operand));
  for (size_t i = 0; i < ops.size(); ++i)
    llvm::for_each(ops[i]->getOperands(), need);
  SmallVector<Operation *> ordered = llvm::to_vector(ops);
  llvm::sort(ordered, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : ordered)
    builder.clone(*op, inside);
  for (Member *member : contents.members)
    if (member->reduction() || llvm::is_contained(contents.stored, member->value()))
      setLoops(inside.lookup(member->value()), *member);

  SmallVector<Value> yielded;
  for (auto [dot, operand] : contents.operands)
    yielded.push_back(placedCopy(inside.lookup(dot->op->getOperand(operand)), *dot));
  for (Value value : contents.stored)
    yielded.push_back(inside.lookup(value));
  YieldOp::create(builder, region.getLoc(), yielded);
}

void Outliner::outline(const Group &group) {
  const Nest &nest = group.nest;
  if (nest.isChain) {
    FusedChainOp chain = group.members.front()->chain();
    for (Value input : chain.getInputs())
      inMemory(input);
    return cast<FusedChainOp>(builder_.clone(*chain, outside_)).setLaunch(group.launch);
  }
  if (nest.product)
    return outlineProduct(group, *nest.product);
  Contents contents;
  for (Member *member : group.members)
    add(contents, group, *member);
  SmallVector<Value> inputs = inputsOf(contents);
  IntegerAttr steps = nest.steps ? builder_.getI64IntegerAttr(*nest.steps) : IntegerAttr();
  auto fused = FusedOp::create(builder_, unnamed(group.members.back()->op->getLoc()),
                               TypeRange(contents.stored), inputs, nest.space(), nest.columns,
                               nest.batch, nest.segments, nest.isSplit, steps, group.launch);
  outside_.map(contents.stored, fused.getResults());
  fill(fused.getRegion(), contents, nest.placement);
}

void Outliner::outlineProduct(const Group &group, const ProductPlan &plan) {
  using Part = ProductPlan::Part;
  std::array<Contents, 3> parts;
  auto contentsOf = [&](Part part) -> Contents & { return parts[static_cast<size_t>(part)]; };
  for (Member *member : group.members)
    add(contentsOf(member->dot() ? Part::Epilogue : plan.parts.at(member)), group, *member);
  contentsOf(Part::Left).operands.emplace_back(plan.dots.front(), plan.left);
  for (Member *dot : plan.dots) {
    contentsOf(Part::Right).operands.emplace_back(dot, 1 - plan.left);
    for (const Read &read : dot->reads)
      if (!read.isOnlyOrder && !llvm::is_contained(group.members, read.producer))
        contentsOf(plan.partOf(*dot, read)).sources.insert(read.source);
  }

  SmallVector<Value> stored;
  SmallVector<SmallVector<Value>, 3> inputs;
  for (const Contents &contents : parts) {
    stored.append(contents.stored);
    inputs.push_back(inputsOf(contents));
  }
  auto fused =
      FusedMatmulOp::create(builder_, unnamed(plan.dots.front()->op->getLoc()), TypeRange(stored),
                            inputs[0], inputs[1], inputs[2], group.nest.space(), plan.rows,
                            plan.columns, plan.depth, plan.dots.size(), group.launch);
  outside_.map(stored, fused.getResults());
  for (auto [region, contents] : llvm::zip_equal(fused->getRegions(), parts))
    fill(region, contents, group.nest.placement);
}

} // namespace nf::fusion
