#include "Evaluator.h"

#include "Builtins.h"
#include "Indexing.h"
#include "Limits.h"
#include "Loops.h"
#include "Operators.h"
#include "States.h"
#include "WrittenGradient.h"

#include "llvm/Support/SaveAndRestore.h"

using llvm::StringRef;
using llvm::Twine;
using nf::ast::Expression;
using nf::ast::Statement;
using Kind = nf::ast::Expression::Kind;

namespace nf::frontend {
namespace {

/// Empty for what is not a variable.
StringRef nameOf(const Expression &expression) {
  return expression.kind == Kind::Name ? StringRef(expression.name.text) : "";
}

/// One activation of a function, or the top level.
class Frame {
public:
  Frame(Emitter &emitter, const ast::File &file, const ast::Function *function, Variables variables)
      : emitter_(emitter), file_(file), function_(function), variables_(std::move(variables)) {}

  const Variables &variables() const { return variables_; }

  Result<Returned> run() {
    const Variables parameters = variables_;
    NF_TRY(execute(function_->body));
    if (!returned_ && !function_->hasState())
      return emitter_.error(function_->name.position,
                            quoted(function_->name.text) + " ends without a 'return'",
                            "return a value on every path");
    Returned returned = returned_.value_or(Returned{{None{}, function_->name.position}});
    // Nothing differentiates a gradient, which may therefore call its own function.
    if (!function_->gradient || emitter_.isInGradient())
      return returned;
    NF_ASSIGN(value, attachGradient(emitter_, *function_, parameters, returned.result,
                                    [&](llvm::ArrayRef<Argument> arguments) {
                                      return invoke(*function_->gradient, *function_->gradientName,
                                                    arguments);
                                    }));
    returned.result.value = value;
    return returned;
  }

  Status execute(const Statement &statement) {
    const llvm::SaveAndRestore deeper(nesting_, nesting_ + 1);
    NF_TRY(step(statement.position));
    if (statement.kind == Statement::Kind::If)
      return executeIf(statement);
    if (isCollecting(statement))
      return executeCollect(statement);
    NF_ASSIGN(value, argument(statement.values.front()));
    if (statement.kind == Statement::Kind::For)
      return executeFor(statement, value);
    if (statement.kind == Statement::Kind::Return)
      returned_ = Returned{value, nameOf(statement.values.front())};
    if (statement.isAugmented && isWritableState(variables_.lookup(nameOf(statement.targets[0]))))
      return updateState(emitter_,
                         {variables_.at(nameOf(statement.targets[0])), statement.position}, value);
    for (const Expression &target : statement.targets)
      NF_TRY(assign(target, value));
    return {};
  }

  Result<Value> evaluate(const Expression &expression) {
    const llvm::SaveAndRestore deeper(nesting_, nesting_ + 1);
    NF_TRY(step(expression.position));
    switch (expression.kind) {
    case Kind::Literal:
      return expression.value;
    case Kind::Name:
      return lookUp(expression.name);
    case Kind::Tuple:
    case Kind::List:
      return sequence(expression);
    case Kind::Starred:
      return evaluate(expression.operands[0]);
    case Kind::Arithmetic:
      return arithmetic(expression);
    case Kind::Comparison:
      return comparison(expression);
    case Kind::Logical:
      return logical(expression);
    case Kind::Conditional:
      return conditional(expression);
    case Kind::Call:
      return call(expression);
    case Kind::Unary:
    case Kind::Attribute:
    case Kind::Subscript:
    case Kind::Slice:
      break;
    }
    return applyToOperands(expression);
  }

private:
  Status step(Position position) {
    if (nesting_ > kMaxInlinedNesting)
      return emitter_.error(position,
                            "with its calls inlined, this is nested more than " +
                                Twine(kMaxInlinedNesting) + " levels deep",
                            "move parts of the expressions into variables");
    if (++emitter_.steps > kMaxSteps || emitter_.operations() > kMaxOperations)
      return emitter_.error(position,
                            "with loops unrolled and calls inlined, the function takes more than " +
                                Twine(kMaxSteps) + " steps or " + Twine(kMaxOperations) +
                                " operations",
                            "work on a whole axis at once, as sum does");
    return {};
  }

  Status execute(const ast::Block &block) {
    for (const Statement &statement : block)
      if (!returned_)
        NF_TRY(execute(statement));
    return {};
  }

  Status executeIf(const Statement &statement) {
    for (auto [condition, block] : llvm::zip(statement.values, statement.blocks)) {
      NF_ASSIGN(holds, truth(condition));
      if (holds)
        return execute(block);
    }
    const bool hasElse = statement.blocks.size() > statement.values.size();
    return hasElse ? execute(statement.blocks.back()) : Status();
  }

  bool isCollecting(const Statement &statement) const {
    if (!statement.isAugmented || statement.values.front().words.front().text != "+")
      return false;
    const Value target = variables_.lookup(nameOf(statement.targets.front()));
    return target.is<Collected>() && target.as<Collected>()->isOpen;
  }

  Status executeCollect(const Statement &statement) {
    const StringRef name = nameOf(statement.targets.front());
    NF_ASSIGN(added, argument(statement.values.front().operands.back()));
    NF_ASSIGN(list, collect(emitter_, *variables_.at(name).as<Collected>(), added));
    variables_[name] = list;
    return {};
  }

  Status executeStep(const Statement &loop, const Argument &element) {
    NF_TRY(assign(loop.targets.front(), element));
    NF_TRY(execute(loop.blocks.front()));
    if (!returned_)
      return {};
    return emitter_.checkOutsideLoop(returned_->result.position, "'return'",
                                     "move it after the loop");
  }

  Status executeFor(const Statement &statement, const Argument &values) {
    const auto *tuple = values.value.as<Tuple>();
    if (!tuple)
      return loopAlong(emitter_, statement, values, variables_, [&](const Value &element) {
        return executeStep(statement, {element, values.position});
      });
    for (const Value &value : tuple->values) {
      if (returned_)
        break;
      NF_TRY(step(statement.position));
      NF_TRY(assign(statement.targets.front(), {value, values.position}));
      NF_TRY(execute(statement.blocks.front()));
    }
    return {};
  }

  Status bind(const ast::Word &name, const Value &value) {
    const auto *tensor = value.as<Tensor>();
    const auto isThisState = [&](const ast::Parameter &parameter) {
      return parameter.declared.isState && parameter.name.text == name.text;
    };
    // In Python this would quietly leave the state as it was.
    if (function_ && llvm::any_of(function_->parameters, isThisState) &&
        !variables_.at(name.text).isNone() && !(tensor && tensor->link))
      return emitter_.error(name.position, "'=' does not update the State " + quoted(name.text),
                            "write '" + name.text + "[...] = value', or choose another name");
    if (tensor)
      emitter_.name(tensor->value, name.text, callDepth_);
    variables_[name.text] = value;
    return {};
  }

  Status assign(const Expression &target, const Argument &given) {
    const Value &value = given.value;
    if (target.kind == Kind::Name)
      return bind(target.name, value);
    if (target.kind == Kind::Subscript) {
      NF_ASSIGN(object, argument(target.operands[0]));
      NF_ASSIGN(index, argument(target.operands[1]));
      return updateState(emitter_, object, index, given);
    }
    const auto *tuple = value.as<Tuple>();
    if (!tuple || tuple->values.size() != target.operands.size())
      return emitter_.error(target.position,
                            "cannot unpack " + value.describe() + " into " +
                                counted(target.operands.size(), "name", "names"),
                            tuple ? "write one name for each value"
                                  : "only a tuple unpacks; index a tensor, as in w[0], w[1]");
    for (auto [part, element] : llvm::zip_equal(target.operands, tuple->values))
      NF_TRY(assign(part, {element, given.position}));
    return {};
  }

  Result<Argument> argument(const Expression &expression) {
    NF_ASSIGN(value, evaluate(expression));
    return Argument{std::move(value), expression.position};
  }

  Result<bool> truth(const Expression &expression) {
    NF_ASSIGN(value, argument(expression));
    return emitter_.truth(value);
  }

  Result<Value> lookUp(const ast::Word &name) const {
    const bool isLocal = function_ && function_->locals.contains(name.text);
    const Variables &scope = isLocal ? variables_ : file_.constants;
    if (const auto found = scope.find(name.text); found != scope.end()) {
      NF_TRY(checkReadable(emitter_, name, found->second));
      return found->second;
    }
    if (!isLocal)
      return Value(ElementType{name.text}); // The resolver admits no other name.
    if (function_->sizeNames.contains(name.text))
      return emitter_.error(name.position,
                            quoted(name.text) + " has no value: each tensor that has it is None",
                            "use it under 'if w is not None:'");
    return emitter_.error(name.position, quoted(name.text) + " has no value here",
                          "assign to it first, on every path that leads here");
  }

  Result<Value> sequence(const Expression &expression) {
    Tuple tuple{.isList = expression.kind == Kind::List};
    for (const Expression &operand : expression.operands) {
      NF_ASSIGN(element, argument(operand));
      if (operand.kind != Kind::Starred) {
        tuple.values.push_back(element.value);
        tuple.names.push_back(nameOf(operand));
      } else if (const auto *inner = element.value.as<Tuple>()) {
        llvm::append_range(tuple.values, inner->values);
        llvm::append_range(tuple.names, inner->names);
      } else {
        return emitter_.expected(element, "a tuple after '*'", "remove the '*'");
      }
      if (tuple.values.size() > kMaxTupleValues)
        break;
    }
    return checkedTuple(emitter_, expression.position, std::move(tuple));
  }

  Result<Value> arithmetic(const Expression &expression) {
    NF_ASSIGN(total, argument(expression.operands.front()));
    for (auto [word, operand] :
         llvm::zip(expression.words, llvm::drop_begin(expression.operands))) {
      NF_ASSIGN(next, argument(operand));
      NF_ASSIGN(result, applyArithmetic(emitter_, word, total, next));
      total.value = std::move(result);
    }
    return total.value;
  }

  Result<Value> comparison(const Expression &expression) {
    NF_ASSIGN(previous, argument(expression.operands.front()));
    for (auto [word, operand] :
         llvm::zip(expression.words, llvm::drop_begin(expression.operands))) {
      NF_ASSIGN(next, argument(operand));
      NF_ASSIGN(result, applyComparison(emitter_, word, previous, next));
      if (expression.words.size() == 1)
        return result;
      if (!result.is<bool>())
        return emitter_.error(word.position, "comparisons of tensors cannot be chained",
                              "write '(a < x) & (x < b)'");
      if (!*result.as<bool>())
        return result;
      previous = std::move(next);
    }
    return Value(true);
  }

  Result<Value> logical(const Expression &expression) {
    for (const Expression &operand : llvm::drop_end(expression.operands)) {
      NF_ASSIGN(value, argument(operand));
      NF_ASSIGN(holds, emitter_.truth(value));
      if (holds == (expression.name.text == "or"))
        return value.value;
    }
    return evaluate(expression.operands.back());
  }

  Result<Value> conditional(const Expression &expression) {
    NF_ASSIGN(holds, truth(expression.operands[1]));
    return evaluate(expression.operands[holds ? 0 : 2]);
  }

  Result<Value> applyToOperands(const Expression &expression) {
    std::vector<Argument> operands;
    for (const Expression &operand : expression.operands) {
      NF_ASSIGN(value, argument(operand));
      operands.push_back(std::move(value));
    }
    if (expression.kind == Kind::Unary)
      return applyUnary(emitter_, expression.name, operands[0]);
    if (expression.kind == Kind::Attribute)
      return attribute(emitter_, operands[0], expression.name);
    if (expression.kind == Kind::Subscript)
      return subscript(emitter_, expression.name.position, operands[0], operands[1]);
    return Value(Slice{{operands[0].value, operands[1].value, operands[2].value}});
  }

  Result<Value> call(const Expression &call) {
    std::vector<Argument> arguments;
    if (call.builtin)
      for (const Builtin::Parameter &parameter : call.builtin->parameters)
        arguments.push_back({parameter.defaultValue.value_or(Value()), call.position});
    else
      for (const ast::Parameter &parameter : call.function->parameters)
        arguments.push_back(
            {Value::of(parameter.declared.defaultValue.value_or(Literal())), call.position});
    for (auto [operand, slot] : llvm::zip_equal(call.operands, call.slots)) {
      NF_ASSIGN(value, argument(operand));
      arguments[slot] = std::move(value);
    }
    if (call.builtin)
      return call.builtin->apply({emitter_, call.builtin->name, call.position, arguments});

    NF_ASSIGN(result, invoke(*call.function, call.name, arguments));
    return result.value;
  }

  Result<Argument> invoke(const ast::Function &function, const ast::Word &name,
                          llvm::ArrayRef<Argument> arguments) {
    if (name.position.text == &emitter_.source)
      emitter_.callSite = name.position;
    NF_ASSIGN(variables, bindArguments(emitter_, function, arguments));
    Frame callee(emitter_, *function.file, &function, std::move(variables));
    callee.callDepth_ = callDepth_ + 1;
    callee.nesting_ = nesting_;
    const Result<Returned> returned = callee.run();
    if (!returned)
      return emitter_.source.withNote(returned.status(), name.position,
                                      "in this call of " + quoted(name.text));
    return returned->result;
  }

  Emitter &emitter_;
  const ast::File &file_;
  const ast::Function *function_;
  Variables variables_;
  std::optional<Returned> returned_;
  int callDepth_ = 0, nesting_ = 0;
};

bool holdsTensor(const Value &value) {
  const auto *tuple = value.as<Tuple>();
  return value.is<Tensor>() || value.is<Zipped>() ||
         (tuple && llvm::any_of(tuple->values, holdsTensor));
}

Status checkConstant(const Emitter &emitter, const Value &value, Position position) {
  if (!holdsTensor(value))
    return {};
  return emitter.error(position, "this is not known at compile time", "move it into a function");
}

} // namespace

Result<Returned> evaluateFunction(Emitter &emitter, const ast::File &file,
                                  const ast::Function &function, Variables variables) {
  return Frame(emitter, file, &function, std::move(variables)).run();
}

Result<Value> evaluateConstant(Emitter &emitter, const ast::File &file,
                               const Expression &expression) {
  NF_ASSIGN(value, Frame(emitter, file, nullptr, {}).evaluate(expression));
  NF_TRY(checkConstant(emitter, value, expression.position));
  return value;
}

Status defineConstants(Emitter &emitter, ast::File &file, const Statement &assignment) {
  Frame frame(emitter, file, nullptr, {});
  NF_TRY(frame.execute(assignment));
  for (const auto &variable : frame.variables()) {
    NF_TRY(checkConstant(emitter, variable.second, assignment.values.front().position));
    file.constants[variable.first()] = variable.second;
  }
  return {};
}

} // namespace nf::frontend
