#include "normfuse/Runtime/Constant.h"

namespace nf {

Constant::operator Argument() const {
  Argument argument(tensor_);
  argument.tensor.isReadOnly = true;
  argument.constant = this;
  return argument;
}

size_t Constant::packedBytes() const {
  std::lock_guard lock(mutex_);
  size_t bytes = 0;
  for (const Copy &copy : copies_)
    bytes += copy.memory.bytes();
  return bytes;
}

Result<void *> Constant::packed(const Recipe &recipe, size_t bytes,
                                const std::function<void(void *)> &pack) const {
  std::lock_guard lock(mutex_);
  for (const Copy &copy : copies_)
    if (copy.variant == recipe.variant && copy.launch == recipe.launch &&
        copy.arguments == recipe.arguments && copy.memory.bytes() == bytes)
      return copy.memory.data();
  NF_ASSIGN(memory, Buffer::allocate(Device::cpu(), bytes));
  pack(memory.data());
  copies_.push_back({recipe.variant, recipe.launch, recipe.arguments, memory});
  return memory.data();
}

} // namespace nf
