#include "Sample.h"

#include "Random.h"

#include <algorithm>
#include <cmath>

namespace characters {
namespace {

int32_t choose(std::span<const float> logits, double temperature, double fraction) {
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0)
    return static_cast<int32_t>(likeliest - logits.begin());
  std::vector<double> sums;
  for (double sum = 0; float logit : logits)
    sums.push_back(sum += std::exp((logit - *likeliest) / temperature));
  const auto chosen = std::upper_bound(sums.begin(), sums.end() - 1, fraction * sums.back());
  return static_cast<int32_t>(chosen - sums.begin());
}

} // namespace

nf::Result<std::vector<int32_t>> sample(const Model &model, std::vector<int32_t> tokens,
                                        int64_t count, double temperature, uint64_t seed) {
  auto viewOf = [](int32_t *token) { return nf::TensorView(token, nf::DType::I32, {1, 1}); };
  NF_ASSIGN(token, nf::Tensor::allocate(model.device(), viewOf(nullptr)));
  NF_ASSIGN(caches, model.allocateCaches());
  nf::Tape tape(model.device());
  const int64_t context = model.shape().context, end = std::ssize(tokens) + count;
  // The caches hold the tokens from `first` up to `fed`.
  int64_t first = std::max<int64_t>(std::ssize(tokens) - context, 0), fed = first;
  while (std::ssize(tokens) < end) {
    // Once they are full, they start again from the latest half.
    if (fed - first == context)
      fed = first = fed - context / 2;
    tape.clear();
    nf::Variable logits = model.next(tape, token, fed - first, caches);
    NF_TRY(tape.write(token, viewOf(&tokens[fed])));
    NF_TRY(tape.submit());
    if (++fed < std::ssize(tokens))
      continue;
    NF_ASSIGN(host, tape.read(logits));
    const std::span scores(static_cast<const float *>(host.data), host.elementCount());
    tokens.push_back(choose(scores, temperature, randomFraction(seed, fed)));
  }
  return tokens;
}

} // namespace characters
