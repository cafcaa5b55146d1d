// Built-ins that take a seed.
#include "Builtins.h"
#include "Seeds.h"

namespace nf::frontend {
namespace {

/// Checks a constant now, and leaves a `float` parameter to the call.
Result<mlir::Value> probability(Emitter &emitter, const Argument &argument) {
  constexpr llvm::StringLiteral kWanted = "a probability from 0 to 1";
  constexpr llvm::StringLiteral kHint = "pass the share to drop, as a number or a float parameter";
  const auto *given = argument.value.as<Tensor>();
  if (given ? given->rank() > 0 || given->isMask() : argument.value.is<bool>())
    return emitter.expected(argument, kWanted, kHint);
  NF_ASSIGN(p, emitter.floats(argument));
  if (std::optional<double> known = constantOf(p.value); known && !(*known >= 0 && *known <= 1))
    return emitter.expected({*known, argument.position}, kWanted, kHint);
  if (auto conversion = p.value.getDefiningOp<ConvertOp>(); p.isNumber)
    emitter.probabilities.try_emplace(
        conversion ? conversion.getInput() : p.value,
        llvm::cast<mlir::FileLineColLoc>(emitter.locate(argument.position)));
  return p.value;
}

Result<Value> dropout(const BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  NF_ASSIGN(x, emitter.floats(call[0]));
  NF_ASSIGN(p, probability(emitter, call[1]));
  NF_ASSIGN(seed, seedOf(emitter, call[2]));
  const mlir::Value integer = emitSeed(emitter, call[2].position, seed);
  return Value(Tensor{.value = emitter.make<DropoutOp>(call.position, x.value, p, integer),
                      .squeezedAt = x.squeezedAt});
}

} // namespace

std::vector<Builtin> randomBuiltins() { return {{"dropout", {"x", "p", "seed"}, dropout}}; }

} // namespace nf::frontend
