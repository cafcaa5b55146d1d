// Gives values to a program's symbols from the tensors of a call.
#pragma once

#include "normfuse/Runtime/Call.h"

namespace nf {

/// Works out size names from the sizes that tensors have.
class SizeSolver {
public:
  /// States that `axis` of `tensor`, declared as `declared`, has size `actual`.
  void add(std::string tensor, int axis, Size declared, int64_t actual);
  /// States the value of an `Index` parameter, which must not be negative.
  Status addPosition(const std::string &name, int64_t value);
  /// A contradiction is an error that names both of its sides. Names that nothing determines are
  /// left out.
  Result<SymbolValues> solve() const;

private:
  struct Equation {
    std::string tensor;
    int axis;
    Size declared;
    int64_t actual;
  };
  std::vector<Equation> equations_;
  SymbolValues positions_;
};

/// Binds the stride and address symbols of the operand called `name`.
void bindPlacement(const std::string &name, const TensorView &view, SymbolValues &symbols);
/// Binds those of every operand; memory that the call does not give yet is taken to be aligned.
void bindPlacements(std::span<const Operand> operands, const Call &call, SymbolValues &symbols);

/// The first check that fails, as the user's error. One that lacks a symbol passes.
Status runChecks(std::span<const Check> checks, const SymbolValues &symbols);

/// Whether a scalar operand can take the value of `given`.
Status checkScalar(const Operand &operand, const Argument &given);

/// Whether the kinds, element types, ranks and compile-time values of `call` are the variant's.
bool hasTypesOf(const Variant &variant, const Call &call);

/// The symbols of `program` for a call of its types. Nothing if the call is valid but has other
/// strides, or fails a guard.
Result<std::optional<SymbolValues>> bind(const Program &program, const Call &call,
                                         const DeviceInfo &device);

/// The type, sizes and strides of `operand`, with no address.
Result<TensorView> evaluate(const Operand &operand, const SymbolValues &symbols);

/// What to expect of a cotangent before there is one: its result's type, or for an 8-bit result the
/// first tensor's.
DType usualCotangentType(DType result, const Signature &signature);

/// Every step adds to the gradient of a Cache, which 16 bits would round each time.
inline DType usualCacheGradientType(DType cache) {
  return cache == DType::F64 ? cache : DType::F32;
}

/// Makes a backward call, which is only to be prepared, add the gradient of each Cache to a buffer
/// of that type. The call refers to the result.
[[nodiscard]] std::vector<Argument> assumeCacheBuffers(Call &call);

/// Whether the operand's earlier contents mean nothing, unlike a State's or a running total's.
inline bool isNewOutput(const Operand &operand) {
  return operand.isWritten && !operand.isRead && operand.role != Operand::Role::Parameter;
}

/// How messages name an operand: `x`, `result y`, `the gradient of w`.
std::string describe(const Operand &operand);

} // namespace nf
