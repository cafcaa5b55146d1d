// A step of the build: compiles the operators for one target into a bundle.
#include "normfuse/Compiler/Cache.h"
#include "normfuse/normfuse.h"

#include <cstdio>

using namespace nf;

namespace {

struct Types {
  std::string x, gamma, beta;
};

/// Weights of two different types are rare, and get only the programs for any size.
const Types kTypes[] = {{"f32", "f32", "f32"},    {"f16", "f16", "f16"},   {"f16", "f32", "f32"},
                        {"bf16", "bf16", "bf16"}, {"bf16", "f32", "f32"},  {"f16", "f16", "f32"},
                        {"f16", "f32", "f16"},    {"bf16", "bf16", "f32"}, {"bf16", "f32", "bf16"}};

struct Form {
  std::string sizes, layout;
  /// Whether the other forms serve its calls too, if more slowly.
  bool isOptional = false;
  std::vector<SymbolValues> examples;

  void add(int64_t groups, int64_t perGroup, int64_t positions) {
    examples.push_back({{"N", 2}, {"G", groups}, {"K", perGroup}, {"S", positions}});
  }
};

/// The examples reach from groups of a few elements to far more than a cache holds.
std::vector<Form> forms() {
  Form flat{"?x?x?x1x", "", true}, first{"?x?x?x?x"}, last{"?x?x?x?x", ":0,3,1,2"};
  for (int64_t perGroup = 8; perGroup <= 4096; perGroup *= 2)
    flat.examples.push_back({{"N", 64}, {"G", 32}, {"K", perGroup}});
  for (int64_t positions = 16; positions <= (1 << 20); positions *= 2) {
    first.add(32, 2, positions);
    first.add(32, 32, positions);
    last.add(1, 64, positions);
    if (positions <= 2048) // Small images often have odd sides.
      first.add(32, 5, positions + 1);
  }
  for (int64_t positions : {64, 65536})
    for (int64_t perGroup : {1, 4, 10, 40})
      last.add(32, perGroup, positions);
  return {flat, first, last};
}

Status addOperators(const Module &module, const TargetOptions &target, Bundle &bundle) {
  // A processor with no AVX2 gets right results, but no tuning.
  const bool isTuned = target.cpu != "x86-64";
  for (const Types &types : kTypes)
    for (const Form &form : forms()) {
      BuildOptions options{target};
      if (isTuned && types.gamma == types.beta)
        options.examples = form.examples;
      else if (form.isOptional)
        continue;
      NF_TRY(module.addToBundle(
          bundle, "group_norm_silu",
          {form.sizes + types.x + form.layout, "?x?x" + types.gamma, "?x?x" + types.beta},
          options));
    }
  return {};
}

Status addReadyMade(const Module &module, const TargetOptions &target, Bundle &bundle) {
  const BuildOptions options{.target = target, .backward = true, .accumulate = true};
  // In a model's first layer, the gradient of x would be a whole product for nothing.
  BuildOptions weightsOnly = options;
  weightsOnly.gradients = {"w", "bias"};
  for (const std::string type : {"f32", "f16", "bf16"}) {
    const std::string vector = "?x" + type, matrix = "?x" + vector, images = "?x?x" + matrix;
    NF_TRY(module.addToBundle(bundle, "rmsNorm", {matrix, vector}, options));
    NF_TRY(module.addToBundle(bundle, "layerNorm", {matrix, vector, vector}, options));
    for (const BuildOptions &wanted : {weightsOnly, options})
      NF_TRY(module.addToBundle(bundle, "matMulBiasRelu", {matrix, matrix, vector}, wanted));
    for (const std::string &x : {images, images + ":0,3,1,2"})
      NF_TRY(module.addToBundle(bundle, "groupNormSilu", {x, matrix, matrix}, options));
  }
  return {};
}

Status generate(const std::string &source, const std::string &name, const std::string &output) {
  TargetOptions target{Target::CPU, name};
  for (Target card : {Target::SM80, Target::SM90A})
    if (name == nameOf(card))
      target = {card};
  NF_ASSIGN(module, Module::load(source));
  Bundle bundle;
  NF_TRY((source == "ready_made.fuse" ? addReadyMade : addOperators)(module, target, bundle));
  return bundle.save(output);
}

} // namespace

int main(int count, char **words) {
  setCacheOptions(CacheOptions()); // A build leaves the user's cache alone.
  Status status = count == 4 ? generate(words[1], words[2], words[3])
                             : invalidArgument("expected SOURCE TARGET OUTPUT");
  if (!status)
    std::fprintf(stderr, "%s\n", status.message().c_str());
  return status ? 0 : 1;
}
