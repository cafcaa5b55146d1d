// What an expression stands for while a function is imported.
#pragma once

#include "SourceText.h"

#include "normfuse/Dialect/NF/IR/NFOps.h"
#include "normfuse/Frontend/Signature.h"

#include "llvm/ADT/MapVector.h"

namespace nf::frontend {

class Value;

struct None {};
struct Ellipsis {};

/// `f16`, or what `x.dtype` gives.
struct ElementType {
  std::string name;
};

/// A tuple or a list. The two differ only as an index, where NumPy gives a list another meaning.
struct Tuple {
  std::vector<Value> values;
  /// The variable that each value came from, or an empty string; results are named by it.
  std::vector<llvm::StringRef> names;
  bool isList = false;
};

/// `start:stop:step`. The values are in that order, and None where left out.
struct Slice {
  std::vector<Value> bounds;
};

/// A State parameter of the function that is called from outside.
struct State {
  std::string name;
  DType dtype;
  mlir::Value value;   ///< What a read gives now.
  mlir::Value written; ///< The same before it is rounded; null until the first update.
  int version = 0;
  bool isCache = false;
  /// Of a Cache, once it is appended to: all rows so far, and where the new ones begin and end.
  mlir::Value rows;
  Shape appended;
};

/// How a tensor views a State.
struct StateLink {
  std::shared_ptr<State> state;
  int version = 0;        ///< When it was read.
  bool isWhole = true;    ///< It has all the elements, in their order.
  bool isWritable = true; ///< False once passed as a plain Tensor.
};

/// Anything that is known only at run time: a tensor, a mask, integers or, with rank 0, a float.
struct Tensor {
  mlir::Value value; ///< Of the compute type or of i64, or a mask.
  /// What `.dtype` gives, where that is not the storage type.
  std::optional<DType> dtype;
  bool isCast = false;
  /// A reduction without keepdims that shaped this tensor: the likely cause of a mismatch.
  std::optional<Position> squeezedAt;
  /// Computed from numbers alone: Python would hold it in a float.
  bool isNumber = false;
  std::optional<StateLink> link;

  llvm::ArrayRef<Size> shape() const { return shapeOf(value); }
  int rank() const { return typeOf(value).getRank(); }
  bool isMask() const { return typeOf(value).isMask(); }
  bool isInt() const { return typeOf(value).holdsIntegers(); }
  bool isCache() const { return link && link->state->isCache; }
  /// A view keeps all that is known of its source.
  Tensor viewedAs(mlir::Value view) const;
  /// A copy, which no update of a State changes.
  Tensor detached() const;
};

/// A weighted sum of Seed parameters and sizes, modulo 2⁶⁴. A constant is a multiple of the size 1.
struct Seed {
  llvm::SmallMapVector<mlir::Value, uint64_t, 2> parameters;
  std::map<Size, uint64_t> sizes;
};

/// `zip` of tensors, which only a loop takes apart.
struct Zipped {
  std::vector<Tensor> tensors;
};

/// A list that a loop along a tensor fills. While the loop is open, `tensor` is what this step has
/// added; afterwards it is all of those, stacked.
struct Collected {
  std::optional<Tensor> tensor;
  bool isOpen = true;
};

/// In place of a variable that such a loop assigns: before that in a step, and after the loop.
struct Uncarried {
  bool isAfterLoop = false;
};

/// An integer is a Size, whether or not it depends on the arguments' sizes.
class Value {
public:
  Value() = default;
  template <typename T>
    requires llvm::is_one_of<T, None, Ellipsis, bool, Size, double, std::string, ElementType, Tuple,
                             Slice, Tensor, Seed, Zipped, Collected, Uncarried>::value
  Value(T value) : held_(std::make_shared<const Held>(std::in_place_type<T>, std::move(value))) {}
  static Value of(const Literal &literal);

  template <typename T>
  const T *as() const {
    return std::get_if<T>(held_.get());
  }
  template <typename T>
  bool is() const {
    return as<T>() != nullptr;
  }
  bool isNone() const { return !held_ || is<None>(); }

  /// As in Python, a bool is an integer, and an integer is a number.
  std::optional<Size> integer() const;
  /// Nothing for an integer that depends on sizes.
  std::optional<double> number() const;
  /// Such as "a tensor [N, D]" or "None".
  std::string describe() const;

private:
  using Held = std::variant<None, Ellipsis, bool, Size, double, std::string, ElementType, Tuple,
                            Slice, Tensor, Seed, Zipped, Collected, Uncarried>;
  std::shared_ptr<const Held> held_;
};

/// A value, and the expression that gave it.
struct Argument {
  Value value;
  Position position;
};

/// The symbol for one of the axes that `...` stands for.
Size restSymbol(int axis);
/// Sizes as a user would write them.
std::string display(const Size &size);
std::string display(llvm::ArrayRef<Size> shape);

} // namespace nf::frontend
