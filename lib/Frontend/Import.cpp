#include "normfuse/Frontend/Import.h"

#include "Entry.h"

#include "normfuse/Dialect/NF/IR/Ports.h"

namespace nf::frontend {
namespace {

/// The first tensor of floats, which decides how results are stored.
const TensorForm *firstTensor(const Signature &signature) {
  for (const ArgumentForm &form : signature.arguments)
    if (const auto *tensor = std::get_if<TensorForm>(&form); tensor && isFloat(tensor->dtype))
      return tensor;
  return nullptr;
}

Value enter(Emitter &emitter, mlir::Block &block, const ast::Parameter &parameter,
            const ArgumentForm &form, llvm::ArrayRef<Size> shape) {
  const ast::Word &name = parameter.name;
  if (emitter.unknownIntegers.contains(name.text))
    return Size::symbol(name.text);
  if (const auto *integer = std::get_if<int64_t>(&form))
    return Size(*integer);
  if (const auto *flag = std::get_if<bool>(&form))
    return *flag;
  if (std::holds_alternative<std::monostate>(form))
    return None{};

  const auto *tensor = std::get_if<TensorForm>(&form);
  const DType type = tensor                              ? tensor->dtype
                     : parameter.declared.isRuntimeInt() ? DType::I64
                                                         : DType::F64;
  const mlir::Type element = emitter.typeFor(type);
  const mlir::Value argument =
      block.addArgument(TensorType::get(shape, element),
                        mlir::NameLoc::get(mlir::StringAttr::get(element.getContext(), name.text),
                                           emitter.locate(name.position)));
  if (parameter.declared.kind == Parameter::Kind::Index) {
    emitter.positions.insert(name.text);
    return Size::symbol(name.text);
  }
  if (parameter.declared.kind == Parameter::Kind::Seed) {
    Seed seed;
    seed.parameters[argument] = 1;
    return seed;
  }
  if (type == DType::Bool)
    return Tensor{argument};
  const mlir::Value converted =
      emitter.convert(name.position, argument, isInteger(type) ? DType::I64 : emitter.computeType);
  emitter.name(converted, name.text, /*callDepth=*/0);
  if (!tensor)
    return Tensor{.value = converted, .isNumber = true};
  Tensor result{converted, type};
  if (parameter.declared.isState)
    result.link = {emitter.states.emplace_back(
        std::make_shared<State>(State{.name = name.text,
                                      .dtype = type,
                                      .value = converted,
                                      .isCache = parameter.declared.isCache}))};
  return result;
}

/// One for each argument of the block.
std::vector<Port> parameterPorts(const Emitter &emitter, const ast::Function &function,
                                 const Signature &signature, mlir::Block &block) {
  std::vector<Port> ports;
  for (auto [index, form] : llvm::enumerate(signature.arguments)) {
    const Parameter &declared = function.parameters[index].declared;
    Port port{.index = static_cast<int>(index),
              .label = declared.name,
              .isScalar = isRuntimeScalar(form),
              .isState = declared.isState && !declared.isCache,
              .isPosition = declared.kind == Parameter::Kind::Index};
    for (const std::shared_ptr<State> &state : emitter.states)
      if (state->isCache && state->name == declared.name)
        port.appended = state->appended;
    if (const auto *tensor = std::get_if<TensorForm>(&form)) {
      port.order = tensor->layout.order;
      port.strides =
          tensor->layout.stridesFor(shapeOf(block.getArgument(ports.size())), port.name());
    } else if (!port.isScalar) {
      continue;
    }
    if (mlir::FileLineColLoc at = emitter.probabilities.lookup(block.getArgument(ports.size())))
      port.probabilityAt = at.getFilename().str() + ":" + std::to_string(at.getLine()) + ":" +
                           std::to_string(at.getColumn());
    ports.push_back(std::move(port));
  }
  return ports;
}

/// A value with no variable of its own is `out`, or in a tuple `out0`, `out1` and so on.
std::vector<std::string> resultNames(const Returned &returned) {
  const auto *tuple = returned.result.value.as<Tuple>();
  if (!tuple)
    return {returned.name.empty() ? "out" : returned.name.str()};
  std::vector<std::string> names;
  for (auto [index, variable] : llvm::enumerate(tuple->names)) {
    std::string name = variable.str();
    if (name.empty() || llvm::is_contained(names, name))
      for (name = "out" + std::to_string(index); llvm::is_contained(tuple->names, name);)
        name += '_';
    names.push_back(std::move(name));
  }
  return names;
}

/// A result of the first tensor's shape has that tensor's order of axes.
Layout resultLayout(const Emitter &emitter, mlir::func::FuncOp forward,
                    llvm::ArrayRef<Port> parameters, llvm::ArrayRef<Size> shape) {
  for (auto [argument, port] : llvm::zip_equal(forward.getArguments(), parameters)) {
    if (port.isScalar || !typeOf(argument).getElementType().isFloat())
      continue;
    const auto areEqual = [&](const Size &a, const Size &b) { return emitter.areEqual(a, b); };
    if (llvm::equal(shapeOf(argument), shape, areEqual))
      return Layout::dense(port.order);
    break;
  }
  return Layout::rowMajor(static_cast<int>(shape.size()));
}

Status returnResults(Emitter &emitter, mlir::func::FuncOp forward, llvm::ArrayRef<Port> parameters,
                     const Returned &returned) {
  const Position position = returned.result.position;
  const auto *tuple = returned.result.value.as<Tuple>();
  if (tuple && tuple->values.empty())
    return emitter.error(position, "this tuple is empty", "return at least one tensor");
  llvm::SmallVector<mlir::Value> results;
  std::vector<Port> ports;
  const bool onlyUpdates = returned.result.value.is<None>() &&
                           llvm::any_of(emitter.states, [](auto &state) { return state->written; });
  const auto names = onlyUpdates ? std::vector<std::string>() : resultNames(returned);
  for (auto [index, name] : llvm::enumerate(names)) {
    const Argument result{tuple ? tuple->values[index] : returned.result.value, position};
    if (!result.value.is<Tensor>() && !result.value.integer() && !result.value.number())
      return emitter.expected(result, "a tensor for the result " + quoted(name),
                              "a function that is called from outside returns a tensor, or one "
                              "flat tuple of them");
    NF_ASSIGN(tensor, emitter.tensor(result));
    if (tensor.isInt())
      return emitter.expected(result, "floats or a mask for the result " + quoted(name),
                              "multiply it by 1.0 to return its values as floats");
    const DType type = tensor.isMask() ? DType::Bool
                       : tensor.isCast ? *tensor.dtype
                                       : emitter.storageType;
    results.push_back(emitter.convert(position, tensor.value, type));
    const Layout layout = resultLayout(emitter, forward, parameters, tensor.shape());
    ports.push_back({Port::Role::Result, static_cast<int>(index), name,
                     layout.stridesFor(tensor.shape()), layout.order});
  }
  for (const std::shared_ptr<State> &state : emitter.states) {
    if (!state->written && state->isCache)
      return emitter.error(position, "nothing is appended to the Cache " + quoted(state->name),
                           "append on every path, or annotate it as a Tensor");
    if (!state->written)
      continue;
    const Port *parameter =
        llvm::find_if(parameters, [&](auto &p) { return p.label == state->name; });
    results.push_back(emitter.convert(position, state->written, state->dtype));
    ports.push_back({.role = Port::Role::Update,
                     .index = parameter->index,
                     .label = parameter->label,
                     .strides = parameter->strides,
                     .order = parameter->order,
                     .into = static_cast<int>(parameter - parameters.begin())});
  }
  setResults(forward, results, ports);
  if (tuple)
    forward->setAttr(kTupleAttribute, mlir::UnitAttr::get(forward.getContext()));
  return {};
}

void eraseUnused(mlir::Block &block) {
  for (mlir::Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (mlir::isOpTriviallyDead(&op))
      op.erase();
}

} // namespace

Result<Returned> evaluateEntry(Emitter &emitter, mlir::Block &block, const ast::File &file,
                               const ast::Function &function, const Signature &signature) {
  NF_ASSIGN(shapes, declaredSizes(file.text, function, signature, emitter.unknownIntegers));
  if (const TensorForm *first = firstTensor(signature))
    emitter.storageType = first->dtype;
  for (const ArgumentForm &form : signature.arguments)
    if (const auto *tensor = std::get_if<TensorForm>(&form); tensor && tensor->dtype == DType::F64)
      emitter.computeType = DType::F64;

  Variables variables;
  for (auto [parameter, form, shape] :
       llvm::zip_equal(function.parameters, signature.arguments, shapes)) {
    variables[parameter.name.text] = enter(emitter, block, parameter, form, shape);
    std::set<std::string> names;
    for (const Size &size : shape)
      size.collectSymbols(names);
    for (const std::string &name : names)
      if (function.sizeNames.contains(name))
        variables[name] = Size::symbol(name);
  }
  return evaluateFunction(emitter, file, function, std::move(variables));
}

} // namespace nf::frontend

nf::Result<mlir::OwningOpRef<mlir::ModuleOp>> nf::importFunction(mlir::MLIRContext &context,
                                                                 const Source &source,
                                                                 const Signature &signature,
                                                                 SizeFacts &facts) {
  using namespace frontend;
  NF_ASSIGN(declaration, source.function(signature.function));
  const ast::File &file = source.file();
  const ast::Function &function = file.functions[declaration - file.declarations.data()];

  context.loadDialect<NFDialect, mlir::func::FuncDialect>();
  const mlir::Location location = mlir::FileLineColLoc::get(
      &context, source.fileName(), function.name.position.line, function.name.position.column);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(location);
  auto forward =
      mlir::func::FuncOp::create(location, "forward", mlir::FunctionType::get(&context, {}, {}));
  module->push_back(forward);
  mlir::Block &block = *forward.addEntryBlock();

  Emitter emitter(file.text, context, block, facts);
  NF_ASSIGN(returned, evaluateEntry(emitter, block, file, function, signature));
  const std::vector<Port> parameters = parameterPorts(emitter, function, signature, block);
  forward.setType(mlir::FunctionType::get(&context, block.getArgumentTypes(), {}));
  forward.setAllArgAttrs(
      llvm::map_to_vector(parameters, [&](const Port &port) { return port.attributes(&context); }));
  NF_TRY(returnResults(emitter, forward, parameters, returned));
  eraseUnused(block);
  return module;
}
