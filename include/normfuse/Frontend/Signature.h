// What a function declares, and the part of a call that compiled code depends on.
#pragma once

#include "normfuse/Support/DType.h"
#include "normfuse/Support/Layout.h"

#include <variant>

namespace nf {

/// None, or the value of a scalar.
using Literal = std::variant<std::monostate, bool, int64_t, double>;

struct Parameter {
  enum class Kind : uint8_t { Tensor, Float, Int, Bool, Seed, Index };
  std::string name;
  Kind kind = Kind::Tensor;
  bool isOptional = false; ///< Declared with `| None`.
  bool isMask = false;     ///< Declared `Bool[...]`.
  std::optional<Literal> defaultValue;
  std::string annotation; ///< As written, for messages.
  bool isState = false;   ///< Declared `State[...]` or `Cache[...]`.
  bool isInteger = false; ///< Declared `Int[...]`.
  bool isCache = false;   ///< Declared `Cache[...]`.

  bool isRuntimeInt() const { return kind == Kind::Seed || kind == Kind::Index; }
  bool canHaveGradient() const {
    return kind == Kind::Tensor && !isMask && !isInteger && (isCache || !isState);
  }
};

struct TensorForm {
  DType dtype = DType::F32;
  Layout layout;
  auto operator<=>(const TensorForm &) const = default;
};

struct RuntimeFloat {
  auto operator<=>(const RuntimeFloat &) const = default;
};

struct RuntimeInt {
  auto operator<=>(const RuntimeInt &) const = default;
};

/// None, a tensor, a number of unknown value, or a compile-time value. Bundles store the index.
using ArgumentForm =
    std::variant<std::monostate, TensorForm, RuntimeFloat, int64_t, bool, RuntimeInt>;

inline bool isRuntimeScalar(const ArgumentForm &form) {
  return std::holds_alternative<RuntimeFloat>(form) || std::holds_alternative<RuntimeInt>(form);
}

struct Signature {
  std::string function;
  std::vector<ArgumentForm> arguments; ///< One for each parameter.
  auto operator<=>(const Signature &) const = default;
};

} // namespace nf
