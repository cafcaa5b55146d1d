// Runs another compiler's PTX in the simulator, for ptx.py.
#include "normfuse/Simulator/Simulator.h"

#include <algorithm>
#include <array>
#include <cstdio>

using namespace nf;

#pragma GCC visibility push(default)
/// `launch` has the blocks, the threads and the shared bytes. The kernel's parameters are `count`
/// pointers, to buffers of `bytes`. `counts` gets the bytes, the sectors, the bank conflicts and
/// the instructions.
extern "C" bool simulateKernel(const char *ptx, const char *name, const unsigned *launch,
                               void **buffers, const size_t *bytes, int count, uint64_t *counts) {
  sim::Simulator simulator;
  const cuda::Driver &driver = simulator.driver();
  std::vector<void *> parameters;
  for (int index = 0; index < count; ++index) {
    if (bytes[index] > 0)
      simulator.registerRange(buffers[index], bytes[index], sim::Access::ReadWrite,
                              "argument " + std::to_string(index));
    parameters.push_back(static_cast<void *>(&buffers[index]));
  }
  auto ok = [&](cuda::Code code) {
    if (code != cuda::Code::Success)
      std::fprintf(stderr, "%s: %s\n", name, driver.describe(code).c_str());
    return code == cuda::Code::Success;
  };
  cuda::ContextHandle context = nullptr;
  cuda::ModuleHandle module = nullptr;
  cuda::FunctionHandle kernel = nullptr;
  simulator.beginCounting();
  bool hasRun =
      ok(driver.init(0)) && ok(driver.primaryCtxRetain(&context, 0)) &&
      ok(driver.ctxPushCurrent(context)) &&
      ok(driver.moduleLoadDataEx(&module, ptx, 0, nullptr, nullptr)) &&
      ok(driver.moduleGetFunction(&kernel, module, name)) &&
      ok(driver.funcSetAttribute(kernel, cuda::FunctionAttribute::MaxDynamicSharedSizeBytes,
                                 static_cast<int>(launch[2]))) &&
      ok(driver.launchKernel(kernel, launch[0], 1, 1, launch[1], 1, 1, launch[2], nullptr,
                             parameters.data(), nullptr));
  if (!hasRun)
    return false;
  sim::LaunchCounts found = simulator.endCounting().front();
  std::ranges::copy(std::array{found.global.bytes(),
                               found.global.sectorsRead + found.global.sectorsWritten,
                               found.bankConflicts, found.instructions},
                    counts);
  return true;
}
#pragma GCC visibility pop
