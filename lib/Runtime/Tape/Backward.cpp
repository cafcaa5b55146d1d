#include "Backward.h"

#include "normfuse/Runtime/Binding.h"

#include <algorithm>
#include <utility>

namespace nf::tape {
namespace {

/// `buffer`, which has the strides of `from`, as the same memory is seen by `to`.
TensorView follow(TensorView buffer, const TensorView &from, const TensorView &to) {
  if (!from.isLaidOutAs(to))
    buffer.setShape(to.shape(), to.steps());
  return buffer;
}

bool haveSameStrides(TensorView a, const TensorView &b) {
  a.dtype = b.dtype;
  return a.isLaidOutAs(b);
}

/// One walk from the last entry to the first.
class Pass {
public:
  struct Root {
    size_t block;
    Item cotangent; ///< Of the block's own view.
  };

  explicit Pass(Recording &recording) : recording_(recording), blocks_(recording.blocks) {}

  /// Gives the roots that are left for another pass. A cotangent is the caller's, so nothing can be
  /// added to it; a root that gets a second gradient waits instead.
  Result<std::vector<Root>> run(std::span<const Root> roots) {
    for (const Root &root : roots) {
      release(root.block);
      blocks_[root.block].gradient = {root.cotangent, true, true, true};
    }
    for (size_t cache : recording_.caches) {
      blocks_[cache].gradient = {};
      blocks_[cache].pendingRows = 0;
    }
    for (size_t index = recording_.entries.size(); index-- > 0;)
      if (recording_.entries[index].kind == Entry::Kind::Forward)
        if (Status status = visit(index); !status)
          return Status(status.code(), recording_.describe(index) + ": " + status.message());
    return std::move(waiting_);
  }

private:
  void release(size_t block) {
    if (Block::Sum &sum = blocks_[block].gradient; sum.isBorrowed)
      waiting_.push_back({block, std::exchange(sum, {}).buffer});
  }

  Status visit(size_t index) {
    const Entry &forward = recording_.entries[index];
    Items cotangents(forward.outputs.size());
    for (size_t i = 0; i < cotangents.size(); ++i)
      cotangents.set(i,
                     std::exchange(blocks_[forward.outputs.origins[i].block].gradient, {}).buffer);
    auto cacheOf = [&](const Plan::Append &append) -> Block & {
      return blocks_[forward.arguments.origins[append.parameter].block];
    };
    auto isPending = [&](const Plan::Append &append) {
      return append.begin < cacheOf(append).pendingRows;
    };
    if (forward.gradients == 0 || (std::ranges::none_of(cotangents.values, &Argument::isTensor) &&
                                   std::ranges::none_of(forward.plan->appends(), isPending)))
      return {};
    for (const Plan::Append &append : forward.plan->appends())
      cacheOf(append).pendingRows = append.begin;

    // One call cannot write a buffer twice, so a tensor that was passed twice takes two.
    for (ParameterSet left = forward.gradients; left != 0;) {
      ParameterSet wanted = 0;
      std::set<size_t> taken;
      for (size_t i = 0; i < forward.arguments.size(); ++i)
        if (contains(left, i) && taken.insert(forward.arguments.origins[i].block).second)
          wanted |= only(i);
      if (wanted != left && !forward.plan->appends().empty())
        return invalidArgument(
            "a call with a Cache cannot take one tensor twice, if it has a gradient");
      NF_TRY(differentiate(index, cotangents, wanted));
      left &= ~wanted;
    }
    return {};
  }

  /// Where the gradient of an argument goes.
  Result<Item> bufferFor(const Item &argument) {
    release(argument.origin.block);
    Block &block = blocks_[argument.origin.block];
    Item &buffer = block.gradient.buffer;
    if (!buffer.value.isTensor()) {
      TensorView like = denseLike(block.view);
      if (block.kind == Block::Kind::Cache)
        like.dtype = usualCacheGradientType(like.dtype);
      buffer = recording_.allocate(like);
      blocks_.back().isKept = block.kind == Block::Kind::Parameter;
    }
    const TensorView &view = argument.value.tensor;
    if (!view.isLaidOutAs(block.view) && !haveSameStrides(buffer.value.tensor, block.view))
      return invalidArgument(block.name + " is reshaped, so its gradient must have its strides");
    return Item{follow(buffer.value.tensor, block.view, view), buffer.origin};
  }

  Status differentiate(size_t index, const Items &cotangents, ParameterSet wanted) {
    const Entry &forward = recording_.entries[index];
    const size_t count = forward.arguments.size();
    Entry entry{.kind = Entry::Kind::Backward,
                .name = forward.name,
                .arguments = forward.arguments,
                .outputs = Items(count),
                .cotangents = cotangents,
                .function = forward.function,
                .forward = forward.plan,
                .gradients = wanted,
                .settings = forward.settings,
                .saved = forward.saved};
    ParameterSet hasValue = 0;
    for (size_t i = 0; i < count; ++i) {
      if (!contains(wanted, i))
        continue;
      NF_ASSIGN(buffer, bufferFor(forward.arguments[i]));
      entry.outputs.set(i, buffer);
      Block::Sum &sum = blocks_[forward.arguments.origins[i].block].gradient;
      hasValue |= sum.hasValue ? only(i) : 0;
      // Only a buffer that is added to may have another type or layout.
      if (forward.function->parameters()[i].isCache ||
          !buffer.value.tensor.isLaidOutAs(denseLike(forward.arguments.values[i].tensor)))
        entry.accumulated |= only(i);
      sum.hasValue = sum.isReached = true;
    }
    entry.accumulated |= hasValue;

    if (Status exact = prepare(entry); !exact) {
      NF_TRY(widen(entry, forward));
      if (!prepare(entry))
        return exact;
    }
    for (size_t i = 0; i < count; ++i)
      if (contains(entry.accumulated & ~hasValue, i))
        NF_TRY(recording_.appendZero(entry.outputs[i]));
    NF_TRY(checkSaved(entry, index));
    recording_.append(std::move(entry));
    return {};
  }

  Status prepare(Entry &entry) const {
    NF_ASSIGN(plan, entry.function->prepare(entry.call(), recording_.device));
    entry.plan = plan;
    return {};
  }

  /// A bundle has programs only for every gradient, from every cotangent, with all or none added.
  Status widen(Entry &entry, const Entry &forward) {
    const Variant &variant = forward.plan->variant();
    for (size_t i = 0; i < entry.outputs.size(); ++i)
      if (contains(variant.differentiable & ~entry.gradients, i))
        entry.outputs.set(i, recording_.allocate(denseLike(entry.arguments.values[i].tensor)));
    entry.gradients = variant.differentiable;
    entry.accumulated = entry.accumulated != 0 ? entry.gradients : 0;
    for (size_t i = 0; i < entry.cotangents.size(); ++i) {
      if (entry.cotangents.values[i].isTensor() || !variant.isResultDifferentiable[i])
        continue;
      TensorView zeros = forward.outputs.values[i].tensor;
      zeros.dtype = usualCotangentType(zeros.dtype, variant.signature);
      entry.cotangents.set(i, recording_.allocate(zeros));
      NF_TRY(recording_.appendZero(entry.cotangents[i]));
    }
    return {};
  }

  Status checkSaved(const Entry &entry, size_t forward) const {
    for (size_t i = 0; i < entry.arguments.size(); ++i) {
      if (!contains(entry.plan->readArguments(), i))
        continue;
      if (size_t culprit = recording_.changedAfter(forward, i); culprit != kNone)
        return invalidArgument("its backward pass needs " + entry.function->parameters()[i].name +
                               ", which " + recording_.describe(culprit) + " changes before then");
    }
    return {};
  }

  Recording &recording_;
  std::deque<Block> &blocks_;
  std::vector<Root> waiting_;
};

Result<Pass::Root> resolve(Recording &recording, const Tape::Root &root) {
  NF_ASSIGN(result, recording.itemOf(root.result, "the result"));
  NF_ASSIGN(cotangent, recording.resolve(root.cotangent, "the cotangent"));
  if (!result.origin.needsGradient || !recording.isPooled(result.origin))
    return invalidArgument(root.result.name() +
                           " was not computed from a parameter with gradients on");
  const TensorView &view = result.value.tensor, &own = recording.blocks[result.origin.block].view;
  TensorView &given = cotangent.value.tensor;
  if (!cotangent.value.isTensor() || !std::ranges::equal(given.shape(), view.shape()))
    return invalidArgument("the cotangent of " + root.result.name() +
                           " must be a tensor with the shape of " + view.str());
  if (!view.isLaidOutAs(own) && !haveSameStrides(given, view))
    return invalidArgument("the cotangent of a reshaped result must have its strides");
  given = follow(given, view, own);
  return Pass::Root{result.origin.block, cotangent};
}

} // namespace

Status appendBackward(Recording &recording, List<Tape::Root> given) {
  std::vector<Pass::Root> roots;
  for (const Tape::Root &root : given) {
    NF_ASSIGN(resolved, resolve(recording, root));
    roots.push_back(resolved);
  }
  while (!roots.empty()) {
    NF_ASSIGN(waiting, Pass(recording).run(roots));
    roots = std::move(waiting);
  }
  // The caller's buffer must not keep the gradient of an earlier step.
  for (size_t block : recording.parameters)
    if (Block::Sum &sum = recording.blocks[block].gradient;
        sum.buffer.value.isTensor() && !std::exchange(sum.hasValue, true))
      NF_TRY(recording.appendZero(sum.buffer));
  return {};
}

} // namespace nf::tape
