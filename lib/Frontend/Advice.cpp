#include "Advice.h"

#include "Builtins.h"

using llvm::StringLiteral;
using llvm::StringRef;

namespace nf::frontend {
namespace {

struct Advice {
  StringLiteral words; ///< With spaces between them.
  StringLiteral text;
};

constexpr Advice kTokens[] = {
    {"while", "write 'for i in range(n)', with n known at compile time"},
    {"break continue", "put the rest of the loop's body under an 'if'"},
    {"import from", "the built-ins need no import; for a shipped norm, write 'from "
                    "normfuse.library import name' at the top level"},
    {"class", "write functions at the top level, and pass the weights as parameters"},
    {"lambda", "write a 'def' at the top level and call it"},
    {"try except finally raise", "remove it: a kernel has no exceptions"},
    {"assert", "state sizes in the annotations, such as Tensor[N, 2 * D]; each call checks them"},
    {"with as", "remove it; stop_gradient(x) keeps a gradient from flowing"},
    {"global nonlocal", "pass the value as a parameter, and return the new one"},
    {"del", "remove it: the compiler frees what is no longer used"},
    {"yield", "return a tuple"},
    {"async await", "write a plain 'def' and a plain call"},
    {"{", "there are no dicts or sets; write a tuple"},
    {":=", "assign on a line of its own"},
    {"<< >> <<= >>=", "multiply or divide by a power of 2"},
};

constexpr Advice kNames[] = {
    {"print breakpoint", "return the value to see it"},
    {"true", "write True"},
    {"false", "write False"},
    {"null", "write None"},
    {"inf", "write float(\"inf\")"},
    {"nan", "write float(\"nan\")"},
    {"pi", "write 3.141592653589793"},
    {"float32", "write f32"},
    {"float64", "write f64"},
    {"float16", "write f16"},
    {"bfloat16", "write bf16"},
    {"int round floor", "write 'a // b' for a whole quotient of integers"},
    {"list", "write tuple(values), or [*values]"},
    {"enumerate reversed", "loop over range(len(values)) and index, or over x[::-1]"},
    {"pow power square", "write 'x ** 2'"},
    {"reciprocal", "write '1 / x'"},
    {"std", "write sqrt(var(x, axis)); var is biased"},
    {"norm", "write sqrt(sum(x * x, axis))"},
    {"amax", "write max(x, axis)"},
    {"amin", "write min(x, axis)"},
    {"clamp", "write clip(x, min, max)"},
    {"cat concatenate", "write concat((a, b), axis)"},
    {"split chunk", "write slices, such as x[..., :D // 2] and x[..., D // 2:]"},
    {"view flatten", "write reshape(x, shape)"},
    {"permute swapaxes", "write transpose(x, axes)"},
    {"flip", "write a slice, such as x[..., ::-1]"},
    {"unsqueeze expand_dims", "index with None, such as x[:, None]"},
    {"squeeze", "index the axis with 0, such as x[:, 0]"},
    {"expand broadcast_to", "remove it: operators broadcast"},
    {"contiguous clone copy", "remove it: a tensor never changes"},
    {"detach", "write stop_gradient(x)"},
    {"to astype type_as half", "write cast(value, x.dtype)"},
    {"size", "write x.shape[axis], or the size's name"},
    {"dim", "write x.ndim"},
    {"masked_fill", "write where(mask, value, x)"},
    {"isnan", "write 'x != x'"},
    {"zeros ones zeros_like ones_like", "write the number: it broadcasts"},
    {"matmul dot", "write 'a @ b'"},
    {"append extend", "write 'values += [value]'"},
};

constexpr Advice kKeywords[] = {
    {"dim dims axes", "axis"}, {"keepdim", "keepdims"}, {"bias", "beta"}, {"epsilon", "eps"},
    {"a_min", "min"},          {"a_max", "max"},        {"input", "x"},
};

bool isAmong(StringRef word, StringRef words) {
  return llvm::is_contained(llvm::split(words, ' '), word);
}

std::optional<StringRef> lookUp(llvm::ArrayRef<Advice> table, StringRef word) {
  for (const Advice &advice : table)
    if (isAmong(word, advice.words))
      return advice.text;
  return std::nullopt;
}

std::string adviceOnUnknown(StringRef name) {
  if (std::optional<StringRef> advice = adviceOnName(name))
    return advice->str();
  return suggest(name, builtinNames(), "write it out with the built-in functions");
}

} // namespace

std::optional<StringRef> adviceOnToken(StringRef token) { return lookUp(kTokens, token); }
std::optional<StringRef> adviceOnName(StringRef name) { return lookUp(kNames, name); }
std::optional<StringRef> synonymOfKeyword(StringRef keyword) { return lookUp(kKeywords, keyword); }

bool isModuleName(StringRef name) {
  return isAmong(name, "np numpy torch F nn jnp jax lax math tl nf normfuse");
}

std::string adviceOnMember(StringRef member) {
  if (findBuiltin(member) || isElementTypeName(member))
    return "write " + quoted(member) + " with no prefix";
  return adviceOnUnknown(member);
}

std::string adviceOnMethod(StringRef receiver, StringRef method) {
  if (method == "float")
    return "remove it: arithmetic is done in f32";
  const Builtin *builtin = findBuiltin(method);
  if (!builtin)
    return adviceOnUnknown(method);
  return ("write " + method + "(" + receiver + (builtin->parameters.size() > 1 ? ", ...)" : ")"))
      .str();
}

} // namespace nf::frontend
