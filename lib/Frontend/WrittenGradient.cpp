#include "WrittenGradient.h"

#include "llvm/ADT/StringExtras.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace nf::frontend {
namespace {

const ast::Parameter *findParameter(const ast::Function &function, StringRef name) {
  const auto found =
      llvm::find_if(function.parameters, [&](const auto &p) { return p.name.text == name; });
  return found == function.parameters.end() ? nullptr : &*found;
}

/// The cotangents are the gradient's first parameters, up to one that `function` has too.
size_t countCotangents(const ast::Function &function) {
  const std::vector<ast::Parameter> &parameters = function.gradient->parameters;
  const auto isShared = [&](const auto &p) { return findParameter(function, p.name.text); };
  return llvm::find_if(parameters, isShared) - parameters.begin();
}

bool hasGradient(const ast::Parameter &parameter) {
  const Parameter &declared = parameter.declared;
  return declared.canHaveGradient() && !declared.isCache;
}

ArrayRef<Value> valuesOf(const Value &value) {
  return value.is<Tuple>() ? ArrayRef(value.as<Tuple>()->values) : ArrayRef(value);
}

/// One value for each parameter of `function`. The gradient may leave out those that have none.
Result<std::vector<Value>> byParameter(const Emitter &emitter, const ast::Function &function,
                                       const Argument &gradients) {
  ArrayRef<Value> given = valuesOf(gradients.value);
  if (given.size() == function.parameters.size())
    return given.vec();
  std::vector<StringRef> names;
  for (const ast::Parameter &parameter : llvm::make_filter_range(function.parameters, hasGradient))
    names.emplace_back(parameter.name.text);
  if (given.size() != names.size())
    return emitter.expected(gradients, counted(names.size(), "gradient", "gradients"),
                            "return a tensor or None for each of: " + llvm::join(names, ", "));
  std::vector<Value> values;
  for (const ast::Parameter &parameter : function.parameters)
    values.push_back(hasGradient(parameter) ? given.consume_front() : Value());
  return values;
}

/// As in PyTorch, a gradient of the shape that its parameter broadcasts to is summed down.
Result<mlir::Value> fitGradient(Emitter &emitter, const Argument &gradient, const Tensor &input,
                                StringRef name) {
  NF_ASSIGN(given, emitter.floats(gradient));
  Complaint complaint{.position = gradient.position,
                      .hint = "return the gradients in the order of the parameters"};
  complaint << "the gradient of " + quoted(name) + " must be " << input.shape()
            << StringRef(", but is ") << given.shape();
  if (given.rank() < input.rank())
    return emitter.error(complaint);
  Shape shape(given.rank() - input.rank(), Size(1));
  llvm::append_range(shape, input.shape());
  llvm::SmallVector<int64_t> axes;
  for (auto [axis, wanted, found] : llvm::enumerate(shape, given.shape())) {
    if (wanted == 1)
      axes.push_back(static_cast<int64_t>(axis));
    else if (!emitter.canMatch(wanted, found))
      return emitter.error(complaint);
    else
      NF_TRY(emitter.requireEqual(wanted, found, complaint));
  }
  const Tensor summed{
      emitter.make<ReduceOp>(gradient.position, ReduceKind::Sum, given.value, ArrayRef(axes))};
  return emitter.reshape(gradient.position, summed, input.shape()).value;
}

/// Fills `body`, and gives the parameters whose gradients it yields.
Result<llvm::SmallVector<mlir::Value>> writeBody(Emitter &emitter, const ast::Function &function,
                                                 const Variables &parameters, mlir::Block &body,
                                                 CallGradient call) {
  const Emitter::BodyScope scope(emitter, body, Emitter::BodyScope::Of::Gradient);
  const Position decorator = function.gradientName->position;
  std::vector<Argument> arguments;
  for (mlir::Value cotangent : body.getArguments())
    arguments.push_back({Tensor{cotangent}, decorator});
  for (const auto &parameter : llvm::drop_begin(function.gradient->parameters, arguments.size()))
    arguments.push_back({parameters.at(parameter.name.text), decorator});
  NF_ASSIGN(returned, call(arguments));
  NF_ASSIGN(gradients, byParameter(emitter, function, returned));

  llvm::SmallVector<mlir::Value> inputs, yielded;
  for (auto [parameter, gradient] : llvm::zip_equal(function.parameters, gradients)) {
    const std::string &name = parameter.name.text;
    const auto *input = parameters.at(name).as<Tensor>();
    if (!hasGradient(parameter) && !gradient.isNone())
      return emitter.error(returned.position, quoted(name) + " has no gradient",
                           "return None in its place");
    if (parameter.declared.kind == Parameter::Kind::Float && input && !input->isNumber)
      return emitter.error(parameter.name.position,
                           quoted(name) + " is given a tensor, whose gradient would be lost",
                           "annotate it as Tensor[()], and return its gradient");
    if (!input || gradient.isNone())
      continue;
    NF_ASSIGN(fitted, fitGradient(emitter, {gradient, returned.position}, *input, name));
    inputs.push_back(input->value);
    yielded.push_back(fitted);
  }
  emitter.create<YieldOp>(returned.position, mlir::ValueRange(yielded));
  return inputs;
}

} // namespace

Status checkGradientSignature(const SourceText &source, const ast::Function &function) {
  const std::string usage = "a gradient takes the gradient of each result, and then any of the "
                            "parameters of " +
                            quoted(function.name.text) + ", by their names";
  for (const ast::Parameter &parameter : function.parameters)
    if (parameter.declared.isCache)
      return source.error(parameter.name.position, "a written gradient cannot pass through a Cache",
                          "append outside this function, and pass it a slice of the rows");
  const size_t cotangents = countCotangents(function);
  if (cotangents == 0)
    return source.error(function.gradientName->position,
                        quoted(function.gradientName->text) + " takes no gradient of a result",
                        usage);
  for (const auto &parameter : llvm::drop_begin(function.gradient->parameters, cotangents))
    if (!findParameter(function, parameter.name.text))
      return source.error(
          parameter.name.position,
          quoted(function.name.text) + " has no parameter " + quoted(parameter.name.text), usage);
  return {};
}

Result<Value> attachGradient(Emitter &emitter, const ast::Function &function,
                             const Variables &parameters, const Argument &results,
                             CallGradient call) {
  const Position decorator = function.gradientName->position;
  std::vector<Tensor> tensors;
  llvm::SmallVector<mlir::Value> floats;
  auto body = std::make_unique<mlir::Block>();
  for (const Value &value : valuesOf(results.value)) {
    NF_ASSIGN(tensor, emitter.tensor({value, results.position}));
    tensors.push_back(tensor.detached());
    if (tensor.isMask() || tensor.isInt())
      continue;
    floats.push_back(tensor.value);
    body->addArgument(tensor.value.getType(), emitter.locate(decorator));
  }
  if (floats.size() != countCotangents(function))
    return emitter.error(decorator,
                         quoted(function.name.text) + " returns " +
                             counted(floats.size(), "tensor", "tensors") + ", but " +
                             quoted(function.gradientName->text) + " takes the gradients of " +
                             llvm::Twine(countCotangents(function)),
                         "its first parameters are those gradients; the others have the names "
                         "that they have in " +
                             quoted(function.name.text));
  NF_ASSIGN(inputs, writeBody(emitter, function, parameters, *body, call));

  const mlir::ValueRange values(floats);
  auto op = emitter.create<CustomGradientOp>(decorator, mlir::TypeRange(values), values,
                                             mlir::ValueRange(inputs));
  op.getRegion().push_back(body.release());
  Tuple outputs;
  unsigned next = 0;
  for (const Tensor &tensor : tensors)
    outputs.values.emplace_back(
        tensor.isMask() || tensor.isInt() ? tensor : tensor.viewedAs(op.getResult(next++)));
  if (!results.value.is<Tuple>())
    return outputs.values.front();
  outputs.names = results.value.as<Tuple>()->names;
  return Value(std::move(outputs));
}

} // namespace nf::frontend
