// One thread's copy of a run of bytes, or of a tensor's tile, to or from shared memory.
#pragma once

#include "Swizzle.h"
#include "Warp.h"

#include <span>

namespace nf::sim {

/// The bytes move at once. That cannot be seen: until the wait, a use of them is a fault.
/// Each step gives false after a fault.
class BulkCopy {
public:
  BulkCopy(Warp &warp, unsigned lane) : warp_(warp), lane_(lane) {}

  // One of these comes first, and says what is copied.
  bool selectBytes(uint64_t address, uint32_t bytes);
  bool selectTile(uint64_t mapAddress, std::span<const int32_t> corner, bool isStore);

  bool readGlobal();
  /// Takes the selected bytes from the block's own shared memory, until the mbarrier's phase ends.
  bool readShared(uint32_t barrier);
  /// Writes what was read to any block of the cluster, and reports to an mbarrier of that block.
  bool writeShared(uint32_t address, uint32_t barrier);
  /// Copies from the block's own shared memory, as a part of the thread's next bulk group.
  bool store(uint32_t address);

private:
  /// The part of a row that is inside the tensor.
  struct Row {
    Extent global;
    uint32_t offsetInTile;
  };

  bool fault(FaultKind kind, const std::string &detail);
  bool checkAligned(uint64_t address, uint32_t alignment);
  bool accessGlobal(Extent extent, Use use);
  bool readOwn(uint32_t address, uint32_t offset, uint32_t bytes, Completion completion);

  Warp &warp_;
  unsigned lane_;
  std::vector<Row> rows_;
  std::vector<std::byte> tile_;
  uint32_t swizzleSpan_ = kChunkBytes, sharedAlignment_ = kChunkBytes;
};

} // namespace nf::sim
