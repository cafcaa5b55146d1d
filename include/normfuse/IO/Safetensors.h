// The safetensors format: a JSON header, then named tensors, little-endian and row-major.
#pragma once

#include "normfuse/IO/Files.h"

#include <map>

namespace nf::io {

/// The limit of the format's own implementation.
inline constexpr size_t kMaxSafetensorsHeaderBytes = 100'000'000;

class Safetensors {
public:
  /// Checks the whole header and reads no element. Tensors of unsupported types may be present.
  static Result<Safetensors> open(const std::string &path);

  const std::string &path() const { return path_; }
  /// In alphabetical order.
  std::vector<std::string> names() const;
  /// An unknown name is an error that suggests the nearest one.
  Result<StoredTensor> tensor(const std::string &name) const;

  struct Entry {
    std::string dtype;
    std::vector<int64_t> shape;
    int64_t begin = 0, end = 0;
  };

private:
  Safetensors() = default;

  std::string path_;
  Contents data_; ///< What follows the header.
  std::map<std::string, Entry> entries_;
};

struct NamedView {
  std::string name;
  TensorView view; ///< Of host memory, with any strides.
};

Status writeSafetensors(const std::string &path, std::span<const NamedView> tensors);

} // namespace nf::io
