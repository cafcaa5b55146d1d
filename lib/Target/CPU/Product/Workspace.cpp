#include "Workspace.h"

using namespace mlir;

namespace nf::cpu {

WorkspaceLayout::WorkspaceLayout(const ProductSchedule &schedule) {
  const kernel::Product &product = schedule.product;
  int64_t wordBytes = bytesOf(schedule.word), line = kCacheLineBytes / wordBytes;
  leftPitch = schedule.blockSteps + line;
  panelPitch = schedule.blockSteps * schedule.tileVectors * schedule.lanes + line;
  sumsPitch = schedule.feeds() * schedule.blockColumns + line;
  rows = min(roundUp(max(product.m, 1), schedule.stripRows), schedule.regionRows);
  Size blocks = clamp(ceilDiv(product.n, schedule.blockColumns), 1,
                      schedule.regionColumns / schedule.blockColumns);

  auto take = [&](const Size &count) {
    return std::exchange(bytes, bytes + roundUp(count, kCacheLineBytes));
  };
  // What no later block comes back for needs room for one strip or one tile only.
  bool isPacked = schedule.method == Method::Packed;
  left = take(max(isAtLeast(blocks, 2) * rows, schedule.stripRows) * leftPitch * wordBytes);
  right = take(isPacked ? schedule.blockColumns / schedule.tileColumns() * panelPitch * wordBytes
               : schedule.method == Method::ScaledRows ? rows * sumsPitch * wordBytes
                                                       : 0);
  sums = take(max(schedule.keepsSums() * rows * blocks, isPacked ? schedule.tileRows() : rows) *
              sumsPitch * wordBytes);

  auto takeForReductions = [&](kernel::NestOp nest, const Size &count) {
    for (auto op : nest.getOps<kernel::ReduceOp>())
      reductions[op] = {take((count + schedule.lanes) * bytesOf(op.getType())),
                        take((count + schedule.lanes) * sizeof(double))};
  };
  takeForReductions(product.lhs, rows);
  takeForReductions(product.rhs, blocks * schedule.blockColumns);
}

Workspace::Workspace(KernelBuilder &b, const ProductSchedule &schedule,
                     const WorkspaceLayout &layout, Value scratch, Int task)
    : b_(b), schedule_(schedule), layout_(layout),
      start_(b.advance(b.argument(scratch), b.getI8Type(), task * b.size(layout.bytes))),
      panels_(at(layout.right)) {}

Value Workspace::at(const Size &offset) const {
  return b_.advance(start_, b_.getI8Type(), b_.size(offset));
}

Matrix Workspace::left() const {
  return {&b_, at(layout_.left), schedule_.word, layout_.leftPitch};
}

Matrix Workspace::panel(Int column) const {
  int64_t width = schedule_.tileColumns();
  Int offset = column / width * layout_.panelPitch + column % width;
  return {&b_, b_.advance(panels_, schedule_.word, offset), schedule_.word,
          width * schedule_.feeds()};
}

Matrix Workspace::sums(Int block) const {
  return Matrix{&b_, at(layout_.sums), schedule_.word, layout_.sumsPitch}.from(
      block * b_.size(layout_.rows), b_.size(0));
}

Matrix Workspace::spareSums() const {
  return {&b_, at(layout_.right), schedule_.word, layout_.sumsPitch};
}

Value Workspace::partials(kernel::ReduceOp op, Int row) const {
  return b_.advance(at(layout_.reductions.lookup(op).partials), op.getType(), row);
}

Value Workspace::totals(kernel::ReduceOp op, Int row) const {
  return b_.advance(at(layout_.reductions.lookup(op).totals), b_.getF64Type(), row);
}

} // namespace nf::cpu
