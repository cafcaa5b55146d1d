#include "Seeds.h"

namespace nf::frontend {
namespace {

constexpr uint64_t kMinusOne = UINT64_MAX;

/// `sum + seed * factor`
Seed addMultiple(Seed sum, const Seed &seed, uint64_t factor) {
  for (const auto &[parameter, weight] : seed.parameters)
    sum.parameters[parameter] += weight * factor;
  for (const auto &[size, weight] : seed.sizes)
    sum.sizes[size] += weight * factor;
  return sum;
}

} // namespace

Result<Seed> seedOf(const Emitter &emitter, const Argument &argument) {
  if (const auto *seed = argument.value.as<Seed>())
    return *seed;
  const auto *size = argument.value.as<Size>();
  if (!size)
    return emitter.expected(argument, "a seed or an integer",
                            "annotate the parameter as Seed, or write an integer below 2**63");
  Seed seed;
  if (std::optional<int64_t> constant = size->constant())
    seed.sizes[1] = static_cast<uint64_t>(*constant);
  else
    seed.sizes[*size] = 1;
  return seed;
}

Seed negated(const Seed &seed) { return addMultiple({}, seed, kMinusOne); }

Result<Value> seedArithmetic(Emitter &emitter, llvm::StringRef word, Position position,
                             const Argument &lhs, const Argument &rhs) {
  const bool isSeedFirst = lhs.value.is<Seed>();
  const Argument &other = isSeedFirst ? rhs : lhs;
  const bool isSum = word == "+" || word == "-";
  if (!(other.value.is<Size>() && (isSum || word == "*")) && !(other.value.is<Seed>() && isSum))
    return emitter.error(position,
                         quoted(word) + " does not apply to " + lhs.value.describe() + " and " +
                             rhs.value.describe(),
                         "add or subtract seeds and integers below 2**63, or multiply a seed by "
                         "such an integer");
  NF_ASSIGN(left, seedOf(emitter, lhs));
  NF_ASSIGN(right, seedOf(emitter, rhs));
  if (isSum)
    return Value(addMultiple(left, right, word == "+" ? 1 : kMinusOne));
  NF_ASSIGN(factor, emitter.integer(other, "a seed's factor"));
  return Value(addMultiple({}, isSeedFirst ? left : right, static_cast<uint64_t>(factor)));
}

mlir::Value emitSeed(Emitter &emitter, Position position, const Seed &seed) {
  llvm::SmallVector<mlir::Value> inputs;
  Shape sizes;
  llvm::SmallVector<int64_t> factors;
  for (const auto &[parameter, weight] : seed.parameters) {
    inputs.push_back(parameter);
    factors.push_back(static_cast<int64_t>(weight));
  }
  for (const auto &[size, weight] : seed.sizes) {
    sizes.push_back(size);
    factors.push_back(static_cast<int64_t>(weight));
  }
  return emitter.make<IntegerOp>(position, mlir::ValueRange(inputs), llvm::ArrayRef<Size>(sizes),
                                 llvm::ArrayRef(factors));
}

} // namespace nf::frontend
