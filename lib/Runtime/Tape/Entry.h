// One command of a tape, and the memory that it names.
#pragma once

#include "normfuse/Runtime/Kernel.h"
#include "normfuse/Runtime/Variable.h"

namespace nf::tape {

inline constexpr size_t kNone = SIZE_MAX;

/// Where a tensor is from. One of the caller's has a block only if it carries a gradient.
struct Origin {
  size_t block = kNone;
  bool needsGradient = false;
  int64_t offset = 0; ///< Into the block, in bytes.
};

/// An argument as it is recorded. A pooled tensor has no address until the blocks are placed.
struct Item {
  Argument value;
  Origin origin;
};

/// Items, kept as a Call wants them.
struct Items {
  std::vector<Argument> values;
  std::vector<Origin> origins;

  Items() = default;
  explicit Items(size_t count) : values(count), origins(count) {}
  size_t size() const { return values.size(); }
  Item operator[](size_t index) const { return {values[index], origins[index]}; }
  void set(size_t index, const Item &item) {
    values[index] = item.value;
    origins[index] = item.origin;
  }
};

/// A buffer of the pool, a parameter or a Cache. Views of it share its gradient.
struct Block {
  enum class Kind : uint8_t { Pooled, Parameter, Cache };
  struct Sum {
    Item buffer;             ///< None until it is needed.
    bool hasValue = false;   ///< Whether the next gradient is added to it.
    bool isReached = false;  ///< Whether that value is more than a placeholder of zeros.
    bool isBorrowed = false; ///< Whether it is a root's cotangent, which may not be written.
  };

  Kind kind = Kind::Pooled;
  TensorView view;
  bool needsGradient = false;
  size_t first = kNone, last = 0; ///< The entries that use it.
  bool isKept = false;            ///< To the end, as it also is while a Variable holds it.
  std::weak_ptr<const void> holders;
  std::string name;
  Sum gradient;
  /// Of a Cache, in a backward pass: the rows for which later steps may have left a gradient.
  int64_t pendingRows = 0;
};

struct Entry {
  enum class Kind : uint8_t { Forward, Backward, Copy, Zero };
  struct Setting {
    size_t position;
    Scalar scalar;
  };

  Kind kind = Kind::Forward;
  std::string name;
  /// A copy has one argument and one output, and a zero has one output.
  Items arguments, outputs, cotangents;

  std::shared_ptr<Function> function;
  std::shared_ptr<const Plan> plan, forward;
  ParameterSet gradients = 0, accumulated = 0;
  std::vector<Setting> settings;
  size_t saved = kNone, workspace = kNone; ///< Blocks.
  Resources resources;

  Call call() const {
    return {arguments.values, gradients,         outputs.values,
            forward.get(),    cotangents.values, accumulated};
  }
};

/// Zero for a view that is not valid.
inline size_t bytesOf(const TensorView &view) {
  return view.extent().value_or(TensorView::Extent()).bytes();
}

} // namespace nf::tape
