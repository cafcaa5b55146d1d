// Reads the vectors of a kernel.matrix as words, in place or into scratch memory.
#pragma once

#include "../Product/Lookahead.h"
#include "Scratch.h"

namespace nf::cpu {

/// Consecutive vectors of one matrix.
class Vectors {
public:
  /// `first` is a place in the middle, and `count` is at least 1.
  Vectors(KernelBuilder &b, const ChainSchedule &schedule, kernel::MatrixOp matrix,
          const Place &first, Int count);

  /// Of vector `index`; past the end, of the last.
  mlir::Value start(Int index) const { return uncheckedStart(index.min(count_ - 1)); }
  mlir::Value uncheckedStart(Int index) const;
  /// A register of words: `elements` from `column` on, followed by zeros.
  mlir::Value words(mlir::Value start, Int column, int64_t elements) const;
  /// Fetches those of the vector that is `ahead` further on.
  void prefetch(mlir::Value start, Int column, int64_t ahead) const;
  void announce(const Lookahead &lookahead) const;

  /// Zeros follow the last vector, up to a multiple of `unit`. Transposed, copies of it do.
  void pack(Form form, const Matrix &to, int64_t unit) const;

private:
  mlir::Value read(mlir::Value start, Int column, int64_t elements, int lanes) const;
  void packPlain(const Matrix &to) const;
  void packPaired(const Matrix &to) const;
  void packTransposed(const Matrix &to) const;

  KernelBuilder &b_;
  const ChainSchedule &schedule_;
  mlir::Type element_;
  int64_t width_;
  Size step_, stride_;
  mlir::Value first_;
  Int count_;
};

/// Cuts `width` into pieces of `length`, of which only the last may be shorter.
void forEachPiece(KernelBuilder &b, int64_t width, int64_t length,
                  llvm::function_ref<void(Int first, int64_t count)> body);
/// Words with the low halves from `even` and the high halves from `odd`.
mlir::Value pairUp(KernelBuilder &b, mlir::Value even, mlir::Value odd);
void clearRows(const Matrix &matrix, Range rows, int lanes);

} // namespace nf::cpu
