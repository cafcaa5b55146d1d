#include "LoopOrder.h"

#include "normfuse/Dialect/NF/Transforms/Indexing.h"

#include <cmath>

using namespace mlir;

namespace nf {
namespace {

/// How far a stride reaches, in bits, for sizes that are ordinary and strides that are unknown.
double reachOf(const Size &stride) {
  constexpr int64_t kOrdinarySize = 16, kUnknownStride = 1 << 20;
  Size guess = stride.substitute([&](const std::string &name) -> std::optional<Size> {
    return StringRef(name).contains(Size::kSignedMark) ? kUnknownStride : kOrdinarySize;
  });
  return std::log2(1 + std::abs(static_cast<double>(guess.constant().value_or(INT64_MAX))));
}

bool hasPosition(Operation &op) {
  return isa<kernel::IndexOp, kernel::LoadOp, kernel::StoreOp, kernel::TotalOp, kernel::CollectOp>(
      op);
}

using Axis = JoinedLoops;

SmallVector<Axis, 4> joinDense(kernel::NestOp nest, ArrayRef<Size> space, ArrayRef<int64_t> loops) {
  SmallVector<Axis, 4> axes;
  for (int64_t loop : loops) {
    Axis axis{space[loop], loop};
    if (!axes.empty() && stepsAsOne(nest, axes.back(), axis))
      axis.size *= axes.pop_back_val().size;
    axes.push_back(axis);
  }
  return axes;
}

Shape sizesOf(ArrayRef<Axis> axes) {
  return Shape(llvm::map_range(axes, std::mem_fn(&Axis::size)));
}

} // namespace

SmallVector<int64_t> sortByStride(Block &body, ArrayRef<int64_t> loops) {
  // Only accesses that move along every loop have a say. The space is in its inputs' order already.
  DenseMap<int64_t, double> reaches;
  for (Operation &op : body) {
    ArrayRef<Size> strides = kernel::stridesOf(&op);
    if (!hasPosition(op) || isa<kernel::IndexOp>(op) || llvm::is_contained(strides, Size(0)))
      continue;
    for (int64_t loop : loops)
      reaches[loop] += reachOf(strides[loop]);
  }
  SmallVector<int64_t> sorted(loops);
  llvm::sort(sorted, [&](int64_t a, int64_t b) {
    return std::pair(-reaches.lookup(a), a) < std::pair(-reaches.lookup(b), b);
  });
  return sorted;
}

bool stepsAsOne(kernel::NestOp nest, const Axis &slow, const Axis &fast) {
  return llvm::all_of(*nest.getBody(), [&](Operation &op) {
    ArrayRef<Size> strides = kernel::stridesOf(&op);
    return !hasPosition(op) || strides[slow.fastest] == strides[fast.fastest] * fast.size;
  });
}

void setAxes(kernel::NestOp nest, ArrayRef<Axis> rows, ArrayRef<Axis> columns) {
  nest.setRows(sizesOf(rows));
  nest.setColumns(sizesOf(columns));
  for (Operation &op : llvm::make_filter_range(*nest.getBody(), hasPosition)) {
    Shape strides;
    for (const Axis &axis : llvm::concat<const Axis>(rows, columns))
      strides.push_back(axis.fastest == kNoLoop ? 0 : kernel::stridesOf(&op)[axis.fastest]);
    // A store that did not move along the columns would be one for each row.
    if (columns.back().fastest == kNoLoop && isa<kernel::StoreOp>(op))
      strides.back() = 1;
    op.setAttr("strides", SizesAttr::get(op.getContext(), strides));
  }
}

void setLoops(kernel::NestOp nest, ArrayRef<Size> space, const LoopOrder &order) {
  SmallVector<Axis, 4> rows = joinDense(nest, space, order.batch);
  SmallVector<Axis, 4> columns = joinDense(nest, space, order.segments);
  nest.setBatchAxes(rows.size());
  nest.setSegmentAxes(columns.size());
  rows.append(joinDense(nest, space, order.rows));
  columns.append(joinDense(nest, space, order.columns));
  if (columns.empty())
    columns.push_back(rows.empty() || nest.getInOrder() ? Axis{1, kNoLoop} : rows.pop_back_val());
  setAxes(nest, rows, columns);
}

} // namespace nf
