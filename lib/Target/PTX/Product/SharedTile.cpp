#include "SharedTile.h"

using namespace mlir;

namespace nf::ptx {

/// `offsetOf` must distribute over an exclusive or, and give one of Ints or of integers. Only the
/// `swizzled` bits of the two parts' offsets can coincide, so the rest is a plain addition.
template <typename Offset>
static Value swizzledAddress(KernelBuilder &b, Value memory, Coordinate line, Coordinate start,
                             int64_t swizzled, Offset offsetOf) {
  int64_t known = offsetOf(int64_t{line.shift}, int64_t{start.shift});
  Int varying = offsetOf(line.base, start.base) ^ (known & swizzled);
  return b.advance(b.advance(memory, b.getI8Type(), varying), b.getI8Type(), known & ~swizzled);
}

OperandTile::OperandTile(KernelBuilder &b, const ProductSchedule &schedule,
                         const OperandSchedule &operand, Value memory)
    : b_(&b), memory_(memory), isAcrossRows_(operand.packing.isAcrossRows),
      elementBytes_(schedule.feedBytes), lines_(isAcrossRows_ ? schedule.depth : operand.rows),
      panelLineBytes_(
          std::min((isAcrossRows_ ? operand.rows : schedule.depth) * elementBytes_, kLineBytes)),
      // `ldmatrix` cannot transpose 32-bit elements, so a warp reads eight from each of four lines.
      pieceBytes_(schedule.unit == Unit::MMA && isAcrossRows_ && elementBytes_ == 4 ? 32
                                                                                    : kAccessBytes),
      slotBytes_(schedule.slotBytesOf(operand)), feedBytes_(slotBytes_ / operand.feeds),
      slots_(schedule.slotsOf(operand)) {}

OperandTile::OperandTile(KernelBuilder &b, int elementBytes, int lines, int lineBytes, int slots,
                         Value memory)
    : b_(&b), memory_(memory), isAcrossRows_(false), elementBytes_(elementBytes), lines_(lines),
      panelLineBytes_(std::min(lineBytes, kLineBytes)), pieceBytes_(kAccessBytes),
      slotBytes_(lines * lineBytes), feedBytes_(slotBytes_), slots_(slots) {}

OperandTile OperandTile::inSlot(Int turn) const {
  OperandTile tile = *this;
  tile.memory_ = b_->advance(memory_, b_->getI8Type(), turn % slots_ * slotBytes_);
  return tile;
}

Value OperandTile::at(int feed, Coordinate row, Coordinate depth) const {
  int pieces = panelLineBytes_ / pieceBytes_;
  auto offsetOf = [&](auto line, auto start) {
    auto byte = start * elementBytes_;
    auto inPanel = line * panelLineBytes_ + byte % panelLineBytes_;
    return byte / panelLineBytes_ * panelBytes() +
           (inPanel ^ (inPanel / kLineBytes % pieces * pieceBytes_));
  };
  Value address =
      swizzledAddress(*b_, memory_, isAcrossRows_ ? depth : row, isAcrossRows_ ? row : depth,
                      panelLineBytes_ - pieceBytes_, offsetOf);
  return b_->advance(address, b_->getI8Type(), int64_t{feed} * feedBytes_);
}

Value SumTile::at(Coordinate layer, Coordinate row, Coordinate column) const {
  constexpr int kSectorBytes = 32;
  int bytes = bytesOf(element_), rowBytes = columns_ * bytes;
  int sectors = std::min(rowBytes, kLineBytes) / kSectorBytes;
  auto offsetOf = [&](auto line, auto start) {
    auto plain = line * rowBytes + start * bytes;
    // Writers have a sector in each of four rows, and readers half of each of eight sectors.
    auto sector = plain / std::max(rowBytes, kLineBytes) % sectors * kSectorBytes;
    return plain ^ sector ^ (plain / kLineBytes % 2 * kAccessBytes);
  };
  int64_t layerBytes = int64_t{rows_} * rowBytes;
  Value memory = b_.advance(memory_, b_.getI8Type(), layer.base * layerBytes);
  Value address =
      swizzledAddress(b_, memory, row, column, sectors * kSectorBytes - kAccessBytes, offsetOf);
  return b_.advance(address, b_.getI8Type(), layer.shift * layerBytes);
}

void SumTile::store(Coordinate layer, Coordinate row, Coordinate column, Value value) const {
  b_.store(value, at(layer, row, column));
}

Value SumTile::load(int layer, Coordinate row, Coordinate column, int lanes) const {
  int moved = std::min(lanes, kAccessBytes / bytesOf(element_));
  Values parts;
  for (int lane = 0; lane < lanes; lane += moved)
    parts.push_back(
        b_.load(lanesOf(element_, moved), at({row.base.like(0), layer}, row, column + lane)));
  return b_.join(parts);
}

} // namespace nf::ptx
