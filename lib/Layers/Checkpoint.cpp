#include "normfuse/Layers/Checkpoint.h"

#include "normfuse/IO/Elements.h"
#include "normfuse/Runtime/Tape.h"

#include <algorithm>
#include <cstring>

namespace nf {

Status saveCheckpoint(const std::string &path, List<io::NamedView> tensors, const Device &device,
                      List<io::NamedView> extras, Stream stream) {
  std::vector<Tensor> copies;
  std::vector<io::NamedView> onHost(extras.begin(), extras.end());
  for (const auto &[name, view] : tensors) {
    onHost.push_back({name, view});
    if (device.usesHostMemory())
      continue;
    NF_ASSIGN(copy, Tensor::download(device, view, stream));
    onHost.back().view = copies.emplace_back(copy);
  }
  return io::writeSafetensors(path, onHost);
}

Status loadCheckpoint(const io::Safetensors &file, List<io::NamedView> tensors,
                      const Device &device, Stream stream) {
  std::vector<io::StoredTensor> stored;
  for (const auto &[name, view] : tensors) {
    NF_ASSIGN(found, file.tensor(name));
    if (!isDense(view) || view.isReadOnly)
      return invalidArgument(name + " must be dense and writable");
    if (found.view.dtype != view.dtype || !std::ranges::equal(found.view.shape(), view.shape()))
      return {StatusCode::InvalidFile, "the checkpoint's " + name + " is " + found.view.str() +
                                           ", but must be " + view.str()};
    stored.push_back(std::move(found));
  }

  const Tape writer(device);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorView &view = tensors[i].view;
    TensorView host = stored[i].view;
    Tensor turned;
    if (!host.isLaidOutAs(view)) {
      NF_ASSIGN(memory, Tensor::allocate(Device::cpu(), view));
      const auto *next = static_cast<const char *>(host.data);
      host = turned = memory;
      io::forEachElement(turned, [&, width = byteWidth(view.dtype)](char *element) {
        std::memcpy(element, next, width);
        next += width;
      });
    }
    NF_TRY(writer.write(view, host, stream));
    NF_TRY(device.synchronize(stream));
  }
  return {};
}

} // namespace nf
