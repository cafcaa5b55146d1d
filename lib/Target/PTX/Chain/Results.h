// Takes the sums of a chain's outputs: runs an epilogue, or leaves them for a kernel that does.
#pragma once

#include "../Scope.h"
#include "Course.h"
#include "Softmax.h"

namespace nf::ptx {

/// Temporaries for the blocks that split the columns, with a whole result for each share.
struct SplitBuffers {
  SplitBuffers(kernel::LaunchOp launch, const kernel::Chain &chain, const ChainSchedule &schedule);

  /// For each of PartialRow::values().
  Values all;
};

class Results {
public:
  /// `buffers` is null unless the schedule splits.
  Results(KernelBuilder &b, const kernel::Chain &chain, const ChainSchedule &schedule,
          const Role &role, const Role::Output &output, const SplitBuffers *buffers);

  /// Passes a block's sums through shared `memory`, so that each thread gets packs of a line.
  /// `statistics` is empty without a weight.
  void finishBlock(const Course &course, const Cores &cores, const Grid &sums,
                   const Grid &statistics, mlir::Value memory) const;
  /// The kernel that combines the shares in order, with kMapThreads threads. Gives its blocks.
  Size combineShares() const;

private:
  /// A pack of the output, and the epilogue's values there.
  struct Site {
    Int flatBatch, line, column;
    Pack place;
    Scope scope;
  };

  Site siteOf(Int flatBatch, Int line, Int column, mlir::Value exists) const;
  void startLoads(Site &site) const;
  void runEpilogue(Site &site, const PartialRow &row) const;
  /// For each of the buffers.
  Values pointersTo(const Site &site, Int share) const;
  void storeShare(const Site &site, Int share, const PartialRow &row) const;

  KernelBuilder &b_;
  const kernel::Chain &chain_;
  const ChainSchedule &schedule_;
  const Role &role_;
  const Packing &packing_;
  const SplitBuffers *buffers_;
  kernel::NestAnalysis analysis_;
  mlir::Type type_;
  /// Of the output, and of a block's part of it.
  int width_, columns_;
};

} // namespace nf::ptx
