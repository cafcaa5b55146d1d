#include "normfuse/Support/Interruption.h"

namespace nf {

static thread_local const std::atomic<bool> *watched = nullptr;

Interruption::Interruption(const std::atomic<bool> &flag) : outer_(std::exchange(watched, &flag)) {}

Interruption::~Interruption() { watched = outer_; }

Status Interruption::check() {
  if (watched && *watched)
    return {StatusCode::Unavailable, "the compilation was interrupted"};
  return {};
}

} // namespace nf
