#include "PackedCopy.h"

#include "Packing.h"

using namespace mlir;

namespace nf::cpu {
namespace {

constexpr StringLiteral kPackSuffix = "_pack";

} // namespace

std::optional<PackedCopy> PackedCopy::allocate(kernel::LaunchOp launch,
                                               const ProductSchedule &schedule,
                                               const WorkspaceLayout &layout) {
  if (schedule.method != Method::Packed || !schedule.constant)
    return std::nullopt;
  PackedCopy copy(schedule, layout, *schedule.constant);
  copy.memory_ = allocateScratch(launch, schedule.word,
                                 schedule.depthBlocks() * copy.panelsAcross() * layout.panelPitch);
  return copy;
}

Workspace PackedCopy::panels(KernelBuilder &b, Int depthBlock, Int column) const {
  Int panel = depthBlock * b.size(panelsAcross()) + column / schedule_.tileColumns();
  return {b, schedule_, layout_,
          b.advance(b.argument(memory_), schedule_.word, panel * layout_.panelPitch)};
}

Launch PackedCopy::emitPacking(kernel::LaunchOp launch, const Processor &processor) const {
  const kernel::Product &product = schedule_.product;
  KernelBuilder b(launch, processor, kPackSuffix);
  Int zero = b.size(0), first = b.task() * schedule_.blockColumns;
  Range columns{first, (first + schedule_.blockColumns).min(b.size(product.n))};
  forEachDepthBlock(b, schedule_, {zero, b.size(schedule_.depthBlocks())},
                    [&](Int depthBlock, const Depth &depth) {
                      Workspace block = panels(b, depthBlock, first);
                      Operand right(b, schedule_, schedule_.right, block,
                                    Place(product.batch.size(), zero), columns);
                      packRight(right, columns, depth, block);
                    });
  Size tasks = ceilDiv(product.n, schedule_.blockColumns);
  return {.kernel = (launch.getName() + kPackSuffix).str(),
          .arguments = b.finish(),
          .tasks = tasks,
          .threads = tasks,
          .schedule = "packs a constant",
          .packing = Launch::Packing{operand_, temporaryIndexOf(memory_)}};
}

} // namespace nf::cpu
