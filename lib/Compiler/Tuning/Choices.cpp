#include "Choices.h"

#include <algorithm>

namespace nf::tuning {
namespace {

/// A value that only says what the default does, such as `prefetch=1`, is left out.
std::vector<Choice> choicesOnCPU(const KernelKinds &kinds) {
  std::vector<Choice> choices;
  auto add = [&](bool applies, const char *name, std::vector<int64_t> values) {
    if (applies)
      choices.push_back({name, std::move(values)});
  };
  const bool sweeps = kinds.rows || kinds.maps, multiplies = kinds.products || kinds.chains;
  add(kinds.products, "block_depth", {128, 256, 384, 512, 1024});
  add(kinds.products, "block_columns", {128, 256, 512, 1024});
  add(kinds.chains, "block_columns", {32, 48, 64, 96});
  add(multiplies, "region", {128, 256, 512, 2048});
  add(multiplies, "few_rows", {0, 32, 64});
  add(kinds.products, "split_depth", {0, 1});
  add(multiplies, "multiplier", {0, 1});
  add(sweeps, "stream", {0, 1});
  add(true, "prefetch", {0});
  add(true, "grain", {1 << 14, 1 << 16, 1 << 20, 1 << 22});
  add(sweeps || kinds.chains, "unroll", {1, 2, 4, 8});
  add(sweeps || kinds.scans, "lanes", {8, 16, 32, 64});
  add(sweeps, "band", {1, 2, 4, 8, 16});
  add(sweeps, "keep", {0});
  add(sweeps, "transpose", {0});
  return choices;
}

const std::vector<Choice> &rowChoicesOnCard() {
  static const std::vector<Choice> choices = {{"steps", {1, 2, 4, 8, 16, 32}},
                                              {"blocks", {1, 2, 3, 4, 6, 8, 16}},
                                              {"stages", {1, 2, 3, 4}},
                                              {"block_threads", {32, 64, 128, 256, 512}},
                                              {"shared", {0, 1}},
                                              {"weights", {0, 1}},
                                              {"persistent", {0, 1}},
                                              {"cluster", {1, 2, 4, 8}},
                                              {"stream", {0, 1}}};
  return choices;
}

std::vector<Choice> choicesOnCard(Target target, const KernelKinds &kinds) {
  std::vector<Choice> choices;
  if (kinds.products || kinds.chains) {
    choices = {{"tile", {256, 192, 128, 64, 32, 16, 4}},
               {"stages", {2, 3, 4}},
               {"splits", {1, 2, 4, 8, 16, 32}}};
    if (target == Target::SM90A)
      choices.push_back({"wgmma", {0, 1}});
    if (target == Target::SM90A && kinds.products)
      choices.insert(choices.end(), {{"multicast", {0, 1}}, {"alternate", {0, 1}}});
  }
  for (const Choice &choice : rowChoicesOnCard()) {
    const bool isOfScans = choice.name == "steps" || choice.name == "block_threads";
    const bool exists = choice.name != "cluster" || target == Target::SM90A;
    if (exists && (kinds.rows || (kinds.scans && isOfScans)))
      choices.push_back(choice);
  }
  std::erase_if(choices, [&](const Choice &choice) {
    return mayReorderStatistics(target, kinds, choice.name);
  });
  return choices;
}

} // namespace

std::vector<Choice> choicesFor(Target target, const KernelKinds &kinds) {
  return target == Target::CPU ? choicesOnCPU(kinds) : choicesOnCard(target, kinds);
}

bool mayReorderStatistics(Target target, const KernelKinds &kinds, const std::string &name) {
  return target != Target::CPU && kinds.splitSums &&
         std::ranges::count(rowChoicesOnCard(), name, &Choice::name) != 0;
}

} // namespace nf::tuning
