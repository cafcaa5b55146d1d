// The attributes on a formula's arguments and results, as one struct. NFBase.td lists them.
#pragma once

#include "normfuse/Dialect/NF/IR/NFOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace nf {

inline constexpr llvm::StringLiteral kTupleAttribute = "nf.tuple";

struct Port {
  enum class Role { Parameter, Result, Tape, Cotangent, Gradient, Update };
  enum class Timing { Any, First, Last };
  Role role = Role::Parameter;
  int index = 0;
  std::string label;
  std::vector<Size> strides;
  std::vector<int> order;
  bool isScalar = false;
  std::optional<int> into;
  bool isState = false;
  Size offset;
  std::optional<Shape> bits;
  std::string probabilityAt;
  bool isPosition = false;
  std::optional<Shape> appended;
  Timing timing = Timing::Any;

  /// Missing attributes get their defaults, so that hand-written IR can leave them out.
  static Port ofArgument(mlir::func::FuncOp function, unsigned position);
  static Port ofResult(mlir::func::FuncOp function, unsigned position);

  /// The stem of its stride and address symbols.
  std::string name() const;
  mlir::DictionaryAttr attributes(mlir::MLIRContext *context) const;
};

/// How far apart the rows of a mask lie that is stored in bits.
inline Size pitchInBits(const Size &width) { return kBitsInWord * ceilDiv(width, kBitsInWord); }

/// Replaces the results of `function`, with their types and attributes.
void setResults(mlir::func::FuncOp function, mlir::ValueRange values, llvm::ArrayRef<Port> ports);
mlir::BlockArgument appendArgument(mlir::func::FuncOp function, TensorType type, const Port &port);
inline mlir::OperandRange resultsOf(mlir::func::FuncOp function) {
  return function.front().getTerminator()->getOperands();
}

} // namespace nf
