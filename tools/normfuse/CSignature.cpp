#include "CSignature.h"

#include "CNames.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;

namespace nf::tool {
namespace {

struct Element {
  const char *type, *code;
};

Element elementOf(DType dtype) {
  switch (dtype) {
  case DType::F32:
    return {"float", "NF_F32"};
  case DType::F16:
    return {"nf_f16", "NF_F16"};
  case DType::BF16:
    return {"nf_bf16", "NF_BF16"};
  case DType::F64:
    return {"double", "NF_F64"};
  case DType::Bool:
    return {"uint8_t", "NF_I1"};
  case DType::F8E4M3:
    return {"nf_f8e4m3", "NF_F8E4M3"};
  case DType::F8E5M2:
    return {"nf_f8e5m2", "NF_F8E5M2"};
  case DType::I8:
    return {"int8_t", "NF_I8"};
  case DType::I32:
    return {"int32_t", "NF_I32"};
  case DType::I64:
    return {"int64_t", "NF_I64"};
  }
  llvm_unreachable("an element type is missing");
}

std::string pointerTo(DType dtype, bool isConst) {
  return formatv("{0}{1} *", isConst ? "const " : "", elementOf(dtype).type);
}

/// C has no literal for the least integer.
std::string literalOf(int64_t value) {
  return value == INT64_MIN ? "INT64_MIN" : std::to_string(value);
}

std::string scalarArgument(const char *kind, const std::string &real, const std::string &integer) {
  return std::string("{") + kind + ", 0, 0, 0, NULL, {0}, {0}, " + real + ", " + integer + "}";
}

std::string braced(const std::vector<std::string> &items) {
  return "{" + (items.empty() ? "0" : llvm::join(items, ", ")) + "}";
}

std::string describeShape(std::span<const Size> sizes, std::span<const Size> strides) {
  const bool isRowMajor = std::ranges::equal(
      strides, Layout::rowMajor(static_cast<int>(sizes.size())).stridesFor(sizes));
  return str(sizes) + (isRowMajor ? "" : " with strides " + str(strides));
}

class Builder {
public:
  Builder(const FunctionDeclaration &function, std::span<const ArgumentType> types,
          const Request &request, const Interface &interface)
      : function_(function), types_(types), request_(request), interface_(interface),
        sizesOf_(types.size()) {}

  CSignature build() && {
    // Sizes come first, and a name wherever it stands alone.
    for (const Operand &operand : interface_.operands)
      if (operand.role == Operand::Role::Parameter && !operand.isScalar)
        nameSizes(operand);
    for (const Operand &operand : interface_.operands)
      if (operand.role == Operand::Role::Parameter && !operand.isScalar)
        findSizes(operand);
    for (size_t i = 0; i < types_.size(); ++i)
      made_.arguments.push_back(addArgument(i));
    for (const Operand &operand : interface_.operands)
      if (operand.role == Operand::Role::Result)
        addResult(operand);
    if (request_.backward)
      addGradients(*request_.backward);
    return std::move(made_);
  }

private:
  std::string addInput(std::string type, llvm::StringRef role, llvm::StringRef name,
                       std::string note = "") {
    made_.inputs.push_back({std::move(type), names_.claim(role, name), std::move(note)});
    return made_.inputs.back().name;
  }

  /// With the sizes that are compiled in as numbers, and the others by their names in C.
  Size inC(const Size &size) const {
    return size.substitute(request_.fixedSizes).substitute([&](const std::string &name) {
      auto found = symbols_.find(name);
      return Size::symbol(found == symbols_.end() ? spellInC(name) : found->second);
    });
  }

  std::vector<Size> inC(std::vector<Size> sizes) const {
    for (Size &size : sizes)
      size = inC(size);
    return sizes;
  }

  void nameSizes(const Operand &tensor) {
    for (auto [size, given] : llvm::zip(tensor.sizes, types_[tensor.index].sizes))
      if (std::optional<std::string> name = size.substitute(request_.fixedSizes).asSymbol();
          name && !given && !symbols_.contains(*name))
        symbols_[*name] = addInput("int64_t ", "dim", *name);
  }

  /// An axis whose size is a formula is a parameter too, which the runtime checks.
  void findSizes(const Operand &tensor) {
    for (auto [axis, given] : llvm::enumerate(types_[tensor.index].sizes)) {
      Size size = given ? Size(*given) : inC(tensor.sizes[axis]);
      if (!size.constant() && !size.asSymbol())
        size = Size::symbol(
            addInput("int64_t ", "dim", tensor.label + "_" + std::to_string(axis), size.str()));
      sizesOf_[tensor.index].push_back(size);
    }
  }

  std::string addArgument(size_t position) {
    const Parameter &parameter = function_.parameters[position];
    const ArgumentForm &form = request_.signature.arguments[position];
    if (const auto *tensor = std::get_if<TensorForm>(&form))
      return addTensor(parameter, *tensor, sizesOf_[position]);
    if (std::holds_alternative<RuntimeFloat>(form)) {
      const std::optional<Literal> &usual = types_[position].value;
      std::string note;
      if (const double *value = usual ? std::get_if<double>(&*usual) : nullptr)
        llvm::raw_string_ostream(note) << llvm::format("usually %g", *value);
      return scalarArgument("NF_FLOAT", addInput("double ", "in", parameter.name, note), "0");
    }
    if (std::holds_alternative<RuntimeInt>(form)) {
      const char *type = parameter.kind == Parameter::Kind::Seed ? "uint64_t " : "int64_t ";
      symbols_[parameter.name] = addInput(type, "in", parameter.name);
      return scalarArgument("NF_RUNTIME_INT", "0", "(int64_t)" + symbols_[parameter.name]);
    }
    std::string &constant = made_.constants.emplace_back(spellInC(parameter.name) + " = ");
    if (const auto *integer = std::get_if<int64_t>(&form)) {
      constant += std::to_string(*integer);
      return scalarArgument("NF_INT", "0", literalOf(*integer));
    }
    if (const auto *flag = std::get_if<bool>(&form)) {
      constant += *flag ? "True" : "False";
      return scalarArgument("NF_BOOL", "0", *flag ? "1" : "0");
    }
    constant += "None";
    return scalarArgument("NF_NONE", "0", "0");
  }

  std::string addTensor(const Parameter &parameter, const TensorForm &form,
                        const std::vector<Size> &sizes) {
    const size_t input = made_.inputs.size();
    const std::string name = addInput(pointerTo(form.dtype, !parameter.isState),
                                      parameter.isState ? "inout" : "in", parameter.name);
    std::vector<std::string> sizeTexts, strideTexts(sizes.size(), "0");
    std::vector<Size> strides(sizes.size());
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      sizeTexts.push_back(size.str());
      if (form.layout.strides[axis] == Layout::Stride::Any)
        strideTexts[axis] =
            addInput("int64_t ", "stride", parameter.name + "_" + std::to_string(axis));
    }
    Size next = 1;
    std::string nextText = "1";
    for (int axis : llvm::reverse(form.layout.order)) {
      if (form.layout.strides[axis] == Layout::Stride::Zero)
        continue;
      if (form.layout.strides[axis] == Layout::Stride::Any) {
        nextText = strideTexts[axis];
        next = Size::symbol(nextText);
      }
      strides[axis] = next;
      strideTexts[axis] = nextText;
      next *= sizes[axis];
      nextText = next.constant() || next.asSymbol()
                     ? next.str()
                     : formatv("Times({0}, {1})", nextText, sizeTexts[axis]).str();
    }
    made_.inputs[input].note = describeShape(sizes, strides);
    return formatv("{{NF_TENSOR, {0}, {1}, {2}, (void *)(uintptr_t){3}, {4}, {5}, 0, 0}",
                   elementOf(form.dtype).code, sizes.size(), parameter.isState ? 0 : 1, name,
                   braced(sizeTexts), braced(strideTexts));
  }

  void addResult(const Operand &result) {
    const std::string shape = describeShape(inC(result.sizes), inC(result.strides));
    made_.results.push_back(
        {pointerTo(result.dtype, false), names_.claim("out", result.label), shape});
    if (!request_.backward)
      return;
    std::optional<CParameter> &cotangent = made_.cotangents.emplace_back();
    if (const std::optional<TensorForm> &form = request_.backward->cotangents[result.index])
      cotangent = {pointerTo(form->dtype, true), names_.claim("dout", result.label), shape};
  }

  void addGradients(const BackwardRequest &backward) {
    made_.gradients.resize(types_.size());
    for (size_t i = 0; i < backward.wanted.size(); ++i) {
      if (!backward.wanted[i])
        continue;
      const bool isAdded = i < backward.into.size() && backward.into[i];
      const TensorForm &form =
          isAdded ? *backward.into[i] : std::get<TensorForm>(request_.signature.arguments[i]);
      const std::vector<Size> strides = Layout::dense(form.layout.order).stridesFor(sizesOf_[i]);
      made_.differentiable |= only(i);
      made_.gradients[i] = {
          pointerTo(form.dtype, false), names_.claim("grad", function_.parameters[i].name),
          describeShape(sizesOf_[i], strides) + (isAdded ? ", always added to" : "")};
    }
  }

  const FunctionDeclaration &function_;
  std::span<const ArgumentType> types_;
  const Request &request_;
  const Interface &interface_;
  ParameterNames names_;
  std::map<std::string, std::string> symbols_;
  std::vector<std::vector<Size>> sizesOf_; ///< By parameter, each a number or a name in C.
  CSignature made_;
};

} // namespace

Result<CSignature> CSignature::of(const Module &module, const std::string &function,
                                  List<std::string> types, const BuildOptions &options) {
  NF_ASSIGN(declared, module.source().function(function));
  NF_ASSIGN(parsed, parseArgumentTypes(*declared, types));
  BuildOptions overwriting = options;
  overwriting.accumulate = false;
  NF_ASSIGN(requests, module.requests(function, types, overwriting));
  const Request &request = requests.back();
  NF_ASSIGN(interface, describe(module.source(), request.signature, request.fixedSizes));
  return Builder(*declared, parsed, request, interface).build();
}

} // namespace nf::tool
