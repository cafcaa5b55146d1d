#include "Interrupts.h"

#include <unistd.h>

#include <csignal>

namespace nf::python {
namespace {

std::atomic<bool> isInterrupted;
struct sigaction pythons;

void noteInterrupt(int signal) {
  isInterrupted = true;
  pythons.sa_handler(signal);
}

} // namespace

InterruptWatch::InterruptWatch() {
  if (gettid() != getpid() || sigaction(SIGINT, nullptr, &pythons) != 0)
    return;
  if ((pythons.sa_flags & SA_SIGINFO) != 0 || pythons.sa_handler == SIG_DFL ||
      pythons.sa_handler == SIG_IGN)
    return;
  isInterrupted = false;
  interruption_.emplace(isInterrupted);
  struct sigaction ours = pythons;
  ours.sa_handler = noteInterrupt;
  sigaction(SIGINT, &ours, nullptr);
}

InterruptWatch::~InterruptWatch() {
  if (interruption_)
    sigaction(SIGINT, &pythons, nullptr);
}

} // namespace nf::python
