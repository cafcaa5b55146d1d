// Named tensors in any of the forms that people keep them in.
#pragma once

#include "normfuse/IO/Files.h"

#include <functional>
#include <map>

namespace nf::io {

/// A safetensors file, the JSON index of a sharded one, or a NumPy `.npz`, compressed or not.
class Archive {
public:
  /// Knows the form by the file's bytes, and reads no element and no shard.
  static Result<Archive> open(const std::string &path);

  /// In alphabetical order.
  std::vector<std::string> names() const;
  /// An unknown name is an error that suggests the nearest one.
  Result<StoredTensor> tensor(const std::string &name) const;

  using Readers = std::map<std::string, std::function<Result<StoredTensor>()>>;

private:
  Archive(std::string path, Readers readers)
      : path_(std::move(path)), readers_(std::move(readers)) {}

  std::string path_;
  Readers readers_;
};

} // namespace nf::io
