// The values of a call: views of the caller's memory, and scalars.
#pragma once

#include "normfuse/Frontend/Signature.h"

#include <array>
#include <concepts>
#include <initializer_list>
#include <type_traits>

namespace nf {

class Constant;

/// Memory that someone else owns. Strides count elements, and may be zero or negative.
struct TensorView {
  void *data = nullptr;
  DType dtype = DType::F32;
  bool isReadOnly = false;
  /// A call refuses a rank above kMaxRank.
  int rank = 0;
  std::array<int64_t, kMaxRank> sizes = {}, strides = {};

  TensorView() = default;
  /// With no strides, row-major. A pointer to const gives a read-only view.
  template <typename T>
  TensorView(T *data, DType dtype, std::span<const int64_t> sizes,
             std::span<const int64_t> strides = {})
      : data(const_cast<std::remove_const_t<T> *>(data)), dtype(dtype),
        isReadOnly(std::is_const_v<T>) {
    setShape(sizes, strides);
  }
  template <typename T>
  TensorView(T *data, DType dtype, std::initializer_list<int64_t> sizes,
             std::initializer_list<int64_t> strides = {})
      : TensorView(data, dtype, std::span(sizes), std::span(strides)) {}

  /// Strides that are not one for each size leave a view that every call refuses.
  void setShape(std::span<const int64_t> newSizes, std::span<const int64_t> newStrides = {});
  std::span<const int64_t> shape() const { return {sizes.data(), static_cast<size_t>(rank)}; }
  std::span<const int64_t> steps() const { return {strides.data(), static_cast<size_t>(rank)}; }
  int64_t elementCount() const;
  TensorForm form() const { return {dtype, Layout::of(shape(), steps())}; }

  /// The bytes that hold the elements, relative to `data`.
  struct Extent {
    int64_t begin = 0, end = 0;
    int64_t bytes() const { return end - begin; }
  };
  /// Nothing if the rank or a size is invalid, or if the view is too large to address.
  std::optional<Extent> extent() const;
  /// Whether the same element lies at the same offset in both.
  bool isLaidOutAs(const TensorView &other) const;
  /// False only if no two elements share memory.
  bool mayOverlapItself() const;

  /// Such as `8x4096xbf16`.
  std::string str() const;
};

/// Whether its elements fill one run of memory from `data`, in any order of axes.
bool isDense(const TensorView &view);
/// The layout of its gradient, with no address.
TensorView denseLike(const TensorView &view);

struct Argument {
  enum class Kind : uint8_t { None, Tensor, Float, Int, Bool, RuntimeInt };
  Kind kind = Kind::None;
  double real = 0;
  int64_t integer = 0; ///< Of an Int, a Bool or a RuntimeInt.
  TensorView tensor;
  const Constant *constant = nullptr; ///< The owner of `tensor`, if it is one.

  Argument() = default;
  Argument(std::nullopt_t) {}
  Argument(const TensorView &tensor) : kind(Kind::Tensor), tensor(tensor) {}
  Argument(double value) : kind(Kind::Float), real(value) {}
  template <std::integral T>
  Argument(T value)
      : kind(std::is_same_v<T, bool> ? Kind::Bool : Kind::Int),
        integer(static_cast<int64_t>(value)) {}
  static Argument of(const Literal &literal);
  /// As `parameter` takes it: an Int becomes a Float for a `float`, and a RuntimeInt for a `Seed`
  /// or an `Index`.
  Argument passedTo(const Parameter &parameter) const;

  bool isTensor() const { return kind == Kind::Tensor; }
  ArgumentForm form() const;
};

/// What is known of an argument before the call, as `?x4096xbf16` says it.
struct ArgumentType {
  ArgumentForm form;
  std::vector<std::optional<int64_t>> sizes; ///< Of a tensor; nothing for a run-time size.
  std::optional<Literal> value;              ///< For a call that leaves the argument out.
};

/// A read-only list that a caller may write as `{a, b}` or pass as a container.
template <typename T>
struct List : std::span<const T> {
  using std::span<const T>::span;
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
  List(std::span<const T> items) : std::span<const T>(items) {}
};

/// A set of parameters, by position.
using ParameterSet = uint64_t;
inline constexpr size_t kMaxParameters = 64;
inline bool contains(ParameterSet set, size_t position) { return (set >> position & 1) != 0; }
inline ParameterSet only(size_t position) { return ParameterSet{1} << position; }
/// The arguments that can have a gradient.
ParameterSet floatTensorsOf(std::span<const Argument> arguments);

} // namespace nf
