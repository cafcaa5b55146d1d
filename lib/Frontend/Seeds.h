// Arithmetic on seeds. It only moves their weights, so a loop of any length leaves one op.
#pragma once

#include "Emitter.h"

namespace nf::frontend {

inline constexpr llvm::StringLiteral kSeedHint =
    "a seed serves only dropout; make another with '+', '-' and '*', as in 'seed * 3 + 1'";

/// A seed, or an integer as one.
Result<Seed> seedOf(const Emitter &emitter, const Argument &argument);
Seed negated(const Seed &seed);
/// `lhs word rhs`, where at least one of the two is a seed.
Result<Value> seedArithmetic(Emitter &emitter, llvm::StringRef word, Position position,
                             const Argument &lhs, const Argument &rhs);
mlir::Value emitSeed(Emitter &emitter, Position position, const Seed &seed);

} // namespace nf::frontend
