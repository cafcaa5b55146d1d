#include "normfuse/Runtime/Warnings.h"

#include <cstdio>
#include <mutex>
#include <utility>

namespace nf {
namespace {

struct Listener {
  std::mutex mutex;
  WarningHandler handler;
};

Listener &listener() {
  static auto *only = new Listener; // A warning may come while the process exits.
  return *only;
}

} // namespace

WarningHandler setWarningHandler(WarningHandler handler) {
  std::lock_guard lock(listener().mutex);
  return std::exchange(listener().handler, std::move(handler));
}

void warn(const std::string &message) {
  std::unique_lock lock(listener().mutex);
  const WarningHandler handler = listener().handler;
  lock.unlock();
  if (handler)
    handler(message);
  else
    std::fprintf(stderr, "normfuse: warning: %s\n", message.c_str());
}

} // namespace nf
