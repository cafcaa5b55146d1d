#include "Caller.h"

#include "ConstantTensor.h"
#include "Interrupts.h"
#include "Placeholder.h"

#include "normfuse/Runtime/Scratch.h"

#include <algorithm>
#include <bit>

namespace nf::python {
namespace {

/// Shorter calls keep the GIL, since winning it back can take longer than they do.
constexpr int64_t kBytesWorthReleasingGIL = 256 << 10;
/// A longer tape is a tensor, which its library can count, offload and free early.
constexpr size_t kSmallTapeBytes = 4096;

/// The form of a tensor that stands for plain memory.
TensorView wordsFor(size_t bytes) {
  return {static_cast<void *>(nullptr), DType::F32, {static_cast<int64_t>((bytes + 3) / 4)}};
}

/// Reads the tensors of one call, which must all be in one place, and makes its outputs there.
class Tensors : public Home {
public:
  TensorView read(nb::handle tensor, std::string_view role, const std::string &name,
                  Library::Access access = Library::Access::Read) {
    auto refuse = [&](const std::string &why) { return Error(std::string(role) + name + why); };
    const Library *own = libraryOf(tensor);
    Borrowed borrowed;
    if (own) {
      if (Status status = own->borrow(tensor, access, borrowed); !status)
        throw refuse(" " + status.message());
    } else if (const Placeholder *placeholder = Placeholder::of(tensor)) {
      own = placeholder->library;
      borrowed = {placeholder->view, placeholder->place};
    } else {
      throw refuse(" must be a plain tensor, not " + typeNameOf(tensor));
    }
    if (Status status = admit(own, borrowed.place); !status)
      throw refuse(" " + status.message());
    if (borrowed.keeper.is_valid())
      exports_.push_back(std::move(borrowed.keeper));
    if (borrowed.copy.is_valid())
      copies_.push_back(std::move(borrowed.copy));
    return borrowed.view;
  }

  TensorView readSaved(nb::handle tensor, const std::string &name, const TensorView &before) {
    TensorView view = read(tensor, "", name);
    if (view.isLaidOutAs(before) || !std::ranges::equal(view.shape(), before.shape()))
      return view;
    return read(copies_.emplace_back(libraryOf(tensor)->restride(tensor, before)), "", name);
  }

  TensorView readCotangent(nb::handle tensor, const std::string &result) {
    constexpr std::string_view kRole = "the cotangent of ";
    TensorView view = read(tensor, kRole, result);
    if (view.dtype != DType::F8E4M3 && view.dtype != DType::F8E5M2)
      return view;
    return read(copies_.emplace_back(libraryOf(tensor)->widen(tensor)), kRole, result);
  }

  /// Nothing unless its elements are one run of memory.
  static Memory memoryOf(const TensorView &view) {
    return {view.data, isDense(view) ? static_cast<size_t>(view.extent()->bytes()) : 0};
  }

  Allocation allocateBytes(size_t bytes, Memory &memory) const {
    Allocation made = library->allocate(wordsFor(bytes), place);
    memory = {made.data, bytes};
    return made;
  }

  /// Makes the outputs that `outputs` lacks, puts them in `objects` too, and runs the plan.
  void run(const Plan &plan, Call &call, std::span<Argument> outputs, std::span<nb::object> objects,
           const Memory &tape) const {
    for (const Plan::Output &output : plan.outputs()) {
      if (outputs[output.index].isTensor())
        continue;
      Allocation made = library->allocate(output.view, place);
      outputs[output.index] = output.view;
      outputs[output.index].tensor.data = made.data;
      objects[output.index] = std::move(made.tensor);
    }
    call.outputs = outputs;

    Resources resources(place.card ? library->currentStream(*place.card) : nullptr);
    resources.tape = tape;
    // The library's allocator knows its streams and graphs.
    Allocation workspace;
    if (place.card && library->followsStream() && plan.workspaceBytes() != 0)
      workspace = allocateBytes(plan.workspaceBytes(), resources.workspace);

    auto launch = [&]() -> Status {
      NF_TRY(plan.run(call, resources));
      return place.card && !library->followsStream() ? plan.device().synchronize() : Status();
    };
    bool isShort =
        plan.device().kind() == Device::Kind::CPU && plan.bytesMoved() < kBytesWorthReleasingGIL;
    check(isShort ? launch() : withoutGIL(launch));
  }

private:
  std::vector<nb::ndarray<nb::ro>> exports_;
  std::vector<nb::object> copies_;
};

void markChanged(Objects tensors, ParameterSet changed) {
  for (; changed != 0; changed &= changed - 1) {
    nb::handle tensor = tensors[std::countr_zero(changed)];
    libraryOf(tensor)->markChanged(tensor);
  }
}

/// An entry of bytes may be a mask, whose rows end in padding that no kernel writes.
bool fillsTape(const Plan &plan, size_t bytes) {
  for (const Plan::Slot &slot : plan.slots())
    if (slot.home == Plan::Slot::Home::Tape && byteWidth(slot.operand->dtype) > 1)
      bytes -= slot.extent.bytes();
  return bytes == 0;
}

std::shared_ptr<const Plan> planOf(Function &function, const Call &call, const Device &device) {
  if (std::shared_ptr<const Plan> plan = function.lookup(call, device))
    return plan;
  return unwrap(interruptibly([&] { return function.prepare(call, device); }));
}

} // namespace

/// One forward call, from its objects to its results.
class Invocation {
public:
  Invocation(const Caller &caller, Objects objects)
      : caller_(caller), objects_(objects), arguments_(caller.function().parameters().size()) {
    const std::vector<Parameter> &parameters = caller.function().parameters();
    if (objects.size() != parameters.size())
      throw Error(caller.function().name() + " needs one argument for each parameter");
    for (size_t i = 0; i < parameters.size(); ++i)
      arguments_[i] = parameters[i].kind == Parameter::Kind::Tensor && !objects[i].is_none()
                          ? readTensor(objects[i], parameters[i])
                          : caller.binder_.readScalar(i, objects[i]);
    if (!tensors_.library)
      throw Error(caller.function().name() + " needs at least one tensor");
  }

  nb::object run(ParameterSet gradients) {
    prepare(gradients);
    Memory tape;
    if (tensors_.place.card ? plan_->tapeBytes() != 0 : plan_->tapeBytes() > kSmallTapeBytes) {
      tape_ = tensors_.allocateBytes(plan_->tapeBytes(), tape).tensor;
    } else if (plan_->tapeBytes() != 0) {
      smallTape_ = unwrap(Buffer::allocate(plan_->device(), plan_->tapeBytes()));
      tape = {smallTape_.data(), smallTape_.bytes()};
    }
    return launch(gradients, tape);
  }

  nb::object runOnto(ParameterSet gradients, nb::handle tensor) {
    prepare(gradients);
    Memory tape = Tensors::memoryOf(tensors_.read(tensor, "", "the tape", Library::Access::Write));
    // The tape is the caller's to see, so equal calls must leave equal bytes between its entries.
    if (!fillsTape(*plan_, tape.bytes))
      tensor.attr("zero_")();
    return launch(gradients, tape);
  }

  void prepare(ParameterSet gradients) {
    plan_ = planOf(*caller_.function_, Call{arguments_, gradients}, deviceToRunOn());
  }

  Record takeRecord(ParameterSet gradients) {
    Record record{caller_.function_,    std::move(plan_), tensors_.library,
                  tensors_.place,       gradients,        {},
                  std::move(smallTape_)};
    record.numbers.reserve(arguments_.size());
    for (const Argument &argument : arguments_)
      record.numbers.emplace_back(argument.real, argument.integer);
    return record;
  }

  Recorded runAndRecord(ParameterSet gradients) {
    gradients = withCaches(gradients);
    nb::object results = run(gradients);
    Record record = takeRecord(gradients);
    for (const Plan::Append &append : record.plan->appends())
      record.cacheRows.push_back(std::make_shared<CacheRows>(arguments_[append.parameter].tensor,
                                                             append.axis, append.end));

    Scratch<nb::handle> saved(objects_.size() + 1);
    size_t count = 0;
    for (ParameterSet kept = record.keptTensors(); kept != 0; kept &= kept - 1)
      saved[count++] = ConstantTensor::unwrap(objects_[std::countr_zero(kept)]);
    if (tape_.is_valid())
      saved[count++] = tape_;
    return {std::move(results), tupleOf(saved.first(count)), std::move(record)};
  }

  Explanation explain(ParameterSet gradients) const {
    Device chosen = device();
    return unwrap(interruptibly([&] {
      return caller_.function_->explain(arguments_, withCaches(gradients), chosen.infoOrTypical());
    }));
  }

  void lend(const std::function<void(std::span<const Argument>, const Device &)> &use) const {
    const Device chosen = deviceToRunOn();
    if (tensors_.place.card)
      check(chosen.synchronize(tensors_.library->currentStream(*tensors_.place.card)));
    use(arguments_, chosen);
  }

  ParameterSet differentiable() const { return caller_.function().differentiable(arguments_); }

private:
  nb::object launch(ParameterSet gradients, const Memory &tape) {
    Call call{arguments_, gradients};
    Scratch<Argument, 2> outputs(plan_->outputs().size());
    Scratch<nb::object> results(outputs.size());
    tensors_.run(*plan_, call, outputs, results, tape);
    noteWrites();
    markChanged(objects_, plan_->updatedArguments());
    if (results.empty())
      return nb::none();
    return plan_->variant().returnsTuple ? tupleOf<nb::object>(results) : std::move(results[0]);
  }

  Argument readTensor(nb::handle object, const Parameter &parameter) {
    if (ConstantTensor *constant = ConstantTensor::of(object))
      return constant->argument(tensors_.read(constant->tensor(), "", parameter.name));
    return tensors_.read(object, "", parameter.name,
                         parameter.isState ? Library::Access::Write : Library::Access::Read);
  }

  void noteWrites() const {
    ParameterSet states = plan_->updatedArguments();
    for (const Plan::Append &append : plan_->appends()) {
      CacheRows::noteAppend(arguments_[append.parameter].tensor, append.axis, append.begin);
      if (CacheRows::watchesAny())
        libraryOf(objects_[append.parameter])->countAppend(objects_[append.parameter]);
      states &= ~only(append.parameter);
    }
    for (; states != 0; states &= states - 1)
      CacheRows::noteWrite(arguments_[std::countr_zero(states)].tensor);
  }

  ParameterSet withCaches(ParameterSet gradients) const {
    return gradients != 0 ? gradients | caller_.function().caches(arguments_) : 0;
  }

  Device device() const {
    const std::optional<Device> &named = caller_.device_;
    if (tensors_.place.card && (!named || caller_.takesAnyCard_))
      return Device::cuda(*tensors_.place.card);
    return named && named->kind() != Device::Kind::CPU ? *named : tensors_.library->cpu();
  }

  Device deviceToRunOn() const {
    Device chosen = device();
    if (tensors_.place == (chosen.usesHostMemory() ? Place() : Place{chosen.ordinal()}))
      return chosen;
    check(withoutGIL([&] { return chosen.info().status(); }));
    throw Error(caller_.function().name() + " was loaded for the device " + chosen.name() +
                ", but its tensors are on " + tensors_.place.name());
  }

  const Caller &caller_;
  Objects objects_;
  Tensors tensors_;
  Scratch<Argument, 8> arguments_;
  std::shared_ptr<const Plan> plan_;
  nb::object tape_;
  Buffer smallTape_;
};

Caller::Caller(std::shared_ptr<Function> function, const std::optional<std::string> &device)
    : function_(std::move(function)), takesAnyCard_(device == "cuda"), binder_(*function_) {
  if (device)
    device_ = unwrap(Device::parse(*device));
}

nb::object Caller::call(nb::handle self, nb::handle positional, nb::handle keywords) const {
  const std::vector<Parameter> &parameters = function_->parameters();
  Scratch<nb::handle> objects(parameters.size()), tensors(parameters.size());
  binder_.bind(positional, keywords, objects);

  const Library *first = nullptr;
  size_t count = 0;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].kind != Parameter::Kind::Tensor || objects[i].is_none())
      continue;
    nb::handle tensor = ConstantTensor::unwrap(objects[i]);
    const Library *library = libraryOf(tensor);
    if (!library) {
      nb::object traced = nb::module_::import_("normfuse._libraries")
                              .attr("trace")(self, tupleOf<nb::handle>(objects), tensor);
      // If it is no tracer's tensor, the call says what is wrong.
      return traced.is(Py_NotImplemented) ? Invocation(*this, objects).run(0) : traced;
    }
    if (!first)
      first = library;
    if (library == first)
      tensors[count++] = tensor;
    else if (library->needsGradient(tensor))
      throw Error(parameters[i].name + " requires a gradient, but the results would be of the "
                                       "first tensor's library, which records none");
  }
  if (first)
    if (nb::object results = first->record(self, objects, tensors.first(count)); results.is_valid())
      return results;
  return Invocation(*this, objects).run(0);
}

nb::tuple Caller::bind(const nb::tuple &positional, const nb::dict &keywords) const {
  Scratch<nb::handle> objects(function_->parameters().size());
  binder_.bind(positional, keywords, objects);
  return tupleOf<nb::handle>(objects);
}

ParameterSet Caller::differentiable(Objects arguments) const {
  return Invocation(*this, arguments).differentiable();
}

Recorded Caller::forward(Objects arguments, ParameterSet gradients) const {
  return Invocation(*this, arguments).runAndRecord(gradients);
}

nb::object Caller::forwardOnto(Objects arguments, ParameterSet gradients, nb::handle tape) const {
  return Invocation(*this, arguments).runOnto(gradients, tape);
}

Record Caller::prepare(Objects arguments, ParameterSet gradients) const {
  Invocation invocation(*this, arguments);
  invocation.prepare(gradients);
  return invocation.takeRecord(gradients);
}

Explanation Caller::explain(Objects arguments, ParameterSet gradients) const {
  return Invocation(*this, arguments).explain(gradients);
}

void Caller::lend(Objects arguments,
                  const std::function<void(std::span<const Argument>, const Device &)> &use) const {
  Invocation(*this, arguments).lend(use);
}

ParameterSet Record::keptTensors() const {
  ParameterSet kept = 0;
  for (size_t i = 0; i < plan->arguments().size(); ++i)
    if (plan->arguments()[i].isTensor())
      kept |= plan->keptArguments() & only(i);
  return plan->variant().differentiable != 0 ? kept : 0;
}

static Memory tapeOf(const Record &record, Objects saved, Tensors &tensors) {
  const size_t bytes = record.plan->tapeBytes();
  if (bytes <= record.smallTape.bytes())
    return {record.smallTape.data(), record.smallTape.bytes()};
  return Tensors::memoryOf(tensors.readSaved(saved.back(), "the tape", wordsFor(bytes)));
}

nb::object Record::pinned(Objects saved, const std::string &name) const {
  const Plan::Pinned found = unwrap(plan->findPinned(name));
  if (saved.empty() && plan->tapeBytes() > smallTape.bytes())
    throw Error("the tape of " + function->name() + " is missing");
  Tensors tensors;
  tensors.library = library;
  tensors.place = place;
  Allocation copy = library->allocate(found.view, place);
  check(plan->copyPinned(found, tapeOf(*this, saved, tensors), copy.data,
                         place.card ? library->currentStream(*place.card) : nullptr));
  if (!place.card || !library->followsStream())
    check(plan->device().synchronize());
  return std::move(copy.tensor);
}

void Record::backward(Objects saved, Objects cotangentObjects, Objects into,
                      std::span<nb::object> found) const {
  const std::vector<Parameter> &parameters = function->parameters();
  const ParameterSet kept = keptTensors();
  const bool isTapeSaved = plan->tapeBytes() > smallTape.bytes();
  if (std::ssize(saved) != std::popcount(kept) + (isTapeSaved ? 1 : 0) ||
      cotangentObjects.size() != plan->outputs().size())
    throw Error("the backward call of " + function->name() + " does not fit its forward call");
  if (gradients == 0)
    return;
  for (size_t i = 0; i < cacheRows.size(); ++i)
    if (cacheRows[i]->isOverwritten())
      throw Error("the backward call of " + function->name() + " needs rows of " +
                  parameters[plan->appends()[i].parameter].name +
                  " that a later call has overwritten");

  Tensors tensors;
  tensors.library = library;
  tensors.place = place;
  Scratch<Argument, 8> arguments(parameters.size()), outputs(parameters.size());
  Scratch<Argument, 2> cotangents(cotangentObjects.size());
  Call call{.arguments = arguments,
            .gradients = gradients,
            .outputs = outputs,
            .forward = plan.get(),
            .cotangents = cotangents};

  for (size_t i = 0, next = 0; i < parameters.size(); ++i) {
    arguments[i] = plan->arguments()[i];
    std::tie(arguments[i].real, arguments[i].integer) = numbers[i];
    if (contains(kept, i))
      arguments[i] = tensors.readSaved(saved[next++], parameters[i].name, arguments[i].tensor);
    if (i < into.size() && !into[i].is_none()) {
      outputs[i] = tensors.read(into[i], "the buffer for the gradient of ", parameters[i].name,
                                Library::Access::Write);
      call.accumulated |= only(i);
      found[i] = nb::borrow(into[i]);
    }
  }
  for (const Plan::Output &result : plan->outputs())
    if (nb::handle given = cotangentObjects[result.index]; !given.is_none())
      cotangents[result.index] = tensors.readCotangent(given, result.label);
  Memory tape = tapeOf(*this, saved, tensors);

  Device device = plan->device().kind() == Device::Kind::CPU ? library->cpu() : plan->device();
  tensors.run(*planOf(*function, call, device), call, outputs, found, tape);
  markChanged(into, call.accumulated);
}

} // namespace nf::python
