// The command line.
#pragma once

#include "Model.h"

namespace characters {

struct Options {
  std::string text, device = "cpu", checkpoint, profile, prompt;
  Shape shape;
  int64_t steps = 500, batch = 16, seed = 0, report = 50, saveEvery = 500, sample = 200;
  double lr = 3e-3, dropout = 0.1, temperature = 0.7;
  bool wantsHelp = false;
  std::set<std::string> given;

  static nf::Result<Options> parse(std::span<char *const> words);
  static std::string usage();
};

} // namespace characters
