#include "Halves.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace nf::cpu {
namespace {

/// The difference between the exponent biases of f32 and f16, in an f32's exponent field.
constexpr int64_t kRebias = (127 - 15) << 23;
/// How many more bits the fraction has in f32 than in f16.
constexpr int kExtraBits = 13;
constexpr int64_t kSinglesInRegister = 16;

Int bitsOf(KernelBuilder &b, Value single) { return {b, b.reinterpret(single, b.getI32Type())}; }
Value singleOf(KernelBuilder &b, Int bits) { return b.reinterpret(bits.value(), b.getF32Type()); }

Int zeroExtend(KernelBuilder &b, Value value) {
  return {b, arith::ExtUIOp::create(b, withElements(value.getType(), b.getI32Type()), value)};
}

Value lowHalf(KernelBuilder &b, Int bits) {
  return arith::TruncIOp::create(b, withElements(bits.value().getType(), b.getI16Type()),
                                 bits.value());
}

Value isNaN(KernelBuilder &b, Value value) {
  return arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, value, value);
}

/// Drops the low `count` bits, to nearest even.
Int roundOff(Int bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

Value widenBF16(KernelBuilder &b, Value half) {
  auto type = dyn_cast<VectorType>(half.getType());
  if (!type || !b.processor().has("avx512bw"))
    return singleOf(b, zeroExtend(b, half) << 16);
  int64_t lanes = type.getNumElements();
  SmallVector<int64_t> picks;
  for (int64_t lane = 0; lane < lanes; ++lane)
    picks.append({lanes, lane});
  return vector::BitCastOp::create(b, type.clone(b.getF32Type()),
                                   vector::ShuffleOp::create(b, half, b.zero(type), picks));
}

/// As a shuffle, which takes two registers at once. LLVM would merge a truncation into a store,
/// which then could not go past the cache.
Value highHalf(KernelBuilder &b, Int bits) {
  auto type = dyn_cast<VectorType>(bits.value().getType());
  if (!type || !b.processor().has("avx512bw"))
    return lowHalf(b, bits >> 16);
  int64_t lanes = type.getNumElements();
  Value halves =
      vector::BitCastOp::create(b, VectorType::get(2 * lanes, b.getI16Type()), bits.value());
  SmallVector<int64_t> picks;
  for (int64_t lane = 0; lane < lanes; ++lane)
    picks.push_back(2 * lane + 1);
  return vector::ShuffleOp::create(b, halves, halves, picks);
}

Value roundToBF16(KernelBuilder &b, Value single) {
  Int bits = bitsOf(b, single);
  Int rounded = bits + b.select((bits & 0x10000).isZero(), bits.like(0x7fff), bits.like(0x8000));
  if (!b.processor().has("avx512bw"))
    rounded = bits + 0x7fff + ((bits >> 16) & 1);
  return highHalf(b, b.select(isNaN(b, single), bits.like(-1), rounded));
}

/// The processor's own rounding serves a pack with no subnormal number or NaN, which is most.
Value narrowToBF16(KernelBuilder &b, Value single) {
  auto type = dyn_cast<VectorType>(single.getType());
  const int64_t lanes = type ? type.getNumElements() : 1;
  if (!b.processor().has("avx512bf16") || lanes < kSinglesInRegister || !llvm::isPowerOf2_64(lanes))
    return roundToBF16(b, single);
  constexpr int64_t kSubnormalOrNaN = 0xa1;
  Value classes = arith::ConstantIntOp::create(b, kSubnormalOrNaN, 32);
  Type mask = VectorType::get(kSinglesInRegister, b.getI1Type());
  Value unusual = b.zero(mask);
  for (int64_t first = 0; first < lanes; first += kSinglesInRegister)
    unusual =
        b.createOrFold<arith::OrIOp>(b.call("llvm.x86.avx512.fpclass.ps.512", mask,
                                            {b.slice(single, first, kSinglesInRegister), classes}),
                                     unusual);
  Value any = vector::ReductionOp::create(b, vector::CombiningKind::OR, unusual);
  // Laid out as a run that is seldom left, unlike what LLVM would guess.
  any = LLVM::ExpectOp::create(b, any, b.truth(false));
  return b
      .branch(
          any, [&] { return Values{roundToBF16(b, single)}; },
          [&] { return Values{narrowFlushingSubnormals(b, single)}; })
      .front();
}

Value widenF16(KernelBuilder &b, Value half) {
  Type single = withElements(half.getType(), b.getF32Type());
  if (b.processor().has("f16c"))
    return arith::ExtFOp::create(b, single, b.reinterpret(half, b.getF16Type()));

  Int bits = zeroExtend(b, half), magnitude = bits & 0x7fff;
  Int normal = (magnitude << kExtraBits) + kRebias, notFinite = normal + kRebias;
  Value subnormal = arith::MulFOp::create(b, arith::SIToFPOp::create(b, single, magnitude.value()),
                                          b.real(single, 0x1p-24));
  Int result = b.select(magnitude < 0x0400, bitsOf(b, subnormal),
                        b.select(magnitude < 0x7c00, normal, notFinite));
  return singleOf(b, result | ((bits & 0x8000) << 16));
}

Value narrowToF16(KernelBuilder &b, Value single) {
  if (b.processor().has("f16c")) {
    Type half = withElements(single.getType(), b.getF16Type());
    return b.reinterpret(arith::TruncFOp::create(b, half, single), b.getI16Type());
  }

  constexpr int64_t kLeastNormal = 0x38800000, kOneHalf = 0x3f000000;
  Int bits = bitsOf(b, single), magnitude = bits & 0x7fffffff;
  Int normal = roundOff(magnitude - kRebias, kExtraBits).min(bits.like(0x7c00));
  // The last place of 0.5 in f32 is that of a subnormal f16, so the addition does the rounding.
  Value shifted = arith::AddFOp::create(b, singleOf(b, magnitude), b.real(single.getType(), 0.5));
  Int result = b.select(magnitude < kLeastNormal, bitsOf(b, shifted) - kOneHalf, normal);
  return lowHalf(b,
                 b.select(isNaN(b, single), bits.like(0x7e00), result) | ((bits >> 16) & 0x8000));
}

/// An inexact result gets an odd last bit, so that a second rounding cannot mistake it for a tie.
Value narrowToOddSingle(KernelBuilder &b, Value wide) {
  Value nearest = b.convert(wide, b.getF32Type());
  Value exact = math::AbsFOp::create(b, wide);
  Value found = math::AbsFOp::create(b, b.convert(nearest, b.getF64Type()));
  auto compare = [&](arith::CmpFPredicate predicate) {
    return zeroExtend(b, arith::CmpFOp::create(b, predicate, found, exact));
  };
  Int towardZero = bitsOf(b, nearest) - compare(arith::CmpFPredicate::OGT);
  return singleOf(b, towardZero | compare(arith::CmpFPredicate::ONE));
}

} // namespace

Type carrierOf(Type type) { return isHalf(type) ? IntegerType::get(type.getContext(), 16) : type; }

Value narrowFlushingSubnormals(KernelBuilder &b, Value singles) {
  const int64_t lanes = cast<VectorType>(singles.getType()).getNumElements();
  Type halves = VectorType::get(2 * kSinglesInRegister, b.getBF16Type());
  Values registers;
  for (int64_t first = 0; first < lanes; first += 2 * kSinglesInRegister) {
    Value low = b.slice(singles, first, kSinglesInRegister);
    Value high = b.slice(singles, first + kSinglesInRegister, kSinglesInRegister);
    registers.push_back(
        b.reinterpret(b.call(kNarrowingIntrinsic, halves, {high, low}), b.getI16Type()));
  }
  return b.slice(b.concatenate(registers), 0, lanes);
}

Value convertFloat(KernelBuilder &b, Value value, Type from, Type to) {
  if (isHalf(from))
    value = from.isBF16() ? widenBF16(b, value) : widenF16(b, value);
  if (!isHalf(to))
    return b.convert(value, to);
  if (from.isF64())
    value = narrowToOddSingle(b, value);
  return to.isBF16() ? narrowToBF16(b, value) : narrowToF16(b, value);
}

} // namespace nf::cpu
