#include "MatrixUnit.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace nf::cpu {
namespace {

constexpr int64_t kRegisters = 8, kSide = 16, kRowBytes = 64;
/// Registers 0 to 3 hold two by two squares of sums.
constexpr int64_t kFirstLeft = 4, kFirstRight = 6;

class AMX final : public MatrixUnit {
public:
  AMX(KernelBuilder &b, const ProductSchedule &schedule) : MatrixUnit(b, schedule) {
    // Byte 0 is the palette. Each register has two bytes for its width, and one for its rows.
    constexpr int64_t kBytes = 64, kWidthsAt = 16, kRowsAt = 48;
    SmallVector<int8_t> bytes(kBytes, 0);
    bytes[0] = 1;
    for (int64_t tile = 0; tile < kRegisters; ++tile) {
      bytes[kWidthsAt + 2 * tile] = kRowBytes;
      bytes[kRowsAt + tile] = kSide;
    }
    Value configuration = b.allocate(b.getI8Type(), kBytes);
    auto constant = DenseElementsAttr::get(VectorType::get(kBytes, b.getI8Type()), ArrayRef(bytes));
    b.store(arith::ConstantOp::create(b, constant), configuration);
    call("llvm.x86.ldtilecfg", configuration);
  }

  void release() override { call("llvm.x86.tilerelease", {}); }

private:
  void call(StringRef name, ValueRange operands) {
    LLVM::CallIntrinsicOp::create(b_, b_.getStringAttr(name), operands);
  }
  Value named(int64_t tile) { return arith::ConstantIntOp::create(b_, tile, 8); }
  Value strideOf(const Matrix &matrix) {
    return b_.size(matrix.pitch * bytesOf(matrix.word)).value();
  }

  void clear(int64_t tile) override { call("llvm.x86.tilezero", named(tile)); }
  void load(int64_t tile, const Matrix &from) override {
    call("llvm.x86.tileloadd64", {named(tile), from.first, strideOf(from)});
  }
  void store(int64_t tile, const Matrix &to) override {
    call("llvm.x86.tilestored64", {named(tile), to.first, strideOf(to)});
  }
  void multiplyAdd(int64_t sums, int64_t left, int64_t right) override {
    call(kTilesIntrinsic, {named(sums), named(left), named(right)});
  }
};

/// Each instruction by its definition, on registers that live on the stack.
class EmulatedAMX final : public MatrixUnit {
public:
  EmulatedAMX(KernelBuilder &b, const ProductSchedule &schedule)
      : MatrixUnit(b, schedule), row_(VectorType::get(kSide, schedule.word)),
        file_{&b, b.allocate(schedule.word, kRegisters * kSide * kSide), schedule.word, kSide} {}

  void release() override {}

private:
  Matrix named(int64_t tile) { return file_.from(b_.size(tile * kSide), b_.size(0)); }
  void setRows(const Matrix &to, function_ref<Value(Int row)> valueOf) {
    b_.forEach(b_.size(kSide), 1, [&](Int row) { b_.store(valueOf(row), to.at(row, b_.size(0))); });
  }
  Value rowOf(const Matrix &matrix, Int row) { return b_.load(row_, matrix.at(row, b_.size(0))); }
  Value halfOf(Value pairs, bool isSecond) {
    Int bits(b_, b_.reinterpret(pairs, b_.getI32Type()));
    return b_.reinterpret(((isSecond ? bits >> 16 : bits) << 16).value(), schedule_.word);
  }

  void clear(int64_t tile) override {
    setRows(named(tile), [&](Int) { return b_.zero(row_); });
  }
  void load(int64_t tile, const Matrix &from) override {
    setRows(named(tile), [&](Int row) { return rowOf(from, row); });
  }
  void store(int64_t tile, const Matrix &to) override {
    setRows(to, [&](Int row) { return rowOf(named(tile), row); });
  }
  void multiplyAdd(int64_t sums, int64_t left, int64_t right) override {
    setRows(named(sums), [&](Int row) {
      auto addStep = [&](Int step, Values sum) {
        Value factor = b_.spread(b_.load(schedule_.word, named(left).at(row, step)), kSide);
        for (bool isSecond : {false, true})
          sum[0] = b_.multiplyAdd(halfOf(factor, isSecond),
                                  halfOf(rowOf(named(right), step), isSecond), sum[0]);
        return sum;
      };
      return b_.loop({b_.size(0), b_.size(kSide)}, b_.size(1), rowOf(named(sums), row), addStep)[0];
    });
  }

  Type row_;
  Matrix file_;
};

} // namespace

std::unique_ptr<MatrixUnit> MatrixUnit::acquire(KernelBuilder &b, const ProductSchedule &schedule) {
  if (schedule.multiplier == Multiplier::AMX)
    return std::make_unique<AMX>(b, schedule);
  return std::make_unique<EmulatedAMX>(b, schedule);
}

void MatrixUnit::multiplyTile(int64_t height, const TileWork &work) {
  int64_t down = height / kSide, across = schedule_.tileVectors;
  for (int64_t square = 0; square < down * across; ++square)
    clear(square);
  b_.forEach(work.steps, kSide, [&](Int step) {
    for (int64_t row = 0; row < down; ++row) {
      if (work.lookahead)
        work.lookahead->fetchSome();
      load(kFirstLeft + row, work.left.from(b_.size(row * kSide), step));
      for (int64_t column = 0; column < across; ++column) {
        if (row == 0)
          load(kFirstRight + column, work.panel.from(step, b_.size(column * kSide)));
        multiplyAdd(row * across + column, kFirstLeft + row, kFirstRight + column);
      }
    }
  });

  auto storeSquares = [&](const Matrix &to, function_ref<int64_t(int64_t)> columnOf) {
    for (int64_t square = 0; square < down * across; ++square)
      store(square, to.from(b_.size(square / across * kSide), b_.size(columnOf(square % across))));
  };
  auto set = [&] {
    storeSquares(work.sums, [&](int64_t index) { return columnOfVector(schedule_, index); });
  };
  auto add = [&] {
    Matrix block{&b_, b_.allocate(schedule_.word, height * across * kSide), schedule_.word,
                 across * kSide};
    storeSquares(block, [](int64_t index) { return index * kSide; });
    b_.forEach(b_.size(height), 1, [&](Int row) {
      Values vectors;
      for (int64_t index = 0; index < across; ++index)
        vectors.push_back(
            b_.load(VectorType::get(kSide, schedule_.word), block.at(row, b_.size(index * kSide))));
      addToSums(b_, schedule_, vectors, work.sums.from(row, b_.size(0)), b_.truth(false));
    });
  };
  b_.when(work.isFirst, set, add);
}

} // namespace nf::cpu
