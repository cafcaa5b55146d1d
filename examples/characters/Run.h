// A model in training, with all that a checkpoint holds.
#pragma once

#include "Options.h"

namespace characters {

struct Run {
  /// Resumes from the checkpoint if there is one.
  static nf::Result<Run> open(const Options &options, std::u32string_view text);
  nf::Status save(const std::string &path) const;

  std::u32string alphabet;
  Model model;
  nf::Optimizer optimizer;
  int64_t step = 0;
};

} // namespace characters
