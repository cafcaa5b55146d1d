#include "Attention.h"

#include <cmath>
#include <numeric>

namespace nf::reference {

Array triangle(int64_t rows, int64_t columns, int64_t diagonal) {
  Array mask = filled({rows, columns}, 0);
  for (int64_t at = 0; at < rows * columns; ++at)
    mask.values[at] = at % columns <= at / columns + diagonal ? 1 : 0;
  return mask;
}

/// In place. Scores that are all minus infinity become zeros.
static void softmaxOfVisible(std::vector<double> &scores) {
  double largest = -INFINITY, total = 0;
  for (double score : scores)
    largest = std::max(largest, score);
  for (double &score : scores)
    total += score = score == -INFINITY ? 0 : std::exp(score - largest);
  for (double &weight : scores)
    weight = total == 0 ? 0 : weight / total;
}

Array attention(const Array &q, const Array &k, const Array &v, const AttentionOptions &options) {
  const int64_t heads = q.shape[1], queries = q.shape[2], depth = q.shape[3];
  const int64_t keys = k.shape[2], width = v.shape[3];
  Array result = filled({q.shape[0], heads, queries, width}, 0);
  const Array mask =
      options.mask ? broadcast(*options.mask, {q.shape[0], heads, queries, keys}) : Array();
  std::vector<double> scores(keys);
  for (int64_t row = 0; row < q.shape[0] * heads * queries; ++row) {
    const int64_t firstKey = row / queries / (heads / k.shape[1]) * keys;
    const double *query = q.values.data() + row * depth;
    for (int64_t key = 0; key < keys; ++key) {
      double &score = scores[key];
      score = options.scale * std::inner_product(query, query + depth,
                                                 k.values.data() + (firstKey + key) * depth, 0.0);
      if (options.mask) {
        const double given = mask.values[row * keys + key];
        score = !options.maskSelects ? score + given : given != 0 ? score : -INFINITY;
      }
      if (options.isCausal && key > row % queries + keys - queries)
        score = -INFINITY;
    }
    softmaxOfVisible(scores);
    for (int64_t at = 0; at < keys * width; ++at)
      result.values[row * width + at % width] +=
          scores[at / width] * v.values[firstKey * width + at];
  }
  return result;
}

} // namespace nf::reference
