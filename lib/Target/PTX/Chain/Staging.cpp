#include "Staging.h"

using namespace mlir;

namespace nf::ptx {

static Type elementOf(kernel::MatrixOp matrix) { return kernel::elementTypeOf(matrix.getBuffer()); }

Value Staging::pointerTo(kernel::MatrixOp matrix, const Index &index) const {
  Int position = b_.size(matrix.getOffset());
  for (auto [at, stride] : llvm::zip_equal(index, matrix.getStrides()))
    if (stride != 0)
      position = position + at * b_.size(stride);
  return b_.advance(b_.argument(matrix.getBuffer()), elementOf(matrix), position);
}

void Staging::copyHeld(const StagedMatrix &matrix, Int column, const OperandTile &tile) const {
  kernel::MatrixOp op = matrix.op;
  const Size &stride = op.getStrides().take_back(role_.isDown ? 1 : 2).front();
  auto startOf = [&](Coordinate line) {
    return pointerTo(op, course_.indexOf(line.base + line.shift));
  };
  copy({matrix, role_.heldLines(), course_.held.count, column, stride == 1, startOf}, tile);
}

void Staging::copyStep(const StagedMatrix &matrix, const Course::Step &step, Int column,
                       const OperandTile &tile) const {
  kernel::MatrixOp op = matrix.op;
  const Size &stride = op.getStrides()[course_.streamAxis()];
  Value first = pointerTo(op, step.index);
  auto startOf = [&](Coordinate line) {
    Value own = b_.advance(first, elementOf(op), line.base * b_.size(stride));
    return b_.advance(own, elementOf(op), b_.size(stride * line.shift));
  };
  copy({matrix, role_.step(), step.lines.count, column, stride == 1, startOf}, tile);
}

void Staging::copy(const Source &source, const OperandTile &tile) const {
  if (source.matrix.lanes * source.matrix.elementBytes() == kAccessBytes)
    copyWide(source, tile);
  else
    copyNarrow(source, tile);
}

/// Eight threads fill a row of the banks.
void Staging::copyWide(const Source &source, const OperandTile &tile) const {
  constexpr int kSharers = kLineBytes / kAccessBytes;
  const StagedMatrix &matrix = source.matrix;
  Type element = elementOf(matrix.op);
  int linesAtOnce = role_.threads() / kSharers, panel = kSharers * matrix.lanes;
  Int ownLine = b_.thread() / kSharers, ownColumn = b_.thread() % kSharers * matrix.lanes;
  Int from = source.column ? source.column + ownColumn : ownColumn;

  for (int column = 0; column < matrix.columns; column += panel) {
    Value isBusy =
        b_.both(linesAtOnce > source.lines ? ownLine < source.lines : Value(),
                column + panel > matrix.columns ? ownColumn < matrix.columns - column : Value());
    Value isInside =
        source.column || column + panel > matrix.width() ? from < matrix.width() - column : Value();
    b_.when(isBusy, [&] {
      for (int line = 0; line < source.lines; line += linesAtOnce) {
        Value start = b_.advance(source.startOf({ownLine, line}), element, from);
        b_.copyAsync(tile.at(0, {ownLine, line}, {ownColumn, column}),
                     b_.advance(start, element, column), kAccessBytes,
                     b_.both(isInside, Coordinate{ownLine, line} < source.count));
      }
    });
  }
}

void Staging::copyNarrow(const Source &source, const OperandTile &tile) const {
  const StagedMatrix &matrix = source.matrix;
  kernel::MatrixOp op = matrix.op;
  Type element = elementOf(op);
  int bytes = matrix.lanes * matrix.elementBytes(), perLine = matrix.columns / matrix.lanes;
  int packs = source.lines * perLine, threads = role_.threads();
  // `cp.async` moves at least four bytes. Less goes through registers, several loads at a time.
  bool isAsync = bytes >= 4;
  int inFlight = isAsync ? 1 : std::gcd(std::max(packs / threads, 1), 4);

  auto takePacks = [&](Int first, const Values &) {
    SmallVector<std::pair<Value, Value>> loaded;
    for (int64_t turn = 0; turn < inFlight; ++turn) {
      Int pack = first + turn * threads;
      Int line = source.isAcrossLines ? pack % source.lines : pack / perLine;
      Int column = (source.isAcrossLines ? pack / source.lines : pack % perLine) * matrix.lanes;
      Int from = source.column ? source.column + column : column;
      Value exists = b_.both(line < source.count, from < matrix.width());
      Value global = b_.advance(source.startOf({line}), element, from * b_.size(op.getStep()));
      Value shared = tile.at(0, {line}, {column});
      auto load = [&] { return Values{b_.load(element, global, KernelBuilder::Read::Constant)}; };
      if (isAsync)
        b_.copyAsync(shared, global, bytes, exists);
      else
        loaded.emplace_back(b_.whenOrZeros(exists, load).front(), shared);
    }
    for (auto [value, shared] : loaded)
      b_.store(value, shared);
    return Values();
  };
  Int thread = b_.thread();
  b_.loop(thread, thread.like(packs), thread.like(int64_t{inFlight} * threads), {}, takePacks);
}

} // namespace nf::ptx
