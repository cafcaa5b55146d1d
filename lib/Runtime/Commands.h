// Work that is given to a stream again and again.
#pragma once

#include "normfuse/Runtime/Device.h"

namespace nf {

class Commands {
public:
  virtual ~Commands() = default;
  virtual size_t size() const = 0;
  virtual Status run(size_t index, Stream stream) const = 0;

  Status runAll(Stream stream) const {
    for (size_t index = 0; index < size(); ++index)
      NF_TRY(run(index, stream));
    return {};
  }
};

/// Serves one list of commands. A card's keeps a graph of them.
class Replayer {
public:
  virtual ~Replayer() = default;
  /// `changed` are the commands whose scalars differ from those of the last submit that succeeded.
  virtual Status submit(const Commands &commands, std::span<const size_t> changed, Stream stream) {
    return commands.runAll(stream);
  }
};

} // namespace nf
