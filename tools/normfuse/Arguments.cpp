#include "Arguments.h"

#include "normfuse/IO/Archive.h"
#include "normfuse/IO/Elements.h"
#include "normfuse/IO/Npy.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/xxhash.h"

#include <cstring>
#include <random>

using llvm::StringRef;

namespace nf::tool {
namespace {

Status about(const std::string &name, const Status &status) {
  return {status.code(), "argument '" + name + "': " + status.message()};
}

Result<ArgumentType> parseTensorType(const Assignment &given) {
  return parseArgumentType({.name = given.name, .isOptional = true}, given.value);
}

/// A type comes before a file of the same name. A word that is neither is blamed on the kind that
/// it resembles.
bool namesFile(const Assignment &given) {
  StringRef value = given.value;
  if (value == "None" || parseTensorType(given))
    return false;
  return value.find_first_of("./") != StringRef::npos ||
         llvm::sys::fs::exists(value.split(':').first);
}

/// With no name given, the tensor named as the parameter, or the only one.
Result<io::StoredTensor> readDefaultTensor(const std::string &path, const std::string &parameter) {
  NF_ASSIGN(file, io::Archive::open(path));
  std::vector<std::string> names = file.names();
  if (names.empty() || llvm::is_contained(names, parameter))
    return file.tensor(parameter);
  if (names.size() == 1)
    return file.tensor(names.front());
  return invalidArgument(path + " holds " + std::to_string(names.size()) +
                         " tensors; name one, as in " + path + ":" + names.front());
}

/// Paths and tensor names may both hold colons, so the longest prefix that exists is the path.
Result<io::StoredTensor> readTensor(const Assignment &given) {
  StringRef value = given.value;
  StringRef path = value;
  while (!llvm::sys::fs::exists(path) && path.contains(':'))
    path = path.rsplit(':').first;
  if (path == value || !llvm::sys::fs::exists(path)) {
    bool isArchive = llvm::any_of(std::array{".safetensors", ".npz", ".json"},
                                  [&](StringRef end) { return value.ends_with_insensitive(end); });
    return isArchive ? readDefaultTensor(given.value, given.name) : io::readNpy(given.value);
  }
  NF_ASSIGN(file, io::Archive::open(path.str()));
  return file.tensor(value.drop_front(path.size() + 1).str());
}

std::string typeTextOf(const TensorView &view) {
  bool isRowMajor = view.isLaidOutAs(TensorView(view.data, view.dtype, view.shape()));
  return view.str() + (isRowMajor ? "" : ":column_major");
}

/// An axis that may have any stride gets a gap after each step, so that it is not dense by chance.
Result<TensorView> viewOf(const ArgumentType &type) {
  const auto &form = std::get<TensorForm>(type.form);
  std::vector<int64_t> sizes(type.sizes.size()), strides(type.sizes.size());
  int64_t stride = 1;
  for (int axis : llvm::reverse(form.layout.order)) {
    if (!type.sizes[axis])
      return invalidArgument("running needs every size, but one is '?'");
    sizes[axis] = *type.sizes[axis];
    strides[axis] = stride + (form.layout.strides[axis] == Layout::Stride::Any);
    if (llvm::MulOverflow(strides[axis], std::max<int64_t>(sizes[axis], 1), stride) ||
        stride > INT64_MAX / 8)
      return invalidArgument("the tensor is too large");
  }
  return TensorView(static_cast<void *>(nullptr), form.dtype, sizes, strides);
}

Result<Tensor> makeTensor(const Assignment &given, uint64_t seed) {
  if (namesFile(given)) {
    NF_ASSIGN(stored, readTensor(given));
    return Tensor::upload(Device::cpu(), stored.view);
  }
  NF_ASSIGN(type, parseTensorType(given));
  if (!std::holds_alternative<TensorForm>(type.form))
    return invalidArgument("expected a file or a type");
  NF_ASSIGN(view, viewOf(type));
  return randomTensor(view, given.name, seed);
}

/// A random State may be a variance.
void makePositive(const TensorView &view) {
  io::forEachElement(
      view, [&](char *at) { storeElement(view.dtype, at, std::abs(loadElement(view.dtype, at))); });
}

} // namespace

Result<std::vector<std::string>> typesOf(const Module &module, const CallText &call) {
  NF_ASSIGN(function, module.source().function(call.function));
  std::vector<std::string> types;
  for (const Assignment &given : call.arguments) {
    bool isTensor = llvm::any_of(function->parameters, [&](const Parameter &parameter) {
      return parameter.name == given.name && parameter.kind == Parameter::Kind::Tensor;
    });
    std::string text = given.value;
    if (isTensor && namesFile(given)) {
      Result<io::StoredTensor> stored = readTensor(given);
      if (!stored)
        return about(given.name, stored.status());
      text = typeTextOf(stored->view);
    }
    types.push_back(given.name + "=" + text);
  }
  return types;
}

Result<Values> Values::on(const Device &device) const {
  if (device.usesHostMemory())
    return *this;
  Values copies;
  for (const Argument &argument : arguments) {
    if (!argument.isTensor()) {
      copies.arguments.push_back(argument);
      continue;
    }
    NF_ASSIGN(copy, Tensor::upload(device, argument.tensor));
    copies.add(copy);
  }
  return copies;
}

Result<Values> loadArguments(const Module &module, const CallText &call, uint64_t seed) {
  NF_ASSIGN(function, module.source().function(call.function));
  NF_ASSIGN(texts, typesOf(module, call));
  NF_ASSIGN(types, parseArgumentTypes(*function, texts));
  Values values;
  for (size_t i = 0; i < types.size(); ++i) {
    const Parameter &parameter = function->parameters[i];
    if (std::holds_alternative<TensorForm>(types[i].form)) {
      auto given = std::ranges::find(call.arguments, parameter.name, &Assignment::name);
      NF_ASSIGN(tensor, loadTensor(*given, seed));
      if (parameter.isState && !namesFile(*given))
        makePositive(tensor);
      values.add(tensor);
    } else if (types[i].value || !isRuntimeScalar(types[i].form)) {
      values.arguments.push_back(
          Argument::of(types[i].value.value_or(Literal())).passedTo(parameter));
    } else {
      return invalidArgument("argument '" + parameter.name + "' is missing");
    }
  }
  return values;
}

void drawIndices(const Plan &plan, std::span<const Parameter> parameters, const CallText &call,
                 const Values &values, uint64_t seed) {
  std::map<int, int64_t> limits;
  for (const IndexRange &range : plan.indexRanges()) {
    int64_t &limit = limits.try_emplace(range.parameter(), INT32_MAX).first->second;
    limit = std::clamp<int64_t>(range.limit(), 1, limit);
  }
  for (auto [position, limit] : limits) {
    const std::string &name = parameters[position].name;
    if (namesFile(*std::ranges::find(call.arguments, name, &Assignment::name)))
      continue;
    std::mt19937_64 engine(llvm::xxh3_64bits(name) + seed);
    const TensorView &view = values.arguments[position].tensor;
    io::forEachElement(view, [&](char *at) {
      storeElement(view.dtype, at, static_cast<double>(engine() % limit));
    });
  }
}

Result<Tensor> loadTensor(const Assignment &given, uint64_t seed) {
  Result<Tensor> tensor = makeTensor(given, seed);
  if (!tensor)
    return about(given.name, tensor.status());
  return tensor;
}

Result<Tensor> randomTensor(const TensorView &like, llvm::StringRef name, uint64_t seed) {
  NF_ASSIGN(tensor, Tensor::allocate(Device::cpu(), like));
  std::mt19937_64 engine(llvm::xxh3_64bits(name) + seed);
  std::normal_distribution<double> normal;

  // Drawing is slow, so the values repeat. The period is prime, which keeps rows distinct.
  constexpr int64_t kPeriod = 1048573;
  auto *memory = static_cast<char *>(tensor.data);
  int64_t width = byteWidth(tensor.dtype);
  int64_t bytes = tensor.extent()->end;
  int64_t drawn = std::min(bytes, kPeriod * width);
  for (int64_t at = 0; at < drawn; at += width) {
    double value = normal(engine);
    storeElement(tensor.dtype, memory + at,
                 tensor.dtype == DType::Bool || isInteger(tensor.dtype) ? value > 0 : value);
  }
  for (int64_t at = drawn; at < bytes; at += drawn)
    std::memcpy(memory + at, memory, std::min(drawn, bytes - at));
  return tensor;
}

} // namespace nf::tool
