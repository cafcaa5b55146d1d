// The scratch memory of one task of a chain.
#pragma once

#include "../Product/Workspace.h"
#include "ChainSchedule.h"

namespace nf::cpu {

/// How a panel's or a block's vectors of a matrix are packed.
enum class Form : uint8_t {
  Plain,      ///< A row of words for each vector.
  Transposed, ///< A column of words for each.
  Paired,     ///< A row for each step *across* the vectors. Without pairs, this is Plain.
};

/// What the softmax keeps for each row.
enum class Statistic : uint8_t {
  Largest,
  Total,
  Factor, ///< By which the last block has shrunk the earlier weights.
};

/// Where each part lies, in words.
struct ScratchLayout {
  explicit ScratchLayout(const ChainSchedule &schedule);

  struct Packed {
    kernel::MatrixOp matrix;
    Form form;
    int64_t offset, pitch, wordsOfPanel;
  };
  struct Sums {
    Size offset;
    int64_t pitch;
  };
  /// No two are the same matrix in the same form.
  llvm::SmallVector<Packed> packed;
  /// A *sheet* has a word for each element where a panel meets a block. Score `i` is in sheet `i`,
  /// and the feeds then take the scores' place.
  int64_t sheets = 0, sheetWords = 0;
  llvm::SmallVector<int64_t, 3> sheetOfFeed;
  int64_t sheetOfWeighed = 0;
  /// For each output.
  llvm::SmallVector<Sums, 3> sums;
  Size statistics;
  int64_t statisticPitch = 0;
  /// From what a share may leave in slot 0 to the same in slot 1.
  Size slotPitch;
  Size words;
};

class Scratch {
public:
  Scratch(KernelBuilder &b, const ChainSchedule &schedule, const ScratchLayout &layout,
          mlir::Value buffer, Int task, Int slot);
  /// Another task's.
  Scratch of(Int task, Int slot) const { return {b, schedule, layout, buffer_, task, slot}; }

  /// `panel` counts within the region, and is 0 for a matrix along the columns.
  Matrix packed(const ScratchLayout::Packed &entry, Int panel) const;
  Matrix packed(kernel::MatrixOp matrix, Form form, Int panel) const;
  /// It has a row for each column of the block; with few rows, for each row of the panel.
  Matrix sheet(int64_t index) const;
  Matrix feed(size_t output) const { return sheet(layout.sheetOfFeed[output]); }
  /// From a row of the region on; or for an output that is summed down, from a column.
  Matrix sums(size_t output, Int first) const;
  mlir::Value statistic(Statistic which, Int row) const;

  mlir::VectorType vectorType() const {
    return mlir::VectorType::get(schedule.lanes, schedule.word);
  }

  KernelBuilder &b;
  const ChainSchedule &schedule;
  const ScratchLayout &layout;

private:
  mlir::Value at(Int offset) const { return b.advance(start_, schedule.word, offset); }

  mlir::Value buffer_, start_;
  Int slotOffset_;
};

} // namespace nf::cpu
