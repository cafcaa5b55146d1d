// What follows from a product's schedule.
#include "ProductSchedule.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace nf::ptx {

int ProductSchedule::stagingThreads() const {
  return unit == Unit::WGMMA ? kWarpgroupThreads : multiplyingWarps() * kWarpThreads;
}

int ProductSchedule::threads() const {
  return multiplyingWarps() * kWarpThreads + (unit == Unit::WGMMA ? kWarpgroupThreads : 0);
}

bool ProductSchedule::stagesInRegisters() const {
  return lhs.route == Route::Registers || rhs.route == Route::Registers;
}

int ProductSchedule::slotsOf(const OperandSchedule &operand) const {
  return operand.route == Route::Registers && unit != Unit::WGMMA ? 2 : stages;
}

int ProductSchedule::slotBytesOf(const OperandSchedule &operand) const {
  return operand.feeds * operand.rows * depth * feedBytes;
}

int ProductSchedule::pipelineBytes() const {
  return slotsOf(lhs) * slotBytesOf(lhs) + slotsOf(rhs) * slotBytesOf(rhs);
}

int ProductSchedule::sumsBytes() const {
  if (unit == Unit::WGMMA)
    return multiplyingWarps() * kFragmentRows * kPatchColumns * sumBytes();
  return depthWarps * rhs.feeds * lhs.rows * rhs.rows * sumBytes();
}

int ProductSchedule::tableBytesOf(const OperandSchedule &operand) const {
  if (operand.isReducedInSlots())
    return 0; // It borrows the memory of the sums.
  int parts = operand.packing.isAcrossRows ? stagingThreads() / kWarpThreads : 1;
  return parts * operand.rows * operand.totalBytes;
}

int ProductSchedule::sharedBytes() const {
  constexpr int kSignalsAndPadding = 4 * kLineBytes;
  // With `wgmma`, the next tile's operands arrive during the epilogue.
  int tiles =
      unit == Unit::WGMMA ? pipelineBytes() + sumsBytes() : std::max(pipelineBytes(), sumsBytes());
  return tiles + tableBytesOf(lhs) + tableBytesOf(rhs) + kSignalsAndPadding;
}

std::string ProductSchedule::str() const {
  auto nameOf = [](Route route) {
    return route == Route::Registers ? "registers" : route == Route::Copy ? "cp.async" : "TMA";
  };
  const char *units[] = {"fma", "mma.sync", "wgmma"};
  std::string text =
      llvm::formatv("{0}, {1}x{2}x{3} tiles, {4}x{5}x{6} warps, {7} stages by {8} and {9}",
                    units[static_cast<int>(unit)], lhs.rows, rhs.rows, depth, rowWarps, columnWarps,
                    depthWarps, stages, nameOf(lhs.route), nameOf(rhs.route));
  return text + (alternates ? ", alternating" : "") + (cluster > 1 ? ", multicast" : "") +
         (splits ? ", split depth" : "");
}

SmallVector<Value, 2> feedsOf(kernel::NestOp nest) {
  return llvm::map_to_vector<2>(nest.getOps<kernel::FeedOp>(), [](kernel::FeedOp feed) -> Value {
    // Widening a number and rounding it back changes nothing.
    Value value = feed.getValue();
    auto round = value.getDefiningOp<arith::TruncFOp>();
    auto widen = round ? round.getIn().getDefiningOp<arith::ExtFOp>() : nullptr;
    return widen && widen.getIn().getType() == value.getType() ? widen.getIn() : value;
  });
}

SmallVector<Operation *> earlyLoadsOf(const kernel::NestAnalysis &analysis,
                                      const kernel::Phase &phase) {
  return llvm::filter_to_vector(analysis.sweptOps(phase), [](Operation *op) {
    return isa<kernel::LoadOp>(op) && !maskOf(op);
  });
}

SmallVector<size_t> tensorMapAxesOf(Operation *load, const Packing &packing) {
  ArrayRef<Size> strides = kernel::stridesOf(load);
  size_t rows = cast<kernel::NestOp>(load->getParentOp()).getRows().size() - 1;
  size_t depth = strides.size() - 1;
  SmallVector<size_t> axes{packing.axis, packing.isAcrossRows ? depth : rows};
  for (size_t axis = depth; axis-- > 0;)
    if (axis != rows && strides[axis] != 0)
      axes.push_back(axis);
  return axes;
}

Size extentOf(kernel::NestOp nest, size_t axis) {
  size_t rowAxes = nest.getRows().size();
  return axis < rowAxes ? nest.getRows()[axis] : nest.getColumns()[axis - rowAxes];
}

} // namespace nf::ptx
