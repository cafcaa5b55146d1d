// The entries of a tape, and the blocks of memory between them.
#pragma once

#include "Entry.h"

#include "normfuse/Runtime/Tape.h"

#include <deque>

namespace nf::tape {

class Recording {
public:
  explicit Recording(Device device);

  Result<Variable> parameter(const TensorView &tensor, const Gradient *gradient);
  Result<Variable> call(const Kernel &kernel, List<Input> inputs);
  Result<Variable> reshape(const Input &input, List<int64_t> sizes, List<int64_t> strides);
  Result<Variable> pinned(const Variable &result, std::string_view name);
  Status copy(const Input &from, const Input &to);
  Status zero(const Input &tensor);
  Variable gradient(const Input &parameter) const;

  /// `role` names it in errors. Also notes that a view of the caller's is in use.
  Result<Item> resolve(const Input &input, const std::string &role);
  Result<Item> itemOf(const Variable &variable, const std::string &role) const;
  /// A new block of the pool.
  Item allocate(const TensorView &like);
  /// Also extends the lifetimes of the blocks that it uses.
  void append(Entry entry);
  Status appendZero(const Item &tensor);

  size_t findParameter(const TensorView &view) const;
  bool isPooled(const Origin &origin) const {
    return origin.block != kNone && blocks[origin.block].kind == Block::Kind::Pooled;
  }
  /// The first entry after `entry` that changes any of that argument, or kNone. Of a Cache, only
  /// the rows that `entry` has so far count.
  size_t changedAfter(size_t entry, size_t parameter) const;
  /// Such as `entry 3 (layer 0: rms)`.
  std::string describe(size_t entry) const;
  std::string labelled(const std::string &name) const;

  const Device device;
  // Adding to either moves nothing.
  std::deque<Entry> entries;
  std::deque<Block> blocks;
  std::vector<size_t> parameters; ///< Blocks.
  std::vector<size_t> caches;     ///< Blocks of the Cache arguments that carry gradients.
  bool hasGradients = true;
  std::string label;

private:
  struct Write {
    size_t entry;
    Item tensor;
    int64_t firstRow = 0; ///< Of an append to a Cache.
  };

  Variable variableOf(const Item &item, std::string name);
  Status checkWritable(const Item &tensor, const std::string &role) const;
  Status checkReach(const TensorView &view, const std::string &role) const;
  Status readArguments(const Kernel &kernel, List<Input> inputs, Entry &entry);
  Status followCaches(Entry &entry);
  bool overlap(const Item &a, const Item &b) const;
  size_t allocateBytes(size_t bytes);

  const uint64_t id_;
  std::vector<Write> writes_;
  /// The views that were taken to need no gradient.
  std::vector<TensorView> plainViews_;
};

} // namespace nf::tape
