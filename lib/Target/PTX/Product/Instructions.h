// The instructions that only products use: those of tensor cores, and those that feed them.
#pragma once

#include "../KernelBuilder.h"

namespace nf::ptx {

/// `ldmatrix`: four 8x8 matrices of 16-bit elements, each as an i32. Each thread names one line.
Values loadMatrices(KernelBuilder &b, mlir::Value line, bool transposes);
/// The TF32 nearest to the f32 with these bits, as an i32.
mlir::Value roundToTF32(KernelBuilder &b, mlir::Value bits);
/// `ex2.approx.ftz` of an f32.
mlir::Value powerOfTwo(KernelBuilder &b, mlir::Value exponent);
/// `prmt` of one word.
Int permuteBytes(KernelBuilder &b, Int word, int selector);
/// `mma.sync` on 16x8 sums: four i32 of the left operand, two of the right, and four f32.
Values multiplyFragments(KernelBuilder &b, mlir::Type element, mlir::ValueRange left,
                         mlir::ValueRange right, mlir::ValueRange sums);

/// An operand of `wgmma` in shared memory, swizzled over 128 bytes.
struct SharedMatrix {
  Int descriptor;
  bool isTransposed;

  /// `panelBytes` separate each 64 rows of a transposed one from the next.
  static SharedMatrix at(KernelBuilder &b, mlir::Value start, bool isTransposed, int panelBytes);
  SharedMatrix advanced(int bytes) const;
};

/// Starts `wgmma` on 64 rows and 16 of depth. There are twice as many columns as `sums`.
Values startMultiplying(KernelBuilder &b, mlir::Type element, SharedMatrix left, SharedMatrix right,
                        mlir::ValueRange sums);
/// The same with each warp's 16 rows of the left operand in four i32, as `mma.sync` takes them.
Values startMultiplying(KernelBuilder &b, mlir::Type element, mlir::ValueRange left,
                        SharedMatrix right, mlir::ValueRange sums);
/// The same with no earlier sums to add to.
Values startProduct(KernelBuilder &b, mlir::Type element, SharedMatrix left, SharedMatrix right,
                    int columns);
/// Must come between any other use of registers and their use as sums.
void fenceSums(KernelBuilder &b);
/// The same, and replaces the values, so that nothing which computes them can move past it.
void fenceRegisters(KernelBuilder &b, Values &sums, Values &words);
void commitMultiplications(KernelBuilder &b);
/// Gives `sums` back, so that nothing which uses them can move before the wait.
Values awaitMultiplications(KernelBuilder &b, int groupsLeft, mlir::ValueRange sums);
/// Lets `wgmma` see what this thread has stored to shared memory.
void publishToTensorCores(KernelBuilder &b);
/// Trades registers with the block's other warpgroups.
void setRegisters(KernelBuilder &b, int count, bool isMore);

/// An `mbarrier`, whose round ends after a number of arrivals and all the bytes that they announce.
class Signal {
public:
  Signal(KernelBuilder &b, mlir::Value memory);

  void open(int arrivals) const;
  void arrive() const;
  /// At the same signal of block `rank` of the cluster.
  void arriveAt(Int rank) const;
  void arriveExpecting(int bytes) const;
  /// Once this thread's earlier `cp.async`s are complete.
  void arriveAfterCopies() const;
  /// Waits for the end of the round whose number has this parity.
  void await(Int parity) const;
  /// Starts the copy of a box, whose bytes count here. It goes to the same place and signal in each
  /// of the cluster's first `blocks`.
  void copyBox(mlir::Value shared, mlir::Value tensorMap, llvm::ArrayRef<Int> corner,
               int blocks) const;

private:
  KernelBuilder &b_;
  mlir::Value address_;
};

void meetWarp(KernelBuilder &b);
/// Barrier `number`, from 1 up, for so many of the block's threads alone.
void meetSome(KernelBuilder &b, int number, int threads);
void meetCluster(KernelBuilder &b);
/// Lets bulk copies and other blocks see the signals that this thread has opened.
void publishOpenedSignals(KernelBuilder &b);

} // namespace nf::ptx
