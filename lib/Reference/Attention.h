#pragma once

#include "Arrays.h"

namespace nf::reference {

struct AttentionOptions {
  double scale;
  const Array *mask;
  bool maskSelects; ///< Rather than being added.
  bool isCausal;
};

/// 1 where `column <= row + diagonal`, else 0.
Array triangle(int64_t rows, int64_t columns, int64_t diagonal);
Array attention(const Array &q, const Array &k, const Array &v, const AttentionOptions &options);

} // namespace nf::reference
