#include "CInterface.h"

#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace nf::tool {
namespace {

// In these texts `@` stands for the prefix. What the source declares for itself has a capital,
// which no prefix has.

constexpr StringRef kBanner = "// Written by `normfuse compile`. Do not edit.\n";

constexpr StringRef kDeclarationsBegin = R"(
#include <normfuse/Runtime/CAPI.h>

#ifdef __cplusplus
extern "C" {
#endif

// A function gives NF_OK, or a failure whose message is nf_last_error(). Tensors are in the
// device's memory, and row-major unless their strides are given. `resources` holds the stream, the
// tape and the workspace, and may be null if there is no tape. Any thread may call.

typedef struct @_bundle @_bundle;

/// `device` is `cpu`, `sim`, `cuda` or `cuda:1`.
int @_open(const char *device, @_bundle **bundle);
void @_close(@_bundle *bundle);
)";

constexpr StringRef kDeclarationsEnd = R"(
#ifdef __cplusplus
}
#endif
)";

constexpr StringRef kHandle = R"(
enum { Count = sizeof Names / sizeof *Names };

struct @_bundle {
  nf_device *device;
  nf_function *functions[Count];
};

int @_open(const char *device, @_bundle **bundle) {
  if (!bundle)
    return nf_bundle_read(NULL, 0, NULL); // Sets the message for a null pointer.
  @_bundle *made = *bundle = (@_bundle *)calloc(1, sizeof *made);
  if (!made)
    return NF_OUT_OF_MEMORY;
  nf_bundle *programs = NULL;
  int status = nf_device_open(device, &made->device);
  if (status == NF_OK)
    status = nf_bundle_read(Bytes, sizeof Bytes - 1, &programs);
  for (size_t i = 0; i < Count && status == NF_OK; ++i)
    status = nf_bundle_function(programs, Names[i], &made->functions[i]);
  nf_bundle_free(programs);
  if (status != NF_OK) {
    @_close(made);
    *bundle = NULL;
  }
  return status;
}

void @_close(@_bundle *bundle) {
  if (!bundle)
    return;
  for (size_t i = 0; i < Count; ++i)
    nf_function_free(bundle->functions[i]);
  nf_device_free(bundle->device);
  free(bundle);
}

// Sizes too large for this are refused by the runtime.
#define Times(a, b) ((int64_t)((uint64_t)(a) * (uint64_t)(b)))
)";

std::string withPrefix(StringRef text, StringRef prefix) {
  return llvm::join(llvm::split(text, '@'), prefix);
}

/// Compilers read a string many times as fast as a list of numbers.
std::string stringLiteralOf(StringRef bytes) {
  constexpr size_t kLineLength = 96;
  std::string text = "\"";
  size_t lineStart = 0;
  for (unsigned char byte : bytes.bytes()) {
    if (text.size() - lineStart >= kLineLength) {
      lineStart = text.size();
      text += "\"\n    \"";
    }
    if (llvm::isPrint(static_cast<char>(byte)) &&
        !StringRef("\"\\?").contains(static_cast<char>(byte)))
      text += static_cast<char>(byte);
    else
      text += {'\\', llvm::hexdigit(byte >> 6), llvm::hexdigit(byte >> 3 & 7),
               llvm::hexdigit(byte & 7)};
  }
  return text + '"';
}

/// One C function: a dense call with the signature's inputs.
struct Pass {
  std::string suffix, summary;
  ParameterSet gradients = 0;
  std::vector<std::optional<CParameter>> outputs, cotangents;
  bool isAdded = false, isMeasure = false;
};

std::vector<Pass> passesOf(const CSignature &signature, bool canAccumulate) {
  const std::vector<std::optional<CParameter>> results(signature.results.begin(),
                                                       signature.results.end());
  const ParameterSet all = signature.differentiable;
  std::vector<Pass> passes = {{"", "Writes the results, and no tape.", 0, results}};
  if (all != 0) {
    passes.push_back({"_forward", "Writes the results and the tape.", all, results});
    passes.push_back({"_backward",
                      "Writes the gradients, given the forward call's inputs and tape.", all,
                      signature.gradients, signature.cotangents});
    if (canAccumulate)
      passes.push_back({"_accumulate", "The same, but adds to the gradients.", all,
                        signature.gradients, signature.cotangents, /*isAdded=*/true});
  }
  passes.push_back({.suffix = "_needs",
                    .summary = "The memory that serves each of these calls with these inputs.",
                    .gradients = all,
                    .isAdded = canAccumulate,
                    .isMeasure = true});
  return passes;
}

std::string prototypeOf(const std::string &name, const std::string &prefix,
                        const CSignature &signature, const Pass &pass) {
  std::vector<CParameter> parameters = {{"const " + prefix + "_bundle *", "bundle"}};
  llvm::append_range(parameters, signature.inputs);
  for (const auto *list : {&pass.cotangents, &pass.outputs})
    for (const std::optional<CParameter> &parameter : *list)
      if (parameter)
        parameters.push_back(*parameter);
  std::string text = "int " + name + "(\n";
  for (const CParameter &parameter : parameters)
    text += "    " + parameter.type + parameter.name + "," +
            (parameter.note.empty() ? "" : " // " + parameter.note) + "\n";
  return text + (pass.isMeasure ? "    nf_needs *needs)" : "    const nf_resources *resources)");
}

std::string bodyOf(size_t entry, const CSignature &signature, const Pass &pass) {
  std::string text = "  const nf_argument arguments[] = {\n      " +
                     llvm::join(signature.arguments, ",\n      ") + "};\n";
  // Declares an array, and gives its address and its length.
  auto declare = [&](const std::string &type, const std::string &name,
                     const std::vector<std::optional<CParameter>> &items) -> std::string {
    if (items.empty())
      return "NULL, 0";
    auto names =
        llvm::map_range(items, [](const auto &item) { return item ? item->name : "NULL"; });
    text += "  " + type + " " + name + "[] = {" + llvm::join(names, ", ") + "};\n";
    return name + ", " + std::to_string(items.size());
  };
  const std::string outputs = declare("void *const", "outputs", pass.outputs);
  const std::string cotangents = declare("const void *const", "cotangents", pass.cotangents);
  text += "  const nf_dense_call call = {arguments, " + std::to_string(signature.arguments.size()) +
          ", 0x" + llvm::utohexstr(pass.gradients) + "u, " + outputs + ", " + cotangents + ", " +
          (pass.isAdded ? "1" : "0") + "};\n";
  return text + "  return " + (pass.isMeasure ? "nf_measure_dense" : "nf_run_dense") +
         "(\n      bundle ? bundle->functions[" + std::to_string(entry) +
         "] : NULL, bundle ? bundle->device : NULL, &call, " +
         (pass.isMeasure ? "needs" : "resources") + ");\n";
}

} // namespace

Result<CInterface> CInterface::create(const std::string &prefix) {
  CInterface interface(prefix);
  for (const char *name : {"bundle", "open", "close"})
    NF_TRY(interface.names_.claim(name, "the header's own handle").status());
  return interface;
}

Status CInterface::add(const std::string &name, const CSignature &signature, bool canAccumulate) {
  const std::string owner =
      "signature " + std::to_string(entries_.size() + 1) + " ('" + name + "')";
  prototypes_ += "\n// " + spellInC(name);
  if (!signature.constants.empty())
    prototypes_ += ", with " + llvm::join(signature.constants, ", ");
  prototypes_ += "\n";
  for (const Pass &pass : passesOf(signature, canAccumulate)) {
    NF_ASSIGN(symbol, names_.claim(name + pass.suffix, owner));
    const std::string prototype = prototypeOf(symbol, prefix_, signature, pass);
    prototypes_ += "\n/// " + pass.summary + "\n" + prototype + ";\n";
    definitions_ += "\n" + prototype + " {\n" + bodyOf(entries_.size(), signature, pass) + "}\n";
  }
  entries_.push_back(name);
  return {};
}

std::string CInterface::declarations() const {
  return withPrefix(kDeclarationsBegin, prefix_) + prototypes_ + kDeclarationsEnd.str();
}

std::string CInterface::header() const { return kBanner.str() + "#pragma once\n" + declarations(); }

std::string CInterface::source(std::string_view bundle) const {
  return kBanner.str() + "#include <stdlib.h>\n" + declarations() +
         "\n#pragma GCC diagnostic ignored \"-Woverlength-strings\"\n"
         "static const char Bytes[] =\n    " +
         stringLiteralOf(bundle) + ";\n\nstatic const char *const Names[] = {" +
         llvm::join(llvm::map_range(entries_, stringLiteralOf), ", ") + "};\n" +
         withPrefix(kHandle, prefix_) + definitions_;
}

} // namespace nf::tool
