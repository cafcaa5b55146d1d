// The values that a tape's calls take and give.
#pragma once

#include "normfuse/Runtime/TensorView.h"

#include <memory>

namespace nf {
namespace tape {
class Recording;
} // namespace tape

/// A tensor on a tape, or all the results of a call that has several. Its elements can be read for
/// as long as a copy of it lives; the memory of all other results is pooled.
class Variable {
public:
  Variable() = default;

  /// False for several results, and for what a failed step gave. Using either is an error.
  bool isTensor() const { return recording_ != 0; }
  DType dtype() const { return view_.dtype; }
  std::span<const int64_t> shape() const { return view_.shape(); }
  std::span<const int64_t> strides() const { return view_.steps(); }
  bool needsGradient() const { return needsGradient_; }
  const std::string &name() const { return name_; }

  /// One of a call's results, by its place or its name.
  Variable operator[](size_t index) const;
  Variable operator[](std::string_view name) const;
  /// As in `auto [y, h] = tape.call(...).unpack<2>()`.
  template <size_t kCount>
  std::array<Variable, kCount> unpack() const {
    std::array<Variable, kCount> results;
    for (size_t i = 0; i < kCount; ++i)
      results[i] = (*this)[i];
    return results;
  }
  /// The same elements, through which no gradient flows.
  Variable detached() const;

private:
  friend class tape::Recording;
  static Variable missing(std::string why);

  uint64_t recording_ = 0;
  size_t block_ = 0;
  TensorView view_;
  bool needsGradient_ = false;
  std::shared_ptr<const void> hold_;
  std::vector<Variable> results_;
  std::string name_, problem_ = "an empty Variable";
};

/// A `float` or a `Seed` that each submit reads anew. Copies share the value.
class Scalar {
public:
  explicit Scalar(const Argument &value) : value_(std::make_shared<Argument>(value)) {}

  void set(const Argument &value) { *value_ = value; }
  const Argument &get() const { return *value_; }

private:
  std::shared_ptr<Argument> value_;
};

/// A Variable, a Scalar, or anything that a Kernel takes.
struct Input {
  Input(const Variable &variable) : value(variable) {}
  Input(const Scalar &scalar) : value(scalar) {}
  template <std::convertible_to<Argument> T>
  Input(const T &argument) : value(std::in_place_type<Argument>, Argument(argument)) {}

  std::variant<Argument, Variable, Scalar> value;
};

} // namespace nf
