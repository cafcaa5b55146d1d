#include "Annotations.h"

#include "Evaluator.h"
#include "Operators.h"

using llvm::StringRef;
using nf::ast::Expression;
using Kind = nf::ast::Expression::Kind;

namespace nf::frontend {
namespace {

struct Annotation {
  StringRef name;
  Parameter::Kind kind;
};

constexpr Annotation kAnnotations[] = {
    {"Tensor", Parameter::Kind::Tensor}, {"Bool", Parameter::Kind::Tensor},
    {"float", Parameter::Kind::Float},   {"int", Parameter::Kind::Int},
    {"bool", Parameter::Kind::Bool},     {"State", Parameter::Kind::Tensor},
    {"Int", Parameter::Kind::Tensor},    {"Index", Parameter::Kind::Index},
    {"Seed", Parameter::Kind::Seed},     {"Cache", Parameter::Kind::Tensor}};

constexpr StringRef kKindsHint = "write Tensor[..., D], Bool[N, D], Int[B, T], State[C], Cache[S, "
                                 "D], float, Index, Seed, int or bool";

bool isNone(const Expression &e) { return e.kind == Kind::Literal && e.value.is<None>(); }

/// The `T` of `T | None`, `None | T` or `Optional[T]`; null for anything else.
const Expression *insideOptional(const Expression &e) {
  if (e.kind == Kind::Subscript && e.operands[0].kind == Kind::Name &&
      e.operands[0].name.text == "Optional")
    return &e.operands[1];
  if (e.kind != Kind::Arithmetic || e.words.size() != 1 || e.words[0].text != "|")
    return nullptr;
  return isNone(e.operands[1]) ? &e.operands[0] : isNone(e.operands[0]) ? &e.operands[1] : nullptr;
}

/// The sizes between the brackets, if there are brackets.
const Expression *sizesOf(const ast::Parameter &parameter) {
  const Expression *inner = insideOptional(parameter.annotation);
  const Expression &type = inner ? *inner : parameter.annotation;
  return type.kind == Kind::Subscript ? &type.operands[1] : nullptr;
}

class Reader {
public:
  Reader(Emitter &emitter, const ast::File &file, ast::Function &function)
      : emitter_(emitter), file_(file), function_(function) {}

  Status run() {
    for (ast::Parameter &parameter : function_.parameters) {
      NF_TRY(readKind(parameter));
      NF_TRY(readDefault(parameter));
    }
    for (ast::Parameter &parameter : function_.parameters)
      if (const Expression *sizes = sizesOf(parameter))
        NF_TRY(readShape(*sizes, parameter.shape));
    const std::vector<bool> all(function_.parameters.size(), true);
    return originsOfSizes(file_.text, function_, all).status();
  }

private:
  Status readKind(ast::Parameter &parameter) const {
    const Expression *inner = insideOptional(parameter.annotation);
    const Expression &type = inner ? *inner : parameter.annotation;
    const Expression &head = type.kind == Kind::Subscript ? type.operands[0] : type;
    const StringRef name = head.kind == Kind::Name ? StringRef(head.name.text) : "";
    const Annotation *found = llvm::find_if(kAnnotations, [&](auto &a) { return a.name == name; });
    if (found == std::end(kAnnotations))
      return emitter_.error(head.position, "unknown annotation " + quoted(parameter.annotationText),
                            suggest(name, {"Tensor", "float", "int", "bool"}, kKindsHint));
    const bool isTensor = found->kind == Parameter::Kind::Tensor;
    if (isTensor && !sizesOf(parameter))
      return emitter_.error(head.position, quoted(name) + " needs its sizes",
                            "write " + name + "[N, D], or " + name + "[...] for any shape");
    if (!isTensor && sizesOf(parameter))
      return emitter_.error(head.position, quoted(name) + " has no sizes", kKindsHint);
    parameter.declared = {.name = parameter.name.text,
                          .kind = found->kind,
                          .isOptional = inner != nullptr,
                          .isMask = name == "Bool",
                          .annotation = parameter.annotationText,
                          .isState = name == "State" || name == "Cache",
                          .isInteger = name == "Int",
                          .isCache = name == "Cache"};
    return {};
  }

  Status readDefault(ast::Parameter &parameter) const {
    if (!parameter.defaultValue)
      return {};
    NF_ASSIGN(value, evaluateConstant(emitter_, file_, *parameter.defaultValue));
    Parameter &declared = parameter.declared;
    if (value.isNone()) {
      declared.isOptional = true;
      declared.defaultValue.emplace();
    } else if (declared.kind == Parameter::Kind::Bool && value.is<bool>()) {
      declared.defaultValue = *value.as<bool>();
    } else if ((declared.kind == Parameter::Kind::Int || declared.isRuntimeInt()) &&
               value.is<Size>()) {
      declared.defaultValue = *value.as<Size>()->constant();
    } else if (declared.kind == Parameter::Kind::Float && value.number() && !value.is<bool>()) {
      declared.defaultValue = *value.number();
    } else {
      return emitter_.error(parameter.defaultValue->position,
                            "the default of " + quoted(declared.name + ": " + declared.annotation) +
                                " cannot be " + value.describe(),
                            declared.kind == Parameter::Kind::Tensor
                                ? "a tensor's only default is None"
                                : "give a default of the parameter's own kind");
    }
    return {};
  }

  Status readShape(const Expression &sizes, ast::ShapePattern &pattern) {
    for (const Expression &e :
         sizes.kind == Kind::Tuple ? llvm::ArrayRef(sizes.operands) : llvm::ArrayRef(sizes)) {
      if (e.value.is<Ellipsis>()) {
        if (pattern.rest)
          return emitter_.error(e.position, "a tensor can have only one '...'",
                                "name the other axes");
        pattern.rest = pattern.sizes.size();
        continue;
      }
      NF_ASSIGN(size, readSize(e));
      if (size.constant().value_or(0) < 0)
        return notASize(e);
      pattern.sizes.push_back(size);
    }
    return emitter_.checkRank(pattern.sizes.size(), sizes.position);
  }

  Status notASize(const Expression &e) const {
    return emitter_.error(e.position, "this is not a size",
                          "write a name, a whole number, arithmetic such as 3 * D, or '...'");
  }

  Result<Size> readSize(const Expression &e) {
    if (const auto *size = e.value.as<Size>())
      return *size;
    if (e.kind == Kind::Name)
      return readName(e.name);
    if (e.kind != Kind::Arithmetic)
      return notASize(e);
    NF_ASSIGN(total, readSize(e.operands.front()));
    for (auto [word, operand] : llvm::zip(e.words, llvm::drop_begin(e.operands))) {
      NF_ASSIGN(next, readSize(operand));
      NF_ASSIGN(result, applyArithmetic(emitter_, word, {total, e.position}, {next, e.position}));
      if (!result.is<Size>())
        return emitter_.error(word.position, "this does not give an integer",
                              "divide sizes with '//'");
      total = *result.as<Size>();
    }
    return total;
  }

  Result<Size> readName(const ast::Word &name) {
    for (const ast::Parameter &parameter : function_.parameters) {
      if (parameter.name.text != name.text)
        continue;
      if (parameter.declared.kind == Parameter::Kind::Int && !parameter.declared.isOptional)
        return Size::symbol(name.text);
      return emitter_.error(name.position,
                            quoted(name.text) + " is a parameter, and only an int can be a size",
                            "give the size another name");
    }
    if (const auto constant = file_.constants.find(name.text); constant != file_.constants.end())
      return emitter_.size({constant->second, name.position}, "a size");
    if (parseDType(name.text))
      return emitter_.error(name.position, "an annotation has sizes, but no element type",
                            "remove it: a function takes tensors of any float type");
    function_.sizeNames.insert(name.text);
    return Size::symbol(name.text);
  }

  Emitter &emitter_;
  const ast::File &file_;
  ast::Function &function_;
};

} // namespace

Status readAnnotations(Emitter &emitter, const ast::File &file, ast::Function &function) {
  return Reader(emitter, file, function).run();
}

} // namespace nf::frontend
