// Where the elements of tiles lie in shared memory, so that no access has a bank conflict.
#pragma once

#include "Tiles.h"

namespace nf::ptx {

/// A step of an operand, as a tensor map would lay it out. Its lines go along the operand's packs
/// and are cut into panels of at most 128 bytes. Within a panel, a line's pieces change places by
/// an exclusive or with the line's number.
class OperandTile {
public:
  OperandTile(KernelBuilder &b, const ProductSchedule &schedule, const OperandSchedule &operand,
              mlir::Value memory);
  /// Of `lines` rows with the depth along them.
  OperandTile(KernelBuilder &b, int elementBytes, int lines, int lineBytes, int slots,
              mlir::Value memory);

  /// The same in slot `turn` of the ring, which wraps around.
  OperandTile inSlot(Int turn) const;
  mlir::Value at(int feed, Coordinate row, Coordinate depth) const;

  bool isAcrossRows() const { return isAcrossRows_; }
  int panelBytes() const { return lines_ * panelLineBytes_; }

private:
  KernelBuilder *b_;
  mlir::Value memory_;
  bool isAcrossRows_;
  int elementBytes_, lines_, panelLineBytes_, pieceBytes_, slotBytes_, feedBytes_, slots_;
};

/// Layers of sums, which warps write as their instructions leave them and read in packs.
class SumTile {
public:
  SumTile(KernelBuilder &b, mlir::Type element, int rows, int columns, mlir::Value memory)
      : b_(b), element_(element), rows_(rows), columns_(columns), memory_(memory) {}

  /// Of a scalar, or a vector of at most one access.
  void store(Coordinate layer, Coordinate row, Coordinate column, mlir::Value value) const;
  mlir::Value load(int layer, Coordinate row, Coordinate column, int lanes) const;

private:
  mlir::Value at(Coordinate layer, Coordinate row, Coordinate column) const;

  KernelBuilder &b_;
  mlir::Type element_;
  int rows_, columns_;
  mlir::Value memory_;
};

} // namespace nf::ptx
