// Modules, functions and launches.
#include "Machine.h"
#include "Message.h"

#include <cstdio>

namespace nf::sim {
namespace {

using cuda::Code;
using cuda::Dim3;

bool fits(Dim3 size, Dim3 limit) {
  return size.x != 0 && size.y != 0 && size.z != 0 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

uint64_t maxThreads(const Kernel &kernel) {
  const syntax::LaunchRules &rules = kernel.rules;
  Dim3 most = rules.requiredThreads.value_or(rules.maxThreads.value_or(Dim3{kMaxThreadsPerBlock}));
  return std::min<uint64_t>(most.volume(), kMaxThreadsPerBlock);
}

Code codeOf(FaultKind kind) {
  switch (kind) {
  case FaultKind::OutOfBounds:
  case FaultKind::ReadOnlyWrite:
    return Code::IllegalAddress;
  case FaultKind::Misaligned:
    return Code::MisalignedAddress;
  case FaultKind::InvalidOperand:
    return Code::IllegalInstruction;
  case FaultKind::Deadlock:
    return Code::LaunchTimeout;
  default:
    return Code::LaunchFailed;
  }
}

void writeErrorLog(const std::string &message, unsigned optionCount, const cuda::JitOption *options,
                   void **values) {
  char *log = nullptr;
  unsigned size = 0;
  for (unsigned i = 0; i < optionCount; ++i) {
    if (options[i] == cuda::JitOption::ErrorLogBuffer)
      log = static_cast<char *>(values[i]);
    if (options[i] == cuda::JitOption::ErrorLogBufferSizeBytes)
      size = reinterpret_cast<uintptr_t>(values[i]);
  }
  if (log)
    std::snprintf(log, size, "%s", message.c_str());
}

/// Lets other host threads call the driver while a kernel runs.
class Unlocked {
public:
  explicit Unlocked(std::mutex &mutex) : mutex_(mutex) { mutex_.unlock(); }
  Unlocked(const Unlocked &) = delete;
  Unlocked &operator=(const Unlocked &) = delete;
  ~Unlocked() { mutex_.lock(); }

private:
  std::mutex &mutex_;
};

} // namespace

Code Machine::moduleLoadDataEx(ModuleHandle *handle, const void *image, unsigned optionCount,
                               JitOption *options, void **values) {
  Context *context = currentContext();
  if (!context)
    return Code::InvalidContext;
  if (!image)
    return fail(Code::InvalidValue, "the module's image is null");
  auto module = std::make_shared<Module>();
  if (auto error = module->load(static_cast<const char *>(image), options_.card)) {
    writeErrorLog(error->second, optionCount, options, values);
    return fail(error->first, error->second, FaultKind::InvalidPtx);
  }
  LoadedModule loaded{.context = context->id};
  for (const Kernel &kernel : module->kernels())
    loaded.functions.push_back(
        add(functions_,
            Function{module, &kernel, context->id,
                     static_cast<unsigned>(kDefaultSharedBytes - kernel.staticSharedBytes)}));
  *handle = add(modules_, std::move(loaded));
  return Code::Success;
}

Code Machine::moduleUnload(ModuleHandle handle) {
  if (LoadedModule *module = find(modules_, handle))
    for (FunctionHandle function : module->functions)
      functions_.erase(function);
  return destroy(modules_, handle);
}

Code Machine::moduleGetFunction(FunctionHandle *function, ModuleHandle handle, const char *name) {
  LoadedModule *module = find(modules_, handle);
  if (!module)
    return Code::InvalidHandle;
  for (FunctionHandle candidate : module->functions) {
    if (functions_[candidate].kernel->name == name) {
      *function = candidate;
      return Code::Success;
    }
  }
  return fail(Code::NotFound, concat("the module has no kernel '", name, "'"));
}

Code Machine::funcGetAttribute(int *value, FunctionAttribute attribute, FunctionHandle handle) {
  Function *function = find(functions_, handle);
  if (!function)
    return Code::InvalidHandle;
  auto give = [&](uint64_t result) {
    *value = static_cast<int>(result);
    return Code::Success;
  };
  switch (attribute) {
  case FunctionAttribute::MaxThreadsPerBlock:
    return give(maxThreads(*function->kernel));
  case FunctionAttribute::SharedSizeBytes:
    return give(function->kernel->staticSharedBytes);
  case FunctionAttribute::LocalSizeBytes:
    return give(function->kernel->localBytes);
  case FunctionAttribute::MaxDynamicSharedSizeBytes:
    return give(function->maxDynamicSharedBytes);
  case FunctionAttribute::NonPortableClusterSizeAllowed:
    return give(function->allowsLargeClusters ? 1 : 0);
  }
  return fail(Code::InvalidValue, "the function attribute is not simulated");
}

Code Machine::funcSetAttribute(FunctionHandle handle, FunctionAttribute attribute, int value) {
  Function *function = find(functions_, handle);
  if (!function)
    return Code::InvalidHandle;
  if (attribute == FunctionAttribute::NonPortableClusterSizeAllowed) {
    function->allowsLargeClusters = value != 0;
    return Code::Success;
  }
  if (attribute != FunctionAttribute::MaxDynamicSharedSizeBytes)
    return fail(Code::InvalidValue, "the function attribute cannot be set");
  const Kernel &kernel = *function->kernel;
  int limit = options_.card.sharedBytesPerBlock - static_cast<int>(kernel.staticSharedBytes);
  if (value < 0 || value > limit)
    return fail(Code::InvalidValue,
                concat("kernel '", kernel.name, "' asks for ", value,
                       " bytes of dynamic shared memory; the card has ", limit),
                FaultKind::LaunchLimit);
  function->maxDynamicSharedBytes = value;
  return Code::Success;
}

Code Machine::occupancyMaxActiveBlocks(int *blocks, FunctionHandle handle, int blockSize,
                                       size_t dynamicSharedBytes) {
  Function *function = find(functions_, handle);
  if (!function)
    return Code::InvalidHandle;
  if (blockSize < 1)
    return fail(Code::InvalidValue, "a block needs at least one thread");
  const Kernel &kernel = *function->kernel;
  bool launches = std::cmp_less_equal(blockSize, maxThreads(kernel)) &&
                  dynamicSharedBytes <= function->maxDynamicSharedBytes;
  *blocks = launches ? static_cast<int>(blocksPerMultiprocessor(
                           options_.card, blockSize, kernel.staticSharedBytes + dynamicSharedBytes))
                     : 0;
  return Code::Success;
}

Code Machine::checkLaunch(const Function &function, LaunchShape &shape) {
  const Kernel &kernel = *function.kernel;
  auto refuse = [&](const std::string &why) {
    return fail(Code::InvalidValue, concat("kernel '", kernel.name, "' is launched with ", why),
                FaultKind::LaunchLimit);
  };
  if (!fits(shape.grid, kMaxGrid))
    return refuse(concat("a grid of ", shape.grid, "; the limits are 1 and ", kMaxGrid));
  if (!fits(shape.block, kMaxBlock) || shape.block.volume() > maxThreads(kernel))
    return refuse(concat("a block of ", shape.block, "; it takes from 1 to ", maxThreads(kernel),
                         " threads, within ", kMaxBlock));
  if (Dim3 required = kernel.rules.requiredThreads.value_or(shape.block); required != shape.block)
    return refuse(concat("a block of ", shape.block, "; it requires ", required));
  if (shape.dynamicSharedBytes > function.maxDynamicSharedBytes)
    return refuse(concat(shape.dynamicSharedBytes,
                         " bytes of dynamic shared memory; it has opted in to ",
                         function.maxDynamicSharedBytes));
  return checkCluster(function, shape);
}

Code Machine::checkCluster(const Function &function, LaunchShape &shape) {
  const syntax::LaunchRules &rules = function.kernel->rules;
  auto refuse = [&](const std::string &why) {
    return fail(Code::InvalidClusterSize,
                concat("kernel '", function.kernel->name, "' is launched with a cluster of ",
                       shape.cluster, "; ", why),
                FaultKind::LaunchLimit);
  };
  if (rules.requiredCluster) {
    if (shape.explicitCluster && shape.cluster != *rules.requiredCluster)
      return refuse(concat("it requires ", *rules.requiredCluster));
    shape.cluster = *rules.requiredCluster;
    shape.explicitCluster = true;
  }
  if (!shape.explicitCluster)
    return rules.needsCluster ? refuse("it requires the size to be given") : Code::Success;
  if (options_.card.major < 9)
    return refuse("the card has no clusters");
  unsigned most =
      std::min(function.allowsLargeClusters ? kMaxClusterBlocks : kPortableClusterBlocks,
               rules.maxClusterBlocks.value_or(kMaxClusterBlocks));
  Dim3 size = shape.cluster, grid = shape.grid;
  if (!fits(size, {most, most, most}) || size.volume() > most)
    return refuse(concat("it takes from 1 to ", most, " blocks"));
  if (grid.x % size.x != 0 || grid.y % size.y != 0 || grid.z % size.z != 0)
    return refuse(concat("that does not divide the grid of ", grid));
  return Code::Success;
}

Code Machine::launchKernel(FunctionHandle function, unsigned gridX, unsigned gridY, unsigned gridZ,
                           unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                           StreamHandle stream, void **parameters, void **extra) {
  LaunchConfig config{{gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, stream};
  return launchKernelEx(&config, function, parameters, extra);
}

Code Machine::launchKernelEx(const LaunchConfig *config, FunctionHandle handle, void **parameters,
                             void **extra) {
  ContextHandle context = nullptr;
  NF_SIM_CHECK(streamGetCtx(config->stream, &context));
  Node node{.shape = {config->grid, config->block, {}, false, config->sharedBytes},
            .context = contexts_[context].id};
  for (unsigned i = 0; i < config->attributeCount; ++i) {
    if (config->attributes[i].id != cuda::LaunchAttributeId::ClusterDimension)
      return fail(Code::InvalidValue, "the launch attribute is not simulated");
    node.shape.cluster = config->attributes[i].clusterDim;
    node.shape.explicitCluster = true;
  }
  NF_SIM_CHECK(bindLaunch(handle, parameters, extra, node));
  return enqueue(config->stream, std::move(node));
}

Code Machine::bindLaunch(FunctionHandle handle, void **parameters, void **extra, Node &node) {
  Function *function = find(functions_, handle);
  if (!function)
    return Code::InvalidHandle;
  const Kernel &kernel = *function->kernel;
  if (function->context != node.context)
    return fail(Code::InvalidHandle, concat("kernel '", kernel.name,
                                            "' was loaded in another context than the stream's"));
  if (extra || (!parameters && !kernel.parameters.empty()))
    return fail(Code::InvalidValue, "pass a pointer to each parameter; `extra` is not simulated");

  LaunchRequest request{function->module, &kernel, node.shape, {}, function->context};
  NF_SIM_CHECK(checkLaunch(*function, request.shape));
  for (const Extent &parameter : kernel.parameters) {
    request.parameters.resize(parameter.end());
    std::copy_n(static_cast<const std::byte *>(*parameters++), parameter.bytes,
                request.parameters.data() + parameter.begin);
  }
  node.work = [this, request = std::move(request)] { return runLaunch(request); };
  return Code::Success;
}

Code Machine::runLaunch(const LaunchRequest &request) {
  const auto due = injections_.waiting.extract(++injections_.launches);
  if (due && due.mapped().kind == Injection::Kind::Refuse)
    return fail(Code::LaunchOutOfResources, "the refusal was injected", FaultKind::Injected);
  if (due && due.mapped().kind == Injection::Kind::LoseContext) {
    injections_.isContextLost = true;
    return admit("launchKernelEx");
  }

  Launch launch(request, options_, ranges_);
  if (due)
    launch.global().noteWritesTo(due.mapped().range);
  std::optional<Fault> fault;
  {
    Unlocked unlocked(mutex_);
    fault = launch.run();
    launch.global().corruptNotedWrites();
  }
  if (fault)
    return fail(codeOf(fault->kind), fault->message, fault->kind);
  if (auto &counts = thread().counts)
    counts->push_back(std::move(launch.counts()));
  return Code::Success;
}

} // namespace nf::sim
