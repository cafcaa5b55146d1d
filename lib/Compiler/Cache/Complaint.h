// How a user hears that the cache's settings cannot be followed.
#pragma once

#include <atomic>
#include <cstdio>
#include <string>

namespace nf::cache {

/// Speaks once in a process. It bypasses nf::warn, whose callers may hold no lock.
class Complaint {
public:
  void operator()(const std::string &message) {
    if (!isMade_.exchange(true))
      std::fprintf(stderr, "normfuse: warning: %s\n", message.c_str());
  }

private:
  std::atomic<bool> isMade_ = false;
};

} // namespace nf::cache
