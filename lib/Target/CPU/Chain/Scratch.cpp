#include "Scratch.h"

using namespace mlir;

namespace nf::cpu {
namespace {

const ScratchLayout::Packed *find(const ChainSchedule &schedule, const ScratchLayout &layout,
                                  kernel::MatrixOp matrix, Form form) {
  auto normal = [&](Form of) {
    return of == Form::Paired && schedule.depthPerStep() == 1 ? Form::Plain : of;
  };
  const auto *found = llvm::find_if(layout.packed, [&](const ScratchLayout::Packed &entry) {
    return isSameMatrix(entry.matrix, matrix) && normal(entry.form) == normal(form);
  });
  return found == layout.packed.end() ? nullptr : found;
}

/// Whether the feeds need a score again once the weight is known.
bool needsScoresAfterWeight(const kernel::Chain &chain) {
  DenseSet<Value> needed;
  for (Operation &op : llvm::reverse(*kernel::NestOp(chain.middle).getBody())) {
    if (isa<kernel::WeightOp>(op) || (op.getNumResults() == 1 && !needed.contains(op.getResult(0))))
      continue;
    if (isa<kernel::SumOp>(op))
      return true;
    needed.insert_range(op.getOperands());
  }
  return false;
}

} // namespace

ScratchLayout::ScratchLayout(const ChainSchedule &schedule) {
  const kernel::Chain &chain = schedule.chain;
  int64_t line = kCacheLineBytes / bytesOf(schedule.word), taken = 0;
  auto take = [&](int64_t count) {
    return std::exchange(taken, taken + llvm::alignTo(count, line));
  };
  // Long rows get a spare cache line, so that they fall in different sets of the cache.
  auto pitchFor = [&](int64_t count) -> int64_t {
    int64_t pitch = llvm::alignTo(count, schedule.lanes);
    return pitch % (8 * line) == 0 ? pitch + line : pitch;
  };

  auto pack = [&](kernel::MatrixOp matrix, Form form) {
    bool isBlock = matrix.getAlongColumns();
    if ((isBlock && schedule.hasFewRows) || find(schedule, *this, matrix, form))
      return;
    int64_t rows = isBlock ? schedule.blockColumns : schedule.panelRows;
    int64_t steps = llvm::divideCeilSigned(widthOf(matrix), schedule.depthPerStep());
    int64_t pitch = pitchFor(form == Form::Paired ? widthOf(matrix) : steps);
    if (form == Form::Paired)
      rows /= schedule.depthPerStep();
    if (form == Form::Transposed)
      pitch =
          std::exchange(rows, llvm::alignTo(steps, std::max<int64_t>(schedule.lanes, kTurnSteps)));
    packed.push_back({matrix, form, take(rows * pitch * (isBlock ? 1 : schedule.regionPanels)),
                      pitch, rows * pitch});
  };
  for (auto [alongRows, alongColumns] : chain.scores) {
    pack(alongRows, schedule.hasFewRows ? Form::Plain : Form::Transposed);
    pack(alongColumns, Form::Plain);
  }
  SmallVector<Value> feeds;
  for (kernel::Chain::Output output : chain.outputs) {
    pack(output.matrix, Form::Paired);
    if (!llvm::is_contained(feeds, output.feed.getValue()))
      feeds.push_back(output.feed.getValue());
    sheetOfFeed.push_back(llvm::find(feeds, output.feed.getValue()) - feeds.begin());
  }
  int64_t count = std::max(std::ssize(chain.scores), std::ssize(feeds));
  if (chain.weight && needsScoresAfterWeight(chain))
    sheetOfWeighed = count++;
  sheetWords = schedule.panelRows * schedule.blockColumns;
  sheets = take(count * sheetWords);

  int64_t rows = schedule.regionPanels * schedule.panelRows;
  statisticPitch = llvm::alignTo(rows, line);
  words = taken;
  auto takeForShare = [&](const Size &more) {
    return std::exchange(words, words + roundUp(more, line));
  };
  statistics = takeForShare(3 * statisticPitch);
  for (const kernel::Chain::Output &output : chain.outputs) {
    int64_t pitch = pitchFor(widthOf(output.matrix));
    sums.push_back(
        {takeForShare((output.isSummedDown() ? roundUp(chain.n, kColumnsPadding) : rows) * pitch),
         pitch});
  }
  slotPitch = (words - taken) * schedule.jobs.leavesSums;
  words += slotPitch;
}

Scratch::Scratch(KernelBuilder &b, const ChainSchedule &schedule, const ScratchLayout &layout,
                 Value buffer, Int task, Int slot)
    : b(b), schedule(schedule), layout(layout), buffer_(buffer),
      start_(b.advance(b.argument(buffer), schedule.word, task * b.size(layout.words))),
      slotOffset_(slot * b.size(layout.slotPitch)) {}

Matrix Scratch::packed(const ScratchLayout::Packed &entry, Int panel) const {
  return {&b, at(panel * entry.wordsOfPanel + entry.offset), schedule.word, entry.pitch};
}

Matrix Scratch::packed(kernel::MatrixOp matrix, Form form, Int panel) const {
  return packed(*find(schedule, layout, matrix, form), panel);
}

Matrix Scratch::sheet(int64_t index) const {
  return {&b, at(b.size(layout.sheets + index * layout.sheetWords)), schedule.word,
          schedule.hasFewRows ? schedule.blockColumns : schedule.panelRows};
}

Matrix Scratch::sums(size_t output, Int first) const {
  const auto &[offset, pitch] = layout.sums[output];
  return {&b, at(slotOffset_ + b.size(offset) + first * pitch), schedule.word, pitch};
}

Value Scratch::statistic(Statistic which, Int row) const {
  return at(slotOffset_ +
            b.size(layout.statistics + static_cast<int>(which) * layout.statisticPitch) + row);
}

} // namespace nf::cpu
