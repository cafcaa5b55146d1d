// A thin layer over the builder, so that an emitter reads like the kernel that it writes.
#pragma once

#include "Schedule.h"

#include "normfuse/Target/Common/Scheduling.h"

namespace nf::ptx {

class KernelBuilder;

/// An i32 or i64 in the kernel. Arithmetic on one of each is done in 64 bits.
class Int {
public:
  Int() = default;
  Int(KernelBuilder &builder, mlir::Value value) : builder_(&builder), value_(value) {}

  mlir::Value value() const { return value_; }
  explicit operator bool() const { return static_cast<bool>(value_); }
  Int wide() const;
  Int narrow() const;
  /// A constant of this one's type.
  Int like(int64_t constant) const;

  Int operator+(Int other) const;
  Int operator-(Int other) const;
  Int operator*(Int other) const;
  mlir::Value operator<(Int other) const;
  Int operator^(Int other) const;
  Int operator|(Int other) const;
  Int operator<<(Int other) const;
  /// Keeps the sign.
  Int operator>>(Int other) const;
  Int min(Int other) const;
  Int max(Int other) const;

  Int operator+(int64_t other) const { return *this + like(other); }
  Int operator-(int64_t other) const { return *this - like(other); }
  Int operator*(int64_t other) const { return *this * like(other); }
  mlir::Value operator<(int64_t other) const { return *this < like(other); }
  Int operator^(int64_t other) const { return *this ^ like(other); }
  Int operator>>(int64_t other) const { return *this >> like(other); }
  Int operator&(int64_t bits) const;
  mlir::Value isZero() const;
  mlir::Value isNonZero() const;
  /// Of an i32: how many of the lowest bits are set in a row.
  Int trailingOnes() const;

  /// Of a value from 0 to 2^62. A divisor of 0 counts as 1.
  Int operator/(const Size &divisor) const;
  Int operator%(const Size &divisor) const;

private:
  template <typename Op, typename... Leading>
  mlir::Value apply(Int other, Leading... leading) const;

  KernelBuilder *builder_ = nullptr;
  mlir::Value value_;
};

using Values = llvm::SmallVector<mlir::Value>;

/// Builds one kernel. Wherever a mask is taken, null means true.
class KernelBuilder : public mlir::ImplicitLocOpBuilder {
public:
  /// Starts a kernel for `launch` at the end of `gpuModule`, under its name and `suffix`.
  KernelBuilder(mlir::Operation *gpuModule, kernel::LaunchOp launch, int maxThreads,
                llvm::StringRef suffix = "");
  /// Ends the kernel, and fills in the name, arguments and shared memory of `launch`.
  void finish(Launch &launch, std::optional<int> blocksPerMultiprocessor = {});

  mlir::Value argument(mlir::Value outside) { return arguments_[outside]; }
  /// How the runtime knows a buffer.
  KernelArgument describe(mlir::Value buffer);
  /// The generic address of a new argument that holds `map`.
  mlir::Value tensorMap(TensorMap map);
  Int size(const Size &size);
  Int thread() { return thread_; }
  Int block() { return block_; }

  // Control.
  mlir::Value both(mlir::Value mask, mlir::Value other);
  mlir::Value select(mlir::Value mask, mlir::Value value, mlir::Value otherwise);
  void when(mlir::Value mask, llvm::function_ref<void()> body);
  void either(mlir::Value condition, llvm::function_ref<void()> body,
              llvm::function_ref<void()> otherwise);
  void repeatUntil(llvm::function_ref<mlir::Value()> isDone);
  /// What `body` gives, or zeros where the mask is false.
  Values whenOrZeros(mlir::Value mask, llvm::function_ref<Values()> body);
  Values choose(mlir::Value condition, llvm::function_ref<Values()> body,
                llvm::function_ref<Values()> otherwise);
  /// What `body` gives, or `values` where the condition is false.
  Values updateWhen(mlir::Value condition, mlir::ValueRange values,
                    llvm::function_ref<Values()> body);
  Values loop(Int begin, Int end, Int step, mlir::ValueRange initial,
              llvm::function_ref<Values(Int, Values)> body);

  mlir::Value zero(mlir::Type type);

  // Vectors. `join` takes scalars or vectors, a power of two of them.
  mlir::Value spread(mlir::Value value, int lanes);
  mlir::Value lane(mlir::Value value, int index);
  mlir::Value slice(mlir::Value vector, int first, int lanes);
  mlir::Value join(mlir::ValueRange parts);

  // Reductions.
  mlir::Value identity(ReduceKind kind, mlir::Type type);
  mlir::Value combine(ReduceKind kind, mlir::Value a, mlir::Value b);
  /// Combines neighbours in pairs until one is left. Identities at the end change nothing.
  mlir::Value fold(ReduceKind kind, Values values);
  mlir::Value foldLanes(ReduceKind kind, mlir::Value vector);
  /// Folds, in the same order, the threads of a warp whose numbers differ in the bits from `near`
  /// up to `far`, which is not included. Each gets the result.
  mlir::Value foldThreads(ReduceKind kind, mlir::Value value, int near, int far);

  // Memory. An access is aligned to its whole size.
  mlir::Value advance(mlir::Value pointer, mlir::Type element, Int count);
  mlir::Value advance(mlir::Value pointer, mlir::Type element, int64_t count);
  enum class Read : uint8_t {
    Plain,
    Constant, ///< Nothing writes it while the kernel runs.
    Again,    ///< It must not be kept in a register from an earlier read.
  };
  mlir::Value load(mlir::Type type, mlir::Value pointer, Read read = Read::Plain);
  void store(mlir::Value value, mlir::Value pointer);
  mlir::Value allocateShared(int64_t bytes);
  /// Starts a copy to shared memory, of zeros where the mask is false.
  void copyAsync(mlir::Value shared, mlir::Value global, int bytes, mlir::Value mask);
  /// Closes a group of copies.
  void commitCopies();
  void awaitCopies(int groupsLeft);

  // Other threads of the block.
  /// The value of the thread in this warp whose number differs in the bit `distance`.
  mlir::Value swapWithThread(mlir::Value value, int distance);
  mlir::Value readThread(mlir::Value value, Int lane);
  void barrier();

  // Other blocks of the cluster. A signal is an `mbarrier` that counts the bytes sent to a block.
  void openSignal(mlir::Value signal);
  /// Once every block has done this, awaitCluster() returns and the signals can be used.
  void publishSignals();
  void awaitCluster();
  /// One thread says how many bytes complete the signal's current round.
  void expectBytes(mlir::Value signal, Int bytes);
  /// `slot` and `signal` stand for the same places in the shared memory of block `rank`.
  void sendToBlock(Int rank, mlir::Value value, mlir::Value slot, mlir::Value signal);
  /// Waits for the end of the round whose number has this parity.
  void awaitSignal(mlir::Value signal, Int parity);

private:
  mlir::Value shuffle(mlir::Value value, Int lane, bool isRelative);

  mlir::Operation *function_;
  KernelArguments arguments_;
  /// Their arguments come before all others.
  std::vector<TensorMap> tensorMaps_;
  Int thread_, block_;
  mlir::Value shared_;
  int64_t sharedBytes_ = 0;
};

void registerGPUDialects(mlir::DialectRegistry &registry);
/// Appends to `module` the gpu.module that kernels are built in.
mlir::Operation *createKernelModule(mlir::ModuleOp module);

} // namespace nf::ptx
