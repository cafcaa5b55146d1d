// Tensors on a device, saved to a safetensors file and restored from one.
#pragma once

#include "normfuse/IO/Safetensors.h"
#include "normfuse/Runtime/Device.h"

namespace nf {

/// Waits for `stream`. Replaces the file in one step, or not at all. `extras` are in host memory.
Status saveCheckpoint(const std::string &path, List<io::NamedView> tensors, const Device &device,
                      List<io::NamedView> extras = {}, Stream stream = nullptr);

/// Fills each dense tensor from the file's of that name, which must have its type and sizes. If any
/// does not, nothing changes. The file may hold other tensors too.
Status loadCheckpoint(const io::Safetensors &file, List<io::NamedView> tensors,
                      const Device &device, Stream stream = nullptr);

} // namespace nf
