#include "normfuse/Support/Headroom.h"

#include <sys/mman.h>

namespace nf {

Status checkHeadroom(size_t operations) {
  constexpr size_t kMiB = size_t{1} << 20, kLeast = 64 * kMiB, kForAnOperation = 4096;
  const size_t bytes = kLeast + operations * kForAnOperation;
  void *room = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED)
    return {StatusCode::OutOfMemory, "out of memory: the compiler needs " +
                                         std::to_string(bytes / kMiB) + " MiB more to go on"};
  munmap(room, bytes);
  return {};
}

} // namespace nf
