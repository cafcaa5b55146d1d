// The units of fusion. An op between members is recomputed by each member that needs it.
#pragma once

#include "normfuse/Dialect/NF/IR/Ports.h"

#include "llvm/ADT/SetVector.h"

#include <deque>

namespace nf::fusion {

struct Member;

/// A use of an argument or of another member's value.
struct Read {
  mlir::Value source;
  Member *producer = nullptr; ///< Also behind a view of its memory.
  /// By axis of the source: the reader's axis that runs along it in step, or else kNoLoop.
  llvm::SmallVector<int64_t> axes;
  /// Whether it takes another element for each of the reader's, or of a product's operand.
  bool isFullSize = false;
  /// Whether the reader only has to come later, since it overwrites what the producer reads.
  bool isOnlyOrder = false;
  /// Whether it takes elements at places that indices pick, which only memory can give.
  bool isPicked = false;
  /// Which of the reader's operands it is for.
  unsigned operand = 0;
  /// Whether this orders the update of a state after its copy, element by element.
  bool isUpdate = false;
};

/// A reduction, a product, a chain, a scan, a value that must be stored, or one that is hoisted or
/// costly to recompute.
struct Member {
  mlir::Operation *op;
  size_t position; ///< Producers come first.
  /// The long axes of its domain, slowest first.
  llvm::SmallVector<int64_t> order;
  bool mustBeStored = false;
  std::vector<Read> reads;
  /// The ops between the reads and `op`.
  llvm::SetVector<mlir::Operation *> cone;
  /// Of a reduction: whether values as large as its input wait for it.
  bool isAwaited = false;

  mlir::Value value() const { return op->getResult(0); }
  ReduceOp reduction() const { return llvm::dyn_cast<ReduceOp>(op); }
  FusedChainOp chain() const { return llvm::dyn_cast<FusedChainOp>(op); }
  DotOp dot() const { return llvm::dyn_cast<DotOp>(op); }
  ScanOp scan() const { return llvm::dyn_cast<ScanOp>(op); }
  /// The shape that it loops over: for a reduction, that of the input.
  Shape domain() const {
    if (scan())
      return scan().getDomain();
    return dot() ? dot().getDomain() : Shape(shapeOf(reduction() ? op->getOperand(0) : value()));
  }
  /// Of the domain's long axes.
  llvm::SmallVector<int64_t> reducedAxes() const;
  /// Of a reduction. One that was not planned is a row if it takes the fastest axis.
  ReduceForm form() const;
};

class Members {
public:
  explicit Members(mlir::func::FuncOp function);

  auto begin() { return members_.begin(); }
  auto end() { return members_.end(); }

  /// Makes every reader of `member` read a new member that copies it.
  Member &interposeCopy(Member &member);

private:
  Member &add(Member member);
  void addChain(FusedChainOp chain);
  /// Puts each result that has a timing before or after the readers of the argument it overwrites.
  void orderOverwrites(mlir::func::FuncOp function);
  /// Follows the operands of `member` back to memory. Returns the cost of what lies between.
  size_t trace(Member &member) const;
  size_t trace(Member &member, llvm::MutableArrayRef<mlir::OpOperand> operands) const;

  std::deque<Member> members_;
  llvm::DenseMap<mlir::Value, Member *> byValue_;
};

} // namespace nf::fusion
