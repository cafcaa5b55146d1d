#include "Loops.h"

#include "States.h"

using llvm::ArrayRef;
using llvm::StringRef;
using nf::ast::Expression;
using nf::ast::Statement;

namespace nf::frontend {
namespace {

/// By variable that a loop assigns: whether it only ever does so with `+=` and its like.
using Assigned = std::map<std::string, bool>;

void addTarget(const Expression &target, bool isAugmented, Assigned &assigned) {
  if (target.kind == Expression::Kind::Name)
    assigned.try_emplace(target.name.text, true).first->second &= isAugmented;
  if (target.isSequence())
    for (const Expression &part : target.operands)
      addTarget(part, isAugmented, assigned);
}

void addTargets(const Statement &statement, Assigned &assigned) {
  for (const Expression &target : statement.targets)
    addTarget(target, statement.isAugmented, assigned);
  for (const ast::Block &block : statement.blocks)
    for (const Statement &inner : block)
      addTargets(inner, assigned);
}

class Loop {
public:
  Loop(Emitter &emitter, const Statement &statement, Zipped sequences, bool isZipped,
       Variables &variables, llvm::function_ref<Status(const Value &)> step)
      : emitter_(emitter), position_(statement.position), sequences_(std::move(sequences.tensors)),
        isZipped_(isZipped), variables_(variables), step_(step) {
    Assigned assigned;
    addTargets(statement, assigned);
    for (const auto &[name, isAugmented] : assigned) {
      const Value before = variables_.lookup(name);
      const auto *list = before.as<Tuple>();
      if (isAugmented && list && list->isList && list->values.empty())
        lists_.push_back(name);
      else if (!isAugmented || !isWritableState(before))
        locals_.push_back(name);
    }
  }

  Status run() {
    NF_ASSIGN(carried, findCarried());
    NF_ASSIGN(op, emit(carried));
    auto results = op.getResults().begin();
    for (State *state : carried) {
      state->written = state->value = *results++;
      ++state->version;
    }
    for (const std::string &name : lists_) {
      const std::optional<Tensor> added = addedTo(name);
      variables_[name] = added ? Value(Collected{added->viewedAs(*results++), /*isOpen=*/false})
                               : Value(Tuple{.isList = true});
    }
    for (const std::string &name : locals_)
      variables_[name] = Uncarried{/*isAfterLoop=*/true};
    return {};
  }

private:
  std::optional<Tensor> addedTo(StringRef list) const {
    return variables_.at(list).as<Collected>()->tensor;
  }

  /// Any function that the body calls may update a state, so the body is tried once. Nothing uses
  /// the loop that this leaves.
  Result<std::vector<State *>> findCarried() {
    std::vector<State> before;
    for (const std::shared_ptr<State> &state : emitter_.states)
      before.push_back(*state);
    if (const Result<LoopOp> trial = emit({}); !trial)
      return trial.status();
    std::vector<State *> carried;
    for (auto [state, old] : llvm::zip_equal(emitter_.states, before)) {
      if (state->version != old.version)
        carried.push_back(state.get());
      *state = old;
    }
    for (const Tensor &sequence : sequences_)
      if (sequence.link && llvm::is_contained(carried, sequence.link->state.get()))
        return emitter_.error(position_,
                              "this loop goes along " + quoted(sequence.link->state->name) +
                                  ", and also updates it",
                              "loop along a copy, such as 'state * 1'");
    return carried;
  }

  Result<LoopOp> emit(ArrayRef<State *> carried) {
    mlir::Region region;
    mlir::Block &body = region.emplaceBlock();
    llvm::SmallVector<mlir::Value> initial, sequences;
    llvm::SmallVector<mlir::Type> types;
    for (State *state : carried) {
      initial.push_back(state->value);
      types.push_back(state->value.getType());
      state->value = body.addArgument(types.back(), emitter_.locate(position_));
      ++state->version;
    }
    Tuple elements{.names = std::vector<StringRef>(sequences_.size())};
    for (const Tensor &sequence : sequences_) {
      sequences.push_back(sequence.value);
      const mlir::Type type = typeOf(sequence.value).withShape(sequence.shape().drop_front());
      elements.values.emplace_back(
          sequence.viewedAs(body.addArgument(type, emitter_.locate(position_))));
    }
    NF_TRY(fill(body, carried, isZipped_ ? Value(elements) : elements.values.front()));

    const Size length = sequences_.front().shape().front();
    for (mlir::Value output : body.getTerminator()->getOperands().drop_front(carried.size())) {
      Shape shape(shapeOf(output));
      shape.insert(shape.begin(), length);
      types.push_back(typeOf(output).withShape(shape));
    }
    auto op = emitter_.create<LoopOp>(position_, mlir::TypeRange(types), mlir::ValueRange(initial),
                                      mlir::ValueRange(sequences), length);
    op.getRegion().takeBody(region);
    return op;
  }

  Status fill(mlir::Block &body, ArrayRef<State *> carried, const Value &element) {
    const Emitter::BodyScope scope(emitter_, body, Emitter::BodyScope::Of::Loop);
    for (const std::string &name : lists_)
      variables_[name] = Collected();
    for (const std::string &name : locals_)
      variables_[name] = Uncarried();
    NF_TRY(step_(element));
    llvm::SmallVector<mlir::Value> yielded;
    for (State *state : carried)
      yielded.push_back(state->value);
    for (const std::string &name : lists_)
      if (const std::optional<Tensor> added = addedTo(name))
        yielded.push_back(added->value);
    emitter_.create<YieldOp>(position_, mlir::ValueRange(yielded));
    return {};
  }

  Emitter &emitter_;
  Position position_;
  std::vector<Tensor> sequences_;
  bool isZipped_;
  Variables &variables_;
  llvm::function_ref<Status(const Value &)> step_;
  /// The variables that the loop assigns, its states aside.
  std::vector<std::string> lists_, locals_;
};

} // namespace

Result<Value> zipTensors(Emitter &emitter, ArrayRef<Argument> arguments) {
  Zipped zipped;
  for (const Argument &argument : arguments) {
    if (const auto *given = argument.value.as<Tensor>(); !given || given->rank() == 0)
      return emitter.expected(argument, "a range, a tuple, or a tensor with an axis",
                              argument.value.is<Collected>()
                                  ? "loop along stack(list)"
                                  : "write 'for i in range(n):' or 'for row in x:'");
    NF_ASSIGN(tensor, emitter.tensor(argument));
    Shape shape(tensor.shape());
    if (!zipped.tensors.empty()) {
      const Size length = zipped.tensors.front().shape().front();
      Complaint complaint{.position = argument.position, .hint = "slice them to one length"};
      complaint << StringRef("cannot zip a length of ") << length << StringRef(" with one of ")
                << shape.front();
      if (!emitter.canMatch(length, shape.front()))
        return emitter.error(complaint);
      NF_TRY(emitter.requireEqual(length, std::exchange(shape.front(), length), complaint));
    }
    zipped.tensors.push_back(emitter.reshape(argument.position, tensor, shape));
  }
  return Value(std::move(zipped));
}

Status loopAlong(Emitter &emitter, const Statement &loop, const Argument &sequence,
                 Variables &variables, llvm::function_ref<Status(const Value &)> step) {
  // A State among zipped tensors may have changed since.
  std::vector<Argument> tensors{sequence};
  if (const auto *zipped = sequence.value.as<Zipped>()) {
    tensors.clear();
    for (const Tensor &tensor : zipped->tensors)
      tensors.push_back({tensor, sequence.position});
  }
  NF_ASSIGN(zipped, zipTensors(emitter, tensors));
  NF_TRY(emitter.checkOutsideLoop(loop.position, "another such loop",
                                  "merge the two axes with reshape, or unroll one with range"));
  return Loop(emitter, loop, *zipped.as<Zipped>(), sequence.value.is<Zipped>(), variables, step)
      .run();
}

Result<Value> collect(Emitter &emitter, const Collected &list, const Argument &added) {
  const auto *values = added.value.as<Tuple>();
  if (!values || values->values.size() != 1 || list.tensor)
    return emitter.error(added.position, "each step of this loop must add one value to the list",
                         "write 'ys += [y]' once, and give other values lists of their own");
  NF_ASSIGN(tensor, emitter.tensor({values->values.front(), added.position}));
  return Value(Collected{tensor.detached()});
}

Status checkReadable(const Emitter &emitter, const ast::Word &name, const Value &value) {
  const auto *list = value.as<Collected>();
  if (list && list->isOpen)
    return emitter.error(name.position, quoted(name.text) + " cannot be read until its loop ends",
                         "keep what the next step needs in a State");
  const auto *uncarried = value.as<Uncarried>();
  if (!uncarried)
    return {};
  if (uncarried->isAfterLoop)
    return emitter.error(name.position,
                         quoted(name.text) + " has no value after a loop that may take no step",
                         "collect it with 'ys += [y]', and take stack(ys)");
  return emitter.error(name.position,
                       quoted(name.text) + " would be carried from one step to the next, and only "
                                           "a State can be",
                       "update a State in place, or start from 'ys = []', add 'ys += [y]', and "
                       "take stack(ys)");
}

} // namespace nf::frontend
