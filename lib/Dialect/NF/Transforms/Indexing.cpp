#include "normfuse/Dialect/NF/Transforms/Indexing.h"

#include "normfuse/Dialect/NF/Transforms/Formula.h"

using namespace mlir;

namespace nf {
namespace {

/// No name in a source has a dot.
constexpr StringLiteral kCounterPrefix = "loop.";

std::optional<int64_t> loopNamed(StringRef name) {
  int64_t loop = 0;
  if (!name.consume_front(kCounterPrefix) || name.getAsInteger(10, loop))
    return std::nullopt;
  return loop;
}

/// Cuts from one end of `rest` the fewest axes whose sizes provably match.
std::optional<AxisGroup> cutGroup(AxisGroup &rest, ArrayRef<Size> from, ArrayRef<Size> to,
                                  bool atFront) {
  auto end = [&](ArrayRef<int64_t> axes, size_t count) {
    return atFront ? axes.take_front(count) : axes.take_back(count);
  };
  for (size_t i = 1; i < rest.from.size(); ++i) {
    for (size_t j = 1; j < rest.to.size(); ++j) {
      AxisGroup group{llvm::to_vector(end(rest.from, i)), llvm::to_vector(end(rest.to, j))};
      if (countAlong(from, group.from) != countAlong(to, group.to))
        continue;
      llvm::erase_if(rest.from, [&](int64_t axis) { return llvm::is_contained(group.from, axis); });
      llvm::erase_if(rest.to, [&](int64_t axis) { return llvm::is_contained(group.to, axis); });
      return group;
    }
  }
  return std::nullopt;
}

Index beforeReshape(ReshapeOp op, const Index &result) {
  ArrayRef<Size> from = shapeOf(op.getInput()), to = shapeOf(op);
  Index index(from.size());
  for (const AxisGroup &group : matchAxes(from, to)) {
    if (group.from.empty())
      continue;
    Coordinate &joined = index[group.from.front()];
    for (int64_t axis : group.to) {
      joined.position = joined.position * to[axis] + result[axis].position;
      llvm::append_range(joined.bounds, result[axis].bounds);
    }
  }
  return index;
}

std::optional<Bound> boundAlong(InsertOp op, const Index &result, size_t axis) {
  const Size &size = shapeOf(op.getInput())[axis], &start = op.getStarts()[axis];
  if (start == 0 && size == shapeOf(op)[axis])
    return std::nullopt;
  return Bound{result[axis].position - start, size};
}

} // namespace

Size counterOf(int64_t loop) { return Size::symbol(kCounterPrefix.str() + std::to_string(loop)); }

Index indexAlong(ArrayRef<int64_t> loops) {
  Index index;
  for (int64_t loop : loops)
    index.push_back({loop == kNoLoop ? Size() : counterOf(loop)});
  return index;
}

std::optional<int64_t> loopOf(const Coordinate &coordinate) {
  std::optional<std::string> name = coordinate.position.asSymbol();
  return name && coordinate.bounds.empty() ? loopNamed(*name) : std::nullopt;
}

LinearForm LinearForm::of(const Size &position, size_t loops) {
  auto withOneAt = [&](int64_t chosen) {
    return position.substitute([&](const std::string &name) -> std::optional<Size> {
      std::optional<int64_t> loop = loopNamed(name);
      return loop ? std::optional(Size(*loop == chosen ? 1 : 0)) : std::nullopt;
    });
  };
  LinearForm form{withOneAt(kNoLoop)};
  for (int64_t loop : llvm::seq<int64_t>(static_cast<int64_t>(loops)))
    form.strides.push_back(withOneAt(loop) - form.offset);
  return form;
}

Size pickedPlace() { return Size::symbol("picked.place"); }

bool isPicked(OpOperand &operand) {
  return isa<ScatterOp>(operand.getOwner()) ||
         (isa<GatherOp>(operand.getOwner()) && operand.getOperandNumber() == 0);
}

Index indexOfOperand(OpOperand &operand, const Index &result) {
  Operation *op = operand.getOwner();
  ArrayRef<Size> shape = shapeOf(operand.get());
  if (shape.empty())
    return {};
  Index index = result;
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    index = beforeReshape(reshape, result);
  } else if (auto transpose = dyn_cast<TransposeOp>(op)) {
    for (auto [to, from] : llvm::enumerate(transpose.getAxes()))
      index[from] = result[to];
  } else if (auto slice = dyn_cast<SliceOp>(op)) {
    for (auto [at, start, step] : llvm::zip_equal(index, slice.getStarts(), slice.getSteps()))
      at.position = start + at.position * step;
  } else if (isPicked(operand)) {
    index[op->getAttrOfType<IntegerAttr>("axis").getInt()] = {pickedPlace()};
  } else if (auto insert = dyn_cast<InsertOp>(op); insert && operand.getOperandNumber() == 0) {
    for (auto [axis, at] : llvm::enumerate(index)) {
      if (std::optional<Bound> bound = boundAlong(insert, result, axis)) {
        at.position = bound->position;
        at.bounds.push_back(*bound);
      }
    }
  }
  for (auto [at, size] : llvm::zip_equal(index, shape))
    if (size == 1)
      at = {};
  return index;
}

std::vector<Bound> boundsOfInput(InsertOp op, const Index &result) {
  std::vector<Bound> bounds;
  for (size_t axis = 0; axis < result.size(); ++axis)
    if (std::optional<Bound> bound = boundAlong(op, result, axis))
      bounds.push_back(*bound);
  return bounds;
}

std::vector<AxisGroup> matchAxes(ArrayRef<Size> from, ArrayRef<Size> to) {
  std::vector<AxisGroup> groups;
  AxisGroup rest{longAxes(from), longAxes(to)};
  for (bool atFront : {true, false})
    while (std::optional<AxisGroup> group = cutGroup(rest, from, to, atFront))
      groups.push_back(std::move(*group));
  groups.push_back(std::move(rest));
  return groups;
}

bool isLinear(ReshapeOp op) {
  return llvm::all_of(matchAxes(shapeOf(op.getInput()), shapeOf(op)),
                      [](const AxisGroup &group) { return group.from.size() <= 1; });
}

std::optional<Shape> reshapeStrides(ArrayRef<Size> from, ArrayRef<Size> strides,
                                    ArrayRef<Size> to) {
  Shape reshaped(to.size());
  for (const AxisGroup &group : matchAxes(from, to)) {
    for (auto [slower, faster] :
         llvm::zip(group.from, llvm::drop_begin(group.from, !group.from.empty())))
      if (strides[slower] != strides[faster] * from[faster])
        return std::nullopt;
    Size stride = group.from.empty() ? 1 : strides[group.from.back()];
    for (int64_t axis : llvm::reverse(group.to)) {
      reshaped[axis] = stride;
      stride *= to[axis];
    }
  }
  return reshaped;
}

} // namespace nf
