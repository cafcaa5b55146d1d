// A thin layer over the builder, so that an emitter reads like the kernel that it writes.
#pragma once

#include "Processor.h"

#include "normfuse/Target/Common/Scheduling.h"

namespace nf::cpu {

/// A signed integer in the kernel, or a vector of them. Arithmetic on constants is folded.
class Int {
public:
  Int() = default;
  Int(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder_(&builder), value_(value) {}

  mlir::Value value() const { return value_; }
  std::optional<int64_t> constant() const;
  /// A constant of this one's type.
  Int like(int64_t constant) const;

  Int operator+(Int other) const;
  Int operator-(Int other) const;
  Int operator*(Int other) const;
  Int operator&(Int other) const;
  Int operator|(Int other) const;
  Int min(Int other) const;
  Int max(Int other) const;
  Int roundUp(int64_t unit) const { return (*this + (unit - 1)) / unit * unit; }
  mlir::Value operator<(Int other) const;
  mlir::Value isZero() const;
  /// These treat their operands as unsigned.
  Int operator/(Int other) const;
  Int operator%(Int other) const;
  Int operator>>(int bits) const;
  Int operator<<(int bits) const;

  Int operator+(int64_t other) const { return *this + like(other); }
  Int operator-(int64_t other) const { return *this - like(other); }
  Int operator*(int64_t other) const { return *this * like(other); }
  Int operator/(int64_t other) const { return *this / like(other); }
  Int operator%(int64_t other) const { return *this % like(other); }
  Int operator&(int64_t other) const { return *this & like(other); }
  mlir::Value operator<(int64_t other) const { return *this < like(other); }

private:
  template <typename Op>
  Int apply(Int other) const;

  mlir::ImplicitLocOpBuilder *builder_ = nullptr;
  mlir::Value value_;
};

struct Range {
  Int begin, end;

  Int length() const { return end - begin; }
};

using Values = llvm::SmallVector<mlir::Value>;

/// Builds one kernel.
class KernelBuilder : public mlir::ImplicitLocOpBuilder {
public:
  /// Starts a kernel at the end of the module of `launch`, with its name and then `suffix`.
  KernelBuilder(kernel::LaunchOp launch, const Processor &processor, llvm::StringRef suffix = "");
  /// Ends the kernel, and gives the arguments that it reads.
  std::vector<KernelArgument> finish();

  const Processor &processor() const { return processor_; }
  mlir::Value argument(mlir::Value outside) { return arguments_[outside]; }
  Int size(const Size &size);
  Int task();

  // Control.
  mlir::Value select(mlir::Value condition, mlir::Value value, mlir::Value otherwise);
  Int select(mlir::Value condition, Int value, Int otherwise);
  mlir::Value both(mlir::Value condition, mlir::Value other);
  void when(mlir::Value condition, llvm::function_ref<void()> body);
  Values branch(mlir::Value condition, llvm::function_ref<Values()> body,
                llvm::function_ref<Values()> otherwise);
  void when(mlir::Value condition, llvm::function_ref<void()> body,
            llvm::function_ref<void()> otherwise);
  void forEach(Range range, Int step, llvm::function_ref<void(Int)> body);
  /// From 0 to `count`.
  void forEach(Int count, int64_t step, llvm::function_ref<void(Int)> body);
  Values loop(Range range, Int step, mlir::ValueRange initial,
              llvm::function_ref<Values(Int, Values)> body);

  // Values. A type may be a scalar or a vector.
  mlir::Value zero(mlir::Type type);
  mlir::Value truth(bool value);
  mlir::Value real(mlir::Type type, double value);
  /// Between f32 and f64.
  mlir::Value convert(mlir::Value value, mlir::Type element);
  mlir::Value reinterpret(mlir::Value value, mlir::Type element);
  mlir::Value multiplyAdd(mlir::Value a, mlir::Value b, mlir::Value addend);
  mlir::Value call(llvm::StringRef intrinsic, mlir::Type result, mlir::ValueRange operands);

  // Vectors.
  mlir::Value spread(mlir::Value value, int64_t lanes);
  mlir::Value lane(mlir::Value vector, Int index);
  /// Lanes past the end of `vector` are zeros.
  mlir::Value slice(mlir::Value vector, int64_t first, int64_t lanes);
  /// Alternate lanes of two vectors, each from lane `first`, until one vector is full.
  mlir::Value interleave(mlir::Value even, mlir::Value odd, int64_t first);
  /// Of a power of two of vectors of one type.
  mlir::Value concatenate(Values vectors);
  /// 0, 1, 2 and so on.
  Int iota(int lanes, mlir::Type element);

  // Memory. Nothing is assumed about alignment.
  mlir::Value advance(mlir::Value pointer, mlir::Type element, Int count);
  Int addressOf(mlir::Value pointer);
  mlir::Value load(mlir::Type type, mlir::Value pointer);
  void store(mlir::Value value, mlir::Value pointer);
  /// On the stack, aligned to a cache line.
  mlir::Value allocate(mlir::Type element, int64_t count);
  enum class Cache : uint8_t { First, Second };
  void prefetch(mlir::Value pointer, Cache cache = Cache::First);
  /// A store past the cache, aligned to its size. The kernel will end with the fence it needs.
  void stream(mlir::Value vector, mlir::Value pointer);

private:
  mlir::Value readArgument(unsigned position, mlir::Type type);

  const Processor &processor_;
  mlir::Block *entry_;
  KernelArguments arguments_;
  bool needsFence_ = false;
};

/// `type`, a scalar or a vector, with other elements.
mlir::Type withElements(mlir::Type type, mlir::Type element);

} // namespace nf::cpu
