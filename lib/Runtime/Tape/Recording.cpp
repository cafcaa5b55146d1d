#include "Recording.h"

#include "../DeviceBackend.h"

#include <algorithm>
#include <atomic>

namespace nf::tape {
namespace {

uint64_t nextId() {
  static std::atomic<uint64_t> count;
  return ++count;
}

bool isSameView(const TensorView &a, const TensorView &b) {
  return a.data == b.data && a.isLaidOutAs(b);
}

bool shareMemory(const TensorView &a, const TensorView &b) {
  const TensorView::Extent inA = *a.extent(), inB = *b.extent();
  const intptr_t distance = reinterpret_cast<intptr_t>(b.data) - reinterpret_cast<intptr_t>(a.data);
  return inA.bytes() != 0 && inB.bytes() != 0 && inA.begin < distance + inB.end &&
         distance + inB.begin < inA.end;
}

Status checkView(const TensorView &view, const std::string &role) {
  if (!view.extent())
    return invalidArgument(role + " has more than " + std::to_string(kMaxRank) +
                           " axes or a negative size, or is too large");
  if (!view.data && bytesOf(view) != 0)
    return invalidArgument(role + " has no memory");
  return {};
}

Status requireDense(const Item &item, const std::string &role) {
  if (!item.value.isTensor() || !isDense(item.value.tensor))
    return invalidArgument(role + " must be a dense tensor");
  return {};
}

Plan::Append appendOf(const Plan &plan, size_t parameter) {
  auto found = std::ranges::find(plan.appends(), parameter, &Plan::Append::parameter);
  return found != plan.appends().end() ? *found : Plan::Append{parameter, 0, INT64_MAX};
}

} // namespace

Recording::Recording(Device device) : device(std::move(device)), id_(nextId()) {}

std::string Recording::labelled(const std::string &name) const {
  return label.empty() ? name : label + ": " + name;
}

std::string Recording::describe(size_t entry) const {
  return "entry " + std::to_string(entry) + " (" + entries[entry].name +
         (entries[entry].kind == Entry::Kind::Backward ? ", backward)" : ")");
}

Variable Recording::variableOf(const Item &item, std::string name) {
  Variable variable;
  variable.recording_ = id_;
  variable.block_ = item.origin.block;
  variable.view_ = item.value.tensor;
  variable.needsGradient_ = item.origin.needsGradient;
  variable.name_ = std::move(name);
  variable.problem_.clear();
  if (isPooled(item.origin)) {
    std::weak_ptr<const void> &holders = blocks[item.origin.block].holders;
    holders = variable.hold_ = holders.expired() ? std::make_shared<char>() : holders.lock();
  }
  return variable;
}

size_t Recording::findParameter(const TensorView &view) const {
  auto found = std::ranges::find_if(
      parameters, [&](size_t block) { return isSameView(blocks[block].view, view); });
  return found == parameters.end() ? kNone : *found;
}

Result<Item> Recording::itemOf(const Variable &variable, const std::string &role) const {
  if (!variable.isTensor())
    return invalidArgument(role + " is " + variable.problem_);
  if (variable.recording_ != id_)
    return invalidArgument(role + " is from another tape, or from before clear()");
  return Item{variable.view_, {variable.block_, variable.needsGradient_}};
}

Result<Item> Recording::resolve(const Input &input, const std::string &role) {
  if (const auto *variable = std::get_if<Variable>(&input.value))
    return itemOf(*variable, role);
  if (const auto *scalar = std::get_if<Scalar>(&input.value)) {
    if (scalar->get().isTensor())
      return invalidArgument(role + " is a Scalar that holds a tensor");
    return Item{scalar->get()};
  }
  const Argument &argument = *std::get_if<Argument>(&input.value);
  if (!argument.isTensor())
    return Item{argument};
  NF_TRY(checkView(argument.tensor, role));
  if (argument.constant)
    return Item{argument};
  if (size_t block = findParameter(argument.tensor); block != kNone)
    return Item{argument, {block, true}};
  if (!hasGradients)
    return Item{argument};
  // Either of these would leave a part of the parameter's gradient out, with no sign.
  for (size_t block : parameters)
    if (shareMemory(blocks[block].view, argument.tensor))
      return invalidArgument(role + " is another view of " + blocks[block].name +
                             ", whose gradient would miss this use; take the view in the function");
  plainViews_.push_back(argument.tensor);
  return Item{argument};
}

Result<Variable> Recording::parameter(const TensorView &tensor, const Gradient *gradient) {
  NF_TRY(checkView(tensor, "a parameter"));
  std::string name =
      "the parameter " + (gradient ? std::string(gradient->parameter) : tensor.str());
  if (floatTensorsOf(std::array{Argument(tensor)}) == 0 || isQuantised(tensor.dtype))
    return invalidArgument(name + " is not a float tensor, so it has no gradient");
  if (size_t known = findParameter(tensor); known != kNone) {
    if (gradient)
      return invalidArgument(name + " is already a parameter, with a place for its gradient");
    return variableOf({tensor, {known, true}}, blocks[known].name);
  }
  if (std::ranges::any_of(plainViews_, [&](const auto &view) { return shareMemory(view, tensor); }))
    return invalidArgument(name + " was used before it was declared, with no gradient");

  Block block{Block::Kind::Parameter, tensor, /*needsGradient=*/true};
  block.name = name;
  if (gradient) {
    const TensorView &buffer = gradient->buffer;
    const std::string role = "the gradient of " + name;
    NF_TRY(checkView(buffer, role));
    if (!std::ranges::equal(buffer.shape(), tensor.shape()))
      return invalidArgument(role + " is " + buffer.str() + ", but the parameter is " +
                             tensor.str());
    for (size_t other : parameters)
      if (const Item &taken = blocks[other].gradient.buffer;
          taken.value.isTensor() && overlap(taken, {buffer}))
        return invalidArgument(role + " overlaps that of " + blocks[other].name);
    block.gradient = {{buffer}, gradient->isAdded, gradient->isAdded};
  }
  parameters.push_back(blocks.size());
  blocks.push_back(std::move(block));
  return variableOf({tensor, {parameters.back(), true}}, std::move(name));
}

Variable Recording::gradient(const Input &parameter) const {
  size_t block = kNone;
  if (const auto *argument = std::get_if<Argument>(&parameter.value))
    block =
        argument->isTensor() && argument->tensor.extent() ? findParameter(argument->tensor) : kNone;
  else if (const auto *given = std::get_if<Variable>(&parameter.value))
    block = given->recording_ == id_ ? findParameter(given->view_) : kNone;
  if (block == kNone)
    return Variable::missing("the gradient of something that is not a parameter of the tape");
  const Block::Sum &sum = blocks[block].gradient;
  if (!sum.isReached)
    return Variable::missing("the gradient of " + blocks[block].name +
                             ", which no backward pass has reached");
  Variable variable;
  variable.recording_ = id_;
  variable.block_ = sum.buffer.origin.block;
  variable.view_ = sum.buffer.value.tensor;
  variable.name_ = "the gradient of " + blocks[block].name;
  return variable;
}

Item Recording::allocate(const TensorView &like) {
  Block &block = blocks.emplace_back(Block{Block::Kind::Pooled, like});
  block.view.data = nullptr;
  return {block.view, {blocks.size() - 1}};
}

size_t Recording::allocateBytes(size_t bytes) {
  TensorView view(static_cast<void *>(nullptr), DType::I8, {static_cast<int64_t>(bytes)});
  return bytes == 0 ? kNone : allocate(view).origin.block;
}

bool Recording::overlap(const Item &a, const Item &b) const {
  if (isPooled(a.origin) || isPooled(b.origin))
    return a.origin.block == b.origin.block;
  return shareMemory(a.value.tensor, b.value.tensor);
}

size_t Recording::changedAfter(size_t entry, size_t parameter) const {
  const Item tensor = entries[entry].arguments[parameter];
  const int64_t rows = appendOf(*entries[entry].plan, parameter).end;
  auto later = std::ranges::upper_bound(writes_, entry, {}, &Write::entry);
  auto found = std::find_if(later, writes_.end(), [&](const Write &write) {
    const bool isPastRows =
        write.firstRow >= rows && isSameView(write.tensor.value.tensor, tensor.value.tensor);
    return !isPastRows && overlap(write.tensor, tensor);
  });
  return found == writes_.end() ? kNone : found->entry;
}

Status Recording::checkWritable(const Item &tensor, const std::string &role) const {
  if (tensor.value.tensor.isReadOnly)
    return invalidArgument(role + " is read-only");
  if (isPooled(tensor.origin) && blocks[tensor.origin.block].needsGradient)
    return invalidArgument(role + " is a result with a gradient, so it cannot change in place");
  return {};
}

Status Recording::checkReach(const TensorView &view, const std::string &role) const {
  if (view.data && bytesOf(view) != 0 && device.backend().isOutOfReach(view.data))
    return invalidArgument(role + " is not in memory that " + device.name() + " can reach");
  return {};
}

void Recording::append(Entry entry) {
  const size_t index = entries.size();
  auto use = [&](size_t block) {
    if (block == kNone)
      return;
    blocks[block].first = std::min(blocks[block].first, index);
    blocks[block].last = index;
  };
  if (entry.plan)
    entry.workspace = allocateBytes(entry.plan->workspaceBytes());
  use(entry.saved);
  use(entry.workspace);
  for (const Origin &origin : entry.cotangents.origins)
    use(origin.block);

  const bool isBackward = entry.kind == Entry::Kind::Backward;
  const ParameterSet used = isBackward ? entry.plan->readArguments() : ~ParameterSet{0};
  for (size_t i = 0; i < entry.arguments.size(); ++i) {
    if (contains(used, i))
      use(entry.arguments.origins[i].block);
    if (entry.plan && contains(entry.plan->updatedArguments(), i))
      writes_.push_back({index, entry.arguments[i], appendOf(*entry.plan, i).begin});
  }
  for (size_t i = 0; i < entry.outputs.size(); ++i) {
    const Origin &origin = entry.outputs.origins[i];
    use(origin.block);
    // No call can have saved a new result, or the gradient of one.
    const bool mayBeSaved = !entry.plan || !isPooled(origin) || blocks[origin.block].isKept;
    if (entry.outputs.values[i].isTensor() && mayBeSaved)
      writes_.push_back({index, entry.outputs[i]});
  }
  entries.push_back(std::move(entry));
}

Status Recording::readArguments(const Kernel &kernel, List<Input> inputs, Entry &entry) {
  const std::vector<Parameter> &declared = kernel.function().parameters();
  std::vector<Argument> given(inputs.size());
  entry.arguments = Items(declared.size());
  for (size_t i = 0; i < std::min(inputs.size(), declared.size()); ++i) {
    NF_ASSIGN(item, resolve(inputs[i], declared[i].name));
    given[i] = item.value;
    entry.arguments.origins[i] = item.origin;
    if (const auto *scalar = std::get_if<Scalar>(&inputs[i].value))
      entry.settings.push_back({i, *scalar});
  }
  NF_TRY(kernel.complete(given, entry.arguments.values));
  for (const Entry::Setting &setting : entry.settings)
    if (!isRuntimeScalar(entry.arguments.values[setting.position].form()))
      return invalidArgument(declared[setting.position].name +
                             " is not a run-time number, so it cannot be a Scalar");
    else if (declared[setting.position].kind == Parameter::Kind::Index)
      return invalidArgument(
          declared[setting.position].name +
          " is an Index, so it cannot be a Scalar; record again for a new value");
  return {};
}

/// A Cache carries gradients from the first step that has any.
Status Recording::followCaches(Entry &entry) {
  const std::vector<Parameter> &declared = entry.function->parameters();
  std::map<size_t, size_t> known; // By position.
  for (size_t i = 0; i < std::min(declared.size(), kMaxParameters); ++i) {
    const Item item = entry.arguments[i];
    if (!item.value.isTensor())
      continue;
    auto found = std::ranges::find_if(
        caches, [&](size_t block) { return isSameView(blocks[block].view, item.value.tensor); });
    if (!declared[i].isCache && found != caches.end())
      return invalidArgument(declared[i].name + " is " + blocks[*found].name +
                             ", whose gradient would miss this use");
    for (size_t block : caches)
      if (!isPooled(item.origin) && shareMemory(blocks[block].view, item.value.tensor) &&
          !isSameView(blocks[block].view, item.value.tensor))
        return invalidArgument(declared[i].name + " is another view of " + blocks[block].name +
                               ", whose gradient would miss this use");
    if (declared[i].isCache && item.origin.block != kNone)
      return invalidArgument(declared[i].name +
                             " is a Cache, so it cannot be a parameter or a result");
    if (declared[i].isCache)
      known[i] = found != caches.end() ? *found : kNone;
  }
  if (entry.gradients == 0 &&
      std::ranges::all_of(known, [](auto cache) { return cache.second == kNone; }))
    return {};
  for (auto [position, block] : known) {
    if (block == kNone) {
      caches.push_back(block = blocks.size());
      blocks.push_back({Block::Kind::Cache, entry.arguments.values[position].tensor, true});
      blocks.back().name = "the Cache " + declared[position].name;
    }
    entry.arguments.origins[position] = {block, true};
    entry.gradients |= only(position);
  }
  return {};
}

Result<Variable> Recording::call(const Kernel &kernel, List<Input> inputs) {
  if (kernel.device() != device)
    return invalidArgument("the kernel is for another device (" + kernel.device().name() +
                           ") than the tape (" + device.name() + ")");
  Function &function = kernel.function();
  Entry entry{.name = labelled(function.name()), .function = kernel.sharedFunction()};
  NF_TRY(readArguments(kernel, inputs, entry));
  for (size_t i = 0; i < std::min(entry.arguments.size(), kMaxParameters); ++i)
    entry.gradients |= hasGradients && entry.arguments.origins[i].needsGradient ? only(i) : 0;
  entry.gradients &= function.differentiable(entry.arguments.values);

  if (hasGradients)
    NF_TRY(followCaches(entry));
  NF_ASSIGN(plan, function.prepare(entry.call(), device));
  for (size_t i = 0; i < entry.arguments.size(); ++i)
    if (contains(plan->updatedArguments(), i))
      NF_TRY(checkWritable(entry.arguments[i], function.parameters()[i].name));
  entry.plan = plan;
  entry.saved = allocateBytes(plan->tapeBytes());
  entry.outputs = Items(plan->outputs().size());

  Variable all;
  for (const Plan::Output &output : plan->outputs()) {
    Item result = allocate(output.view);
    blocks.back().needsGradient = result.origin.needsGradient =
        entry.gradients != 0 && plan->variant().isResultDifferentiable[output.index];
    entry.outputs.set(output.index, result);
    all.results_.push_back(variableOf(result, output.label));
    all.name_ += (all.name_.empty() ? "" : ", ") + output.label;
  }
  append(std::move(entry));
  if (all.results_.size() == 1)
    return all.results_.front();
  all.problem_ = "all the results of " + function.name() + " (" + all.name_ + "); pick one with []";
  return all;
}

Result<Variable> Recording::reshape(const Input &input, List<int64_t> sizes,
                                    List<int64_t> strides) {
  NF_ASSIGN(item, resolve(input, "the tensor"));
  NF_TRY(requireDense(item, "the tensor"));
  const TensorView old = item.value.tensor;
  TensorView &view = item.value.tensor;
  if (strides.empty() && !old.isLaidOutAs({old.data, old.dtype, old.shape()}))
    return invalidArgument("the tensor is not row-major, so the new strides must be given");
  view.setShape(sizes, strides);
  if (!isDense(view) || view.elementCount() != old.elementCount())
    return invalidArgument("the new sizes and strides do not cover the elements of " + old.str());
  return variableOf(item, "a view");
}

Result<Variable> Recording::pinned(const Variable &result, std::string_view name) {
  NF_ASSIGN(item, itemOf(result, "the result"));
  const size_t index = isPooled(item.origin) ? blocks[item.origin.block].first : kNone;
  if (index == kNone || entries[index].kind != Entry::Kind::Forward)
    return invalidArgument(result.name() + " is not the result of a call");
  NF_ASSIGN(found, entries[index].plan->findPinned(name));
  Item copy = allocate(found.view);
  Entry entry{Entry::Kind::Copy, labelled("pinned " + found.name), Items(1), Items(1)};
  entry.arguments.set(0, {found.view, {.block = entries[index].saved, .offset = found.offset}});
  entry.outputs.set(0, copy);
  append(std::move(entry));
  return variableOf(copy, found.name);
}

Status Recording::copy(const Input &from, const Input &to) {
  NF_ASSIGN(source, resolve(from, "the source"));
  NF_ASSIGN(target, resolve(to, "the target"));
  NF_TRY(requireDense(source, "the source"));
  if (!target.value.isTensor() || !target.value.tensor.isLaidOutAs(source.value.tensor))
    return invalidArgument("the target must be " + source.value.tensor.str() +
                           ", with the strides of the source");
  if (overlap(source, target))
    return invalidArgument("the target overlaps the source");
  NF_TRY(checkWritable(target, "the target"));
  NF_TRY(checkReach(source.value.tensor, "the source"));
  NF_TRY(checkReach(target.value.tensor, "the target"));
  Entry entry{Entry::Kind::Copy, labelled("copy"), Items(1), Items(1)};
  entry.arguments.set(0, source);
  entry.outputs.set(0, target);
  append(std::move(entry));
  return {};
}

Status Recording::zero(const Input &tensor) {
  NF_ASSIGN(item, resolve(tensor, "the tensor"));
  return appendZero(item);
}

Status Recording::appendZero(const Item &tensor) {
  const std::string role = "a tensor that is set to zero";
  NF_TRY(requireDense(tensor, role));
  NF_TRY(checkWritable(tensor, role));
  NF_TRY(checkReach(tensor.value.tensor, role));
  Entry entry{Entry::Kind::Zero, labelled("zero"), Items(), Items(1)};
  entry.outputs.set(0, tensor);
  append(std::move(entry));
  return {};
}

} // namespace nf::tape
