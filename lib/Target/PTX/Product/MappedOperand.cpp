#include "MappedOperand.h"

using namespace mlir;

namespace nf::ptx {

MappedOperand::MappedOperand(KernelBuilder &b, const kernel::Product &product,
                             const ProductSchedule &schedule, Side side)
    : b_(b), own_(side == Side::Left ? schedule.lhs : schedule.rhs), side_(side),
      sharers_(side == Side::Left ? 1 : schedule.cluster) {
  kernel::NestOp nest = side == Side::Left ? product.lhs : product.rhs;
  bool isAcrossRows = own_.packing.isAcrossRows;
  int length = kLineBytes / schedule.feedBytes;
  int lines = (isAcrossRows ? schedule.depth : own_.rows) / sharers_;
  boxRows_ = isAcrossRows ? length : lines;
  boxDepth_ = isAcrossRows ? lines : length;

  for (Value feed : feedsOf(nest)) {
    Operation *load = feed.getDefiningOp();
    TensorMap map{.base = b.describe(bufferOf(load)),
                  .byteOffset = kernel::offsetOf(load) * schedule.feedBytes,
                  .dtype = dtypeOf(feed.getType()),
                  .box = {length, lines},
                  .swizzleBytes = kLineBytes};
    for (size_t axis : tensorMapAxesOf(load, own_.packing)) {
      if (!map.sizes.empty())
        map.byteStrides.push_back(kernel::stridesOf(load)[axis] * schedule.feedBytes);
      map.sizes.push_back(extentOf(nest, axis));
    }
    map.box.resize(map.sizes.size(), 1);
    maps_.emplace_back(load, b.tensorMap(std::move(map)));
  }
}

void MappedOperand::copy(const Tile &tile, const Step &step, const OperandTile &slot,
                         const Signal &full) const {
  bool isAcrossRows = own_.packing.isAcrossRows;
  Int rank = b_.block() % sharers_, none = rank.like(0);
  Int row = isAcrossRows ? none : rank * boxRows_, depth = isAcrossRows ? rank * boxDepth_ : none;
  for (auto [feed, entry] : llvm::enumerate(maps_)) {
    auto [load, map] = entry;
    for (int panel = 0; panel < (isAcrossRows ? own_.rows : 1); panel += boxRows_) {
      SmallVector<Int, 4> index = tile.batch;
      index.push_back(tile.spanOf(side_).first + row + panel);
      llvm::append_range(index, step.index);
      index.back() = index.back() + depth;
      auto corner = llvm::map_to_vector(tensorMapAxesOf(load, own_.packing),
                                        [&](size_t axis) { return index[axis]; });
      full.copyBox(slot.at(static_cast<int>(feed), {row, panel}, {depth}), map, corner, sharers_);
    }
  }
}

} // namespace nf::ptx
