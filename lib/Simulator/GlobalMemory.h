// Host memory that kernels may touch, and one launch's checked use of it.
#pragma once

#include "Kernel.h"
#include "normfuse/Simulator/Simulator.h"

#include <array>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>

namespace nf::sim {

inline std::byte *hostPointer(uint64_t address) {
  return reinterpret_cast<std::byte *>(address); // NOLINT(performance-no-int-to-ptr)
}

enum class Use : uint8_t { Read, Write, Update };

/// One instruction's access to memory, by one warp.
struct Request {
  std::array<uint64_t, kWarpSize> addresses;
  LaneMask lanes = 0;
  uint32_t bytes = 0;
  Use use = Use::Read;
  Ordering ordering = Ordering::Weak;
  /// Whether an mbarrier tells the block that owns the memory of this access.
  bool isAwaited = false;

  bool reads() const { return use != Use::Write; }
  bool writes() const { return use != Use::Read; }
  /// "a read of 4 bytes".
  std::string describe() const;
};

/// A registered range, an allocation or a module's table.
class Range {
public:
  /// These give null if the host is out of memory.
  static std::shared_ptr<Range> borrow(Extent extent, Access access, std::string name);
  static std::shared_ptr<Range> allocate(uint64_t bytes, uint64_t alignment, Access access,
                                         std::string name);

  const Extent &extent() const { return extent_; }
  const std::string &name() const { return name_; }
  bool isWritable() const { return access_ != Access::ReadOnly; }

  /// `part` must lie inside the range.
  bool isWritten(Extent part) const;
  /// Whatever of `part` is outside the range is ignored.
  void markWritten(Extent part);
  uint64_t unwrittenBytes() const;

private:
  struct Free {
    void operator()(void *memory) const { std::free(memory); }
  };

  template <typename Visit>
  void forEachWord(Extent part, Visit visit) const;

  Extent extent_;
  Access access_ = Access::ReadOnly;
  std::string name_;
  std::unique_ptr<void, Free> storage_;
  /// A bit for each byte; null unless the range began unwritten.
  std::unique_ptr<uint64_t, Free> written_;
};

/// All the ranges of a machine. Safe to use from several threads.
class RangeTable {
public:
  /// An allocation belongs to one context; a registered range, to all.
  static constexpr uint64_t kEveryContext = 0;
  struct Entry {
    std::shared_ptr<Range> range;
    uint64_t context = kEveryContext;
  };

  uint64_t add(Entry entry);
  void remove(uint64_t id);
  void removeContext(uint64_t context);
  std::shared_ptr<Range> find(uint64_t id) const;
  /// With their ids, oldest first.
  std::vector<std::pair<uint64_t, Entry>> overlapping(Extent extent) const;

private:
  mutable std::mutex mutex_;
  std::map<uint64_t, Entry> entries_;
  uint64_t nextId_ = 1;
};

class Module;

/// Checks and counts one launch's global accesses.
class GlobalMemory {
public:
  GlobalMemory(const RangeTable &table, uint64_t context, const Module &module);

  /// False after a fault, which it reports through `warp`.
  bool access(Warp &warp, const Request &request, bool counted);
  void report(LaunchCounts &counts) const;

  /// Notes the writes to ranges called `name`, or to all if that is empty.
  void noteWritesTo(std::string name) { notedRange_ = std::move(name); }
  void corruptNotedWrites();

private:
  struct Known {
    std::shared_ptr<Range> range;
    Traffic traffic;
  };

  Known *findAllowing(Extent span, const Request &request);
  Known *findOrLearn(Extent span, const Request &request);
  void learnAround(Extent extent);
  bool accessSpan(Extent span, const Request &request, bool counted);
  void explain(Warp &warp, const Request &request, uint64_t address);

  const RangeTable &table_;
  uint64_t context_;
  /// The few ranges that this launch has come near.
  std::vector<Known> known_;
  /// The sector after the last that the current request has counted.
  uint64_t nextSector_ = 0;
  std::optional<std::string> notedRange_;
  std::vector<Extent> notedWrites_;
};

} // namespace nf::sim
