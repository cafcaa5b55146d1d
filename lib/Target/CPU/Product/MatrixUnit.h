// The innermost loop of a packed bf16 product in AMX, or in plain loops that stand in for it.
#pragma once

#include "RegisterTile.h"

namespace nf::cpu {

/// Eight registers, each of 16 rows of 16 words.
class MatrixUnit {
public:
  /// Configures the registers, since other code on this thread may have left them in any shape.
  static std::unique_ptr<MatrixUnit> acquire(KernelBuilder &b, const ProductSchedule &schedule);
  virtual ~MatrixUnit() = default;

  void multiplyTile(int64_t height, const TileWork &work);
  /// Without this, the system would save 8 KiB more at each switch of threads.
  virtual void release() = 0;

protected:
  MatrixUnit(KernelBuilder &b, const ProductSchedule &schedule) : b_(b), schedule_(schedule) {}

  virtual void clear(int64_t tile) = 0;
  virtual void load(int64_t tile, const Matrix &from) = 0;
  virtual void store(int64_t tile, const Matrix &to) = 0;
  virtual void multiplyAdd(int64_t sums, int64_t left, int64_t right) = 0;

  KernelBuilder &b_;
  const ProductSchedule &schedule_;
};

} // namespace nf::cpu
