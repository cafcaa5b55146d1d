// Writes the ops of one formula, with the demands on its sizes.
#pragma once

#include "Value.h"

#include "normfuse/Support/SizeFacts.h"

#include "llvm/Support/SaveAndRestore.h"

namespace nf::frontend {

class Emitter {
public:
  /// Ops go to the end of `block`.
  Emitter(const SourceText &source, mlir::MLIRContext &context, mlir::Block &block,
          SizeFacts &facts)
      : source(source), builder_(&context), block_(block), facts_(facts) {
    builder_.setInsertionPointToEnd(&block);
  }

  const SourceText &source;
  DType computeType = DType::F32, storageType = DType::F32;
  /// In a trial, the symbols that stand for `int` parameters.
  std::set<std::string> unknownIntegers;
  /// The symbols that stand for `Index` parameters.
  std::set<std::string> positions;
  /// Whether an error from here on may be due to what a trial has guessed or lacks.
  bool isInconclusive = false;
  int steps = 0;
  /// The latest call in `source`. An op of the library takes its place.
  Position callSite;
  std::vector<std::shared_ptr<State>> states;
  /// By `float` argument: the first place that takes it as a probability.
  llvm::DenseMap<mlir::Value, mlir::FileLineColLoc> probabilities;

  /// While it lives, ops go to the body of a written gradient or of a loop.
  class BodyScope {
  public:
    enum class Of : uint8_t { Gradient, Loop };
    BodyScope(Emitter &emitter, mlir::Block &body, Of kind)
        : guard_(emitter.builder_),
          isInside_(kind == Of::Loop ? emitter.isInLoop_ : emitter.isInGradient_, true) {
      emitter.builder_.setInsertionPointToEnd(&body);
    }

  private:
    mlir::OpBuilder::InsertionGuard guard_;
    llvm::SaveAndRestore<bool> isInside_;
  };
  bool isInGradient() const { return isInGradient_; }
  /// An error if this is in a loop along a tensor, where `what` cannot be.
  Status checkOutsideLoop(Position position, const llvm::Twine &what,
                          const llvm::Twine &hint) const;

  Status error(Position position, const llvm::Twine &message, const llvm::Twine &hint) const {
    return source.error(position, message, hint);
  }
  /// "expected `what`, found ...".
  Status expected(const Argument &found, const llvm::Twine &what, const llvm::Twine &hint) const;

  // Ops.
  template <typename Op, typename... Arguments>
  mlir::Value make(Position position, const Arguments &...arguments) {
    ++operations_;
    return builder_.createOrFold<Op>(locate(position), arguments...);
  }
  /// For an op that does not have one result.
  template <typename Op, typename... Arguments>
  Op create(Position position, const Arguments &...arguments) {
    ++operations_;
    return Op::create(builder_, locate(position), arguments...);
  }
  int operations() const { return operations_; }
  mlir::Location locate(Position position);
  mlir::Type typeFor(DType type) const { return elementTypeOf(builder_.getContext(), type); }
  mlir::Value constant(Position position, double number);
  mlir::Value convert(Position position, mlir::Value value, DType type);
  mlir::Value round(Position position, mlir::Value value, DType type);
  Tensor reshape(Position position, const Tensor &tensor, llvm::ArrayRef<Size> shape);
  /// Names the op that made `value`. The first name stays, unless a caller's follows it.
  void name(mlir::Value value, llvm::StringRef name, int callDepth);

  // Values of the kind that an operation needs.
  /// A number becomes a tensor of rank 0, a mask stays one, and a State gives its present value.
  Result<Tensor> tensor(const Argument &argument);
  /// A mask becomes 0 and 1, and integers become floats.
  Result<Tensor> floats(const Argument &argument);
  Result<Tensor> mask(const Argument &argument);
  /// An Int tensor stays one, and an integer becomes one of rank 0.
  Result<Tensor> integers(const Argument &argument);
  Result<Size> size(const Argument &argument, const llvm::Twine &what) const;
  /// These three compile in the sizes that they depend on.
  Result<int64_t> integer(const Argument &argument, const llvm::Twine &what);
  Result<bool> truth(const Argument &argument);
  Result<int64_t> valueOf(const Size &size, Position position);
  /// Counts from the front.
  Result<int64_t> axis(const Argument &argument, llvm::ArrayRef<Size> shape);

  // Sizes.
  Status checkSize(const Size &size, Position position) const;
  Status checkRank(size_t rank, Position position) const;
  bool isUnknown(const Size &size) const;
  bool dependsOnPosition(const Size &size) const;
  /// False for two different names, and for sizes that provably differ.
  bool canMatch(const Size &a, const Size &b) const;
  /// Whether the two are equal, as they stand or by an earlier demand.
  bool areEqual(const Size &a, const Size &b) const;

  /// What to say if a demand fails. Each `{}` in the text stands for the next of `values`.
  struct Complaint {
    Position position;
    std::string text;
    Shape values;
    std::string hint;

    /// Appends to the text.
    Complaint &operator<<(llvm::StringRef words);
    Complaint &operator<<(const Size &size);
    Complaint &operator<<(llvm::ArrayRef<Size> shape);
  };
  Status error(const Complaint &complaint) const;
  /// Both fail now if they provably would, and otherwise leave the check to the call.
  Status requireEqual(const Size &a, const Size &b, const Complaint &complaint);
  Status requireAtLeast(const Size &a, const Size &b, const Complaint &complaint);

private:
  Result<Tensor> present(const Tensor &tensor, Position position);
  Status require(const Condition &condition, const Complaint &complaint);

  mlir::OpBuilder builder_;
  mlir::Block &block_;
  SizeFacts &facts_;
  int operations_ = 0;
  bool isInGradient_ = false, isInLoop_ = false;
  std::set<std::pair<Condition::Kind, Size>> demands_;
  llvm::DenseMap<mlir::Operation *, int> nameDepths_;
};

using Complaint = Emitter::Complaint;

} // namespace nf::frontend
