// How a role's steps pass through the slots of shared memory.
#pragma once

#include "Middle.h"
#include "Staging.h"

namespace nf::ptx {

/// A turn is the number of a step among those of the block. All threads make every call.
class Ring {
public:
  virtual ~Ring() = default;

  /// Starts the first steps, after copies of the held tiles have been started.
  virtual void fill() const = 0;
  /// Completes those copies, which otherwise the first open() does.
  virtual void awaitHeld() const = 0;
  /// Completes a step in shared memory, and starts a later one in the slot of the step before.
  virtual void open(Int turn) const = 0;
  /// Says that this warp has the step's scores.
  virtual void noteScores(Int) const {}

  OperandTile tileOf(size_t matrix, Int turn) const;

  struct Parts {
    KernelBuilder &b;
    const Role &role;
    const SharedLayout &layout;
    mlir::Value memory;
    const Course &course;
    const Middle &middle;
  };

protected:
  explicit Ring(const Parts &parts) : b_(parts.b), role_(parts.role), parts_(parts) {}
  /// Where a matrix's tile starts along its width; null if it has all of it.
  Int firstColumnOf(size_t matrix) const;

  KernelBuilder &b_;
  const Role &role_;
  Parts parts_;
};

/// By `cp.async`, with a barrier for each step.
std::unique_ptr<Ring> createCopiedRing(const Ring::Parts &parts);
/// By tensor maps, for two warpgroups that run half a step apart.
std::unique_ptr<Ring> createMappedRing(const Ring::Parts &parts, const kernel::Chain &chain);

} // namespace nf::ptx
