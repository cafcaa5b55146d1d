// The gradient of a ReLU, applied to two 16-bit numbers at a time and without widening them.
#pragma once

#include "../Scope.h"

namespace nf::ptx {

/// A selection, by a load of bits, between zero and a load of 16-bit numbers.
class BitSelect {
public:
  /// Only where a pack is one byte of the bits and one access of the numbers.
  static std::optional<BitSelect> match(mlir::Operation *op, const kernel::NestAnalysis &analysis,
                                        const Packing &packing);

  mlir::Operation *bits() const { return bits_; }
  /// Defines the selection, and its roundings back to 16 bits, from the numbers in `scope`.
  void define(KernelBuilder &b, Scope &scope, Int byte) const;

private:
  mlir::Operation *select_ = nullptr, *bits_ = nullptr;
  mlir::Value numbers_;
  bool keepsOnes_ = true;
};

} // namespace nf::ptx
