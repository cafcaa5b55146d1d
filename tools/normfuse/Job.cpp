#include "Job.h"

#include "normfuse/IO/Elements.h"

#include "llvm/ADT/StringExtras.h"

namespace nf::tool {
namespace {

Result<Kernel> makeKernel(const Module &module, const CallText &call, const Device &device,
                          const BuildOptions &options) {
  NF_ASSIGN(info, device.info());
  if (options.target.target == info.target)
    return module.tuned(options.target.schedule, options.target.cpu)
        .withPrecision(options.target.precision)
        .withTape(options.target.tape)
        .kernel(call.function, device);
  NF_ASSIGN(types, typesOf(module, call));
  Bundle bundle;
  NF_TRY(module.addToBundle(bundle, call.function, types, options));
  return bundle.kernel(call.function, device);
}

} // namespace

Result<Job> Job::create(const Module &module, const CallText &call, const Device &device,
                        const BuildOptions &options, uint64_t seed) {
  NF_ASSIGN(hostArguments, loadArguments(module, call, seed));
  NF_ASSIGN(kernel, makeKernel(module, call, device, options));
  NF_ASSIGN(arguments, hostArguments.on(device));
  NF_ASSIGN(results, kernel.allocateResults(arguments.arguments));
  Job job(kernel);
  job.differentiable_ = options.gradients;
  job.seed_ = seed;
  job.hostArguments_ = hostArguments;
  job.arguments_ = arguments;
  job.results_ = results;
  for (const NamedTensor &result : results)
    job.resultViews_.emplace_back(result.tensor);
  NF_ASSIGN(plan, kernel.function().prepare({arguments.arguments}, device));
  if (!plan->indexRanges().empty()) {
    drawIndices(*plan, kernel.function().parameters(), call, hostArguments, seed);
    NF_ASSIGN(drawn, hostArguments.on(device));
    job.arguments_ = drawn;
  }
  job.isDifferentiable_ = plan->variant().isResultDifferentiable;
  for (size_t i = 0; i < arguments.arguments.size(); ++i)
    if (contains(plan->updatedArguments(), i))
      job.states_[i] = Tensor();
  NF_TRY(job.resetStates());
  return job;
}

bool Job::isOfCache(const NamedTensor &gradient) const {
  const Function &function = kernel_.function();
  return function.parameters()[*function.positionOf(gradient.name)].isCache;
}

Status Job::resetStates() {
  NF_TRY(kernel_.device().synchronize());
  for (auto &[position, state] : states_) {
    NF_ASSIGN(copy, Tensor::upload(kernel_.device(), hostArguments_.arguments[position].tensor));
    arguments_.arguments[position] = state = copy;
  }
  for (NamedTensor &gradient : gradients_) {
    if (!isOfCache(gradient))
      continue;
    NF_ASSIGN(zeros, Tensor::allocate(Device::cpu(), gradient.tensor));
    io::forEachElement(zeros, [&](char *at) { storeElement(zeros.dtype, at, 0); });
    NF_ASSIGN(copy, Tensor::upload(kernel_.device(), zeros));
    gradient.tensor = copy;
  }
  return {};
}

Status Job::differentiate(std::span<const Assignment> cotangents) {
  hostCotangents_.arguments.resize(results_.size());
  for (const Assignment &given : cotangents) {
    auto result = std::ranges::find(results_, given.name, &NamedTensor::name);
    if (result == results_.end()) {
      auto names = llvm::map_range(results_, [](const NamedTensor &r) { return r.name; });
      return invalidArgument("--grad: there is no result '" + given.name + "'; " +
                             kernel_.function().name() + " returns " + llvm::join(names, ", "));
    }
    Argument &cotangent = hostCotangents_.arguments[result - results_.begin()];
    if (cotangent.isTensor())
      return invalidArgument("--grad: '" + given.name + "' is given twice");
    NF_ASSIGN(tensor, loadTensor(given, seed_ + 1));
    cotangent = tensor;
    hostCotangents_.owners.push_back(tensor);
  }
  return allocateBackward();
}

Status Job::differentiateAtRandom() {
  if (!llvm::is_contained(isDifferentiable_, true))
    return {};
  for (size_t i = 0; i < results_.size(); ++i) {
    if (!isDifferentiable_[i]) {
      hostCotangents_.arguments.emplace_back();
      continue;
    }
    TensorView like = results_[i].tensor;
    like.dtype = isQuantised(like.dtype) ? DType::F32 : like.dtype;
    NF_ASSIGN(tensor, randomTensor(like, results_[i].name, seed_ + 1));
    hostCotangents_.add(tensor);
  }
  return allocateBackward();
}

Status Job::allocateBackward() {
  NF_ASSIGN(cotangents, hostCotangents_.on(kernel_.device()));
  NF_ASSIGN(pullback, runForward(Buffer()));
  NF_ASSIGN(gradients, pullback.allocateGradients(cotangents.arguments));
  NF_ASSIGN(tape, Buffer::allocate(kernel_.device(), pullback.plan().tapeBytes()));
  cotangents_ = cotangents;
  gradients_ = gradients;
  tape_ = tape;
  return resetStates(); // It waits too, before the pullback frees its own tape.
}

Result<Pullback> Job::runForward(const Buffer &tape) const {
  Resources resources;
  resources.tape = {tape.data(), tape.bytes()};
  return kernel_.forward(arguments_.arguments, resultViews_, differentiable(), resources);
}

Status Job::forward() const { return kernel_.call(arguments_.arguments, resultViews_); }

Status Job::forwardAndBackward() const {
  NF_ASSIGN(pullback, runForward(tape_));
  llvm::SmallVector<Gradient> gradients;
  for (const NamedTensor &gradient : gradients_)
    gradients.push_back({gradient.name, gradient.tensor, isOfCache(gradient)});
  return pullback.backward(cotangents_.arguments, gradients);
}

Result<std::vector<NamedTensor>> Job::outputs() const {
  std::vector<NamedTensor> outputs = results_;
  for (const auto &[position, state] : states_)
    outputs.push_back({"state." + kernel_.function().parameters()[position].name, state});
  for (const NamedTensor &gradient : gradients_)
    outputs.push_back({"grad." + gradient.name, gradient.tensor});
  if (kernel_.device().usesHostMemory())
    return outputs;
  for (NamedTensor &output : outputs) {
    NF_ASSIGN(copy, Tensor::download(kernel_.device(), output.tensor));
    output.tensor = copy;
  }
  return outputs;
}

Result<Explanation> Job::explain() const {
  return kernel_.explain(arguments_.arguments, differentiable());
}

} // namespace nf::tool
