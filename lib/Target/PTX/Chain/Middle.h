// Runs a chain's middle on the scores that a thread has of a step.
#pragma once

#include "../Scope.h"
#include "Cores.h"
#include "Course.h"

namespace nf::ptx {

class Middle {
public:
  /// Computes what is the same in all steps. `staged` has the first slot of each staged load.
  Middle(KernelBuilder &b, const kernel::Chain &chain, const Role &role, const Course &course,
         const Cores &cores, Values staged, bool isExact);

  /// Starts the copies of a step's staged loads. All of `gang` must come.
  void stage(const Course::Step &step, Int turn, const Gang &gang) const;

  /// A thread's elements of one step.
  class Elements {
  public:
    /// Starts the early loads. Unless the step `isWhole`, each element is tested for existing.
    Elements(const Middle &middle, const Course::Step &step, Int turn, bool isWhole);

    /// For each score of the role.
    void defineScores(llvm::ArrayRef<Grid> scores);
    /// Gives `value`, which the weight is taken of; or minus infinity where there is no element.
    Grid exponents(mlir::Value value);
    void defineWeights(const Grid &weights) {
      define(middle_.chain_.weight->getResult(0), weights);
    }
    /// For each output of the role, in the type of the sums; or 0 where there is no element.
    llvm::SmallVector<Grid> feeds();

  private:
    struct Element {
      Pack place;
      Scope scope;
    };

    void readStaged();
    void define(mlir::Value value, const Grid &grid);
    void compute(llvm::ArrayRef<mlir::Operation *> ops);
    Grid gridOf(mlir::Value value) const;
    void maskOff(Grid &grid, ReduceKind kind) const;

    const Middle &middle_;
    KernelBuilder &b_;
    const Course::Step &step_;
    Int turn_;
    bool isWhole_;
    /// For each held line.
    std::vector<std::vector<Element>> elements_;
  };

private:
  struct Line {
    Index index;
    Course::Reach reach;
    Scope scope;
  };

  /// Where a staged load has its element for a held line and a line of the step.
  mlir::Value slotOf(size_t load, Int turn, Coordinate held, Coordinate streamed) const;
  void stageTile(size_t load, const Course::Step &step, Int turn, const Gang &gang) const;

  KernelBuilder &b_;
  const kernel::Chain &chain_;
  const Role &role_;
  const Course &course_;
  const Cores &cores_;
  Values staged_;
  bool isExact_;
  kernel::NestAnalysis analysis_;
  /// Every value is a scalar.
  Packing scalars_;
  std::vector<Line> lines_;
};

} // namespace nf::ptx
