#include "Parameters.h"

#include "Seeds.h"
#include "States.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace nf::frontend {
namespace {

using Kind = Parameter::Kind;
using SizeValues = std::map<std::string, Size>;

std::set<std::string> namesLacking(const Size &size, const std::set<std::string> &known) {
  std::set<std::string> names;
  size.collectSymbols(names);
  std::erase_if(names, [&](const std::string &name) { return known.contains(name); });
  return names;
}

Size substitute(const Size &size, const SizeValues &values) {
  return size.substitute([&](const std::string &name) -> std::optional<Size> {
    const auto found = values.find(name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  });
}

Shape instantiate(const ast::ShapePattern &pattern, const SizeValues &values, ArrayRef<Size> rest) {
  Shape shape;
  for (const Size &size : pattern.sizes)
    shape.push_back(substitute(size, values));
  if (pattern.rest)
    shape.insert(shape.begin() + *pattern.rest, rest.begin(), rest.end());
  return shape;
}

/// What is wrong with a tensor of `rank` axes, if anything. The first `...` sets `restRank`.
std::optional<std::string> checkRank(const ast::Parameter &parameter, size_t rank,
                                     std::optional<size_t> &restRank) {
  const size_t named = parameter.shape.sizes.size();
  const std::string start = parameter.annotationText + " needs ";
  if (parameter.shape.rest && !restRank) {
    if (rank < named)
      return start + "at least " + counted(named, "axis", "axes");
    restRank = rank - named;
  }
  const size_t wanted = named + (parameter.shape.rest ? *restRank : 0);
  if (rank == wanted)
    return std::nullopt;
  return start + counted(wanted, "axis", "axes") +
         (parameter.shape.rest ? ", since '...' is the same axes in every parameter" : "");
}

std::string describe(const ArgumentForm &form) {
  if (const auto *tensor = std::get_if<TensorForm>(&form))
    return tensor->dtype == DType::Bool ? "a mask"
                                        : "a tensor of " + std::string(nameOf(tensor->dtype));
  if (std::holds_alternative<std::monostate>(form))
    return "None";
  if (std::holds_alternative<RuntimeFloat>(form))
    return "a float";
  if (std::holds_alternative<RuntimeInt>(form))
    return "a run-time int";
  return std::holds_alternative<bool>(form) ? "a bool" : "an int";
}

bool fits(const Parameter &parameter, const ArgumentForm &form) {
  if (std::holds_alternative<std::monostate>(form))
    return parameter.isOptional;
  if (const auto *tensor = std::get_if<TensorForm>(&form))
    return parameter.kind == Kind::Tensor && parameter.isMask == (tensor->dtype == DType::Bool) &&
           parameter.isInteger == isInteger(tensor->dtype) && !isQuantised(tensor->dtype);
  if (std::holds_alternative<RuntimeFloat>(form))
    return parameter.kind == Kind::Float;
  if (std::holds_alternative<RuntimeInt>(form))
    return parameter.isRuntimeInt();
  return parameter.kind == (std::holds_alternative<bool>(form) ? Kind::Bool : Kind::Int);
}

/// `argument` as the kind of value that `parameter` declares.
Result<Value> admit(Emitter &emitter, const ast::Parameter &parameter, const Argument &argument) {
  const Parameter &declared = parameter.declared;
  const Value &value = argument.value;
  if ((value.isNone() && declared.isOptional) ||
      (declared.kind == Kind::Bool && value.is<bool>()) ||
      ((declared.kind == Kind::Int || declared.kind == Kind::Index) && value.is<Size>()) ||
      (declared.isCache && value.is<Tensor>() && value.as<Tensor>()->isCache()))
    return value;
  if (declared.kind == Kind::Seed && (value.is<Seed>() || value.is<Size>())) {
    NF_ASSIGN(seed, seedOf(emitter, argument));
    return Value(seed);
  }
  if (!declared.isCache && (value.is<Tensor>() || value.is<Size>() || value.is<double>())) {
    NF_ASSIGN(tensor, emitter.tensor(argument));
    if (tensor.link && !declared.isState)
      tensor.link->isWritable = false;
    if (tensor.isMask() == declared.isMask && tensor.isInt() == declared.isInteger &&
        declared.isState == isWritableState(tensor) &&
        (declared.kind == Kind::Tensor || (declared.kind == Kind::Float && tensor.rank() == 0)))
      return Value(tensor);
  }
  return emitter.expected(argument, parameter.annotationText + " for " + quoted(declared.name),
                          "pass what the annotation says, or change the annotation");
}

/// Gives `tensor` the very sizes that its parameter declares.
Result<Tensor> conform(Emitter &emitter, const ast::Parameter &parameter, Position position,
                       const Tensor &tensor, ArrayRef<Size> shape) {
  Complaint complaint{.position = position,
                      .hint = "it is declared as " + parameter.annotationText +
                              ", and a name means one size in a signature"};
  complaint << quoted(parameter.name.text) + " must be " << shape << StringRef(", but is ")
            << tensor.shape();
  for (auto [wanted, found] : llvm::zip_equal(shape, tensor.shape())) {
    if (!emitter.canMatch(wanted, found))
      return emitter.error(complaint);
    NF_TRY(emitter.requireEqual(wanted, found, complaint));
  }
  return emitter.reshape(position, tensor, shape);
}

/// The value of `origin.name` when its size is `found`. `conform` checks that it divides.
Result<Size> solve(Emitter &emitter, const SizeOrigin &origin, const SizeValues &values,
                   const Size &found, Position position) {
  const Size scale = substitute(origin.scale, values);
  const Size scaled = found - substitute(origin.offset, values);
  Complaint complaint{.position = position, .hint = "compare it with the annotation"};
  complaint << quoted(origin.name) + " cannot be worked out from a size of " << found;
  if (!scaled.exactDiv(scale))
    NF_TRY(emitter.requireAtLeast(max(scale, -scale), 1, complaint));
  const Size value = floorDiv(scaled, scale);
  if (value != found)
    NF_TRY(emitter.requireAtLeast(value, 0, complaint));
  return value;
}

} // namespace

Result<std::vector<SizeOrigin>> originsOfSizes(const SourceText &source,
                                               const ast::Function &function,
                                               const std::vector<bool> &isGiven) {
  std::set<std::string> known;
  std::vector<std::pair<size_t, size_t>> places;
  for (auto [index, parameter] : llvm::enumerate(function.parameters)) {
    known.insert(parameter.name.text);
    for (size_t place = 0; isGiven[index] && place < parameter.shape.sizes.size(); ++place)
      places.emplace_back(index, place);
  }

  std::vector<SizeOrigin> origins;
  const auto learn = [&](bool isBareOnly) {
    const size_t before = origins.size();
    for (auto [index, place] : places) {
      const Size &size = function.parameters[index].shape.sizes[place];
      const std::set<std::string> names = namesLacking(size, known);
      if (names.size() != 1 || (isBareOnly && !size.asSymbol()))
        continue;
      const std::string &name = *names.begin();
      const Size offset = size.substitute(SymbolValues{{name, 0}});
      const Size scale = size.substitute(SymbolValues{{name, 1}}) - offset;
      if (scale * Size::symbol(name) + offset != size)
        continue;
      origins.push_back({name, index, place, scale, offset});
      known.insert(name);
    }
    return origins.size() > before;
  };
  learn(/*isBareOnly=*/true);
  while (learn(/*isBareOnly=*/false))
    continue;

  for (auto [index, place] : places) {
    const ast::Parameter &parameter = function.parameters[index];
    if (auto names = namesLacking(parameter.shape.sizes[place], known); !names.empty())
      return source.error(parameter.annotation.position,
                          quoted(*names.begin()) +
                              " cannot be worked out from the arguments' sizes",
                          "give this axis a name of its own, or make " + quoted(*names.begin()) +
                              " an int parameter");
  }
  return origins;
}

Result<std::vector<std::vector<Size>>> declaredSizes(const SourceText &source,
                                                     const ast::Function &function,
                                                     const Signature &signature,
                                                     const std::set<std::string> &unknown) {
  if (signature.arguments.size() != function.parameters.size())
    return invalidArgument(function.name.text + " takes " +
                           counted(function.parameters.size(), "argument", "arguments") + ", not " +
                           std::to_string(signature.arguments.size()));
  SizeValues integers;
  std::optional<size_t> restRank;
  std::vector<bool> isGiven;
  for (auto [parameter, form] : llvm::zip_equal(function.parameters, signature.arguments)) {
    const std::string &name = parameter.name.text;
    if (!fits(parameter.declared, form))
      return invalidArgument(name + ": expected " + parameter.annotationText + ", found " +
                             describe(form));
    if (const auto *integer = std::get_if<int64_t>(&form); integer && !unknown.contains(name))
      integers[name] = *integer;
    const auto *tensor = std::get_if<TensorForm>(&form);
    isGiven.push_back(tensor != nullptr);
    if (!tensor)
      continue;
    const size_t rank = tensor->layout.rank();
    const std::string found = name + ": has " + counted(rank, "axis", "axes") + ", but ";
    if (rank > kMaxRank)
      return invalidArgument(found + "the limit is " + std::to_string(kMaxRank));
    if (std::optional<std::string> fault = checkRank(parameter, rank, restRank))
      return invalidArgument(found + *fault);
  }
  NF_TRY(originsOfSizes(source, function, isGiven).status());

  Shape rest;
  while (rest.size() < restRank.value_or(0))
    rest.push_back(restSymbol(static_cast<int>(rest.size())));
  std::vector<std::vector<Size>> sizes(isGiven.size());
  for (auto [index, parameter] : llvm::enumerate(function.parameters)) {
    if (isGiven[index])
      llvm::append_range(sizes[index], instantiate(parameter.shape, integers, rest));
    const auto isImpossible = [](const Size &size) {
      return !size.isValid() || size.constant().value_or(0) < 0;
    };
    if (llvm::any_of(sizes[index], isImpossible))
      return invalidArgument(parameter.name.text + ": with these int arguments, a size of " +
                             parameter.annotationText +
                             " is negative, overflows or divides by zero");
  }
  return sizes;
}

Result<Variables> bindArguments(Emitter &emitter, const ast::Function &function,
                                ArrayRef<Argument> arguments) {
  Variables variables;
  SizeValues sizes;
  Shape rest;
  std::optional<size_t> restRank;
  std::vector<bool> isGiven;
  for (auto [parameter, argument] : llvm::zip_equal(function.parameters, arguments)) {
    NF_ASSIGN(value, admit(emitter, parameter, argument));
    variables[parameter.name.text] = value;
    if (const auto *size = value.as<Size>())
      sizes[parameter.name.text] = *size;
    const auto *tensor = value.as<Tensor>();
    isGiven.push_back(tensor && parameter.declared.kind == Kind::Tensor);
    if (!isGiven.back())
      continue;
    const bool setsRest = parameter.shape.rest && !restRank;
    if (std::optional<std::string> fault = checkRank(parameter, tensor->rank(), restRank))
      return emitter.error(argument.position,
                           quoted(parameter.name.text) + " cannot be " + value.describe(), *fault);
    if (setsRest)
      rest = Shape(tensor->shape().slice(*parameter.shape.rest, *restRank));
  }
  const auto tensorOf = [&](size_t index) {
    return *variables[function.parameters[index].name.text].as<Tensor>();
  };

  NF_ASSIGN(origins, originsOfSizes(emitter.source, function, isGiven));
  for (const SizeOrigin &origin : origins) {
    const std::optional<size_t> restPlace = function.parameters[origin.parameter].shape.rest;
    const size_t axis = origin.place + (restPlace && origin.place >= *restPlace ? rest.size() : 0);
    NF_ASSIGN(value, solve(emitter, origin, sizes, tensorOf(origin.parameter).shape()[axis],
                           arguments[origin.parameter].position));
    sizes[origin.name] = value;
    variables[origin.name] = value;
  }
  for (auto [index, parameter] : llvm::enumerate(function.parameters)) {
    if (!isGiven[index])
      continue;
    NF_ASSIGN(tensor, conform(emitter, parameter, arguments[index].position, tensorOf(index),
                              instantiate(parameter.shape, sizes, rest)));
    variables[parameter.name.text] = tensor;
  }
  return variables;
}

} // namespace nf::frontend
