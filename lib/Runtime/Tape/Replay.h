// Runs a recording: places its blocks, reads its scalars, and launches.
#pragma once

#include "../DeviceBackend.h"
#include "Pool.h"
#include "Recording.h"

namespace nf::tape {

class Replay final : private Commands {
public:
  /// `pool` is replaced if it is too small.
  Replay(Recording &recording, Buffer &pool) : recording_(recording), pool_(pool) {}

  Status submit(Stream stream);
  Result<Profile> profile(Stream stream);
  Profile explain() const;
  /// Where the last submit left a tensor, once it has finished.
  Result<TensorView> finished(const Variable &variable) const;

private:
  size_t size() const override { return recording_.entries.size(); }
  Status run(size_t index, Stream stream) const override;

  std::vector<Lifetime> lifetimes() const;
  Status prepare(Stream stream);
  Status placeBlocks();
  Status readScalars(size_t index);
  Status blame(size_t index, const Status &status) const;
  void *addressOf(size_t block) const;

  Recording &recording_;
  Buffer &pool_;
  std::vector<size_t> offsets_;
  size_t placed_ = 0, ran_ = 0; // Numbers of entries.
  std::vector<size_t> changed_; // The entries whose scalars the replayer has not seen.
  std::unique_ptr<Replayer> replayer_;
  Stream stream_ = nullptr;
};

} // namespace nf::tape
