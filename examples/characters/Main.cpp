// Trains a small character model on a text file, and writes a sample. See docs/characters.md.
#include "Random.h"
#include "Run.h"
#include "Sample.h"
#include "Text.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>

namespace characters {
namespace {

constexpr size_t kMaxTextBytes = size_t{256} << 20;
constexpr int64_t kWarmUpSteps = 20;

volatile std::sig_atomic_t isInterrupted = 0;

/// The mean loss since the last line. On a terminal, a line is redrawn until it is due.
class Progress {
public:
  explicit Progress(const Options &options) : options_(options) {}

  void add(int64_t step, double loss, int64_t characters) {
    losses_ += loss;
    steps_ += 1;
    const bool isDue = step % options_.report == 0 || step == options_.steps || isInterrupted != 0;
    if (!isDue && !isTerminal_)
      return;
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    std::printf("step %6ld/%ld  loss %.5f  %9.0f characters/s%c", step, options_.steps,
                losses_ / steps_, steps_ * static_cast<double>(characters) / seconds,
                isDue ? '\n' : '\r');
    std::fflush(stdout);
    if (isDue) {
      losses_ = steps_ = 0;
      start_ = Clock::now();
    }
  }

private:
  using Clock = std::chrono::steady_clock;
  const Options &options_;
  bool isTerminal_ = isatty(STDOUT_FILENO) != 0;
  double losses_ = 0, steps_ = 0;
  Clock::time_point start_ = Clock::now();
};

/// Pieces of the text, and the character after each of theirs.
struct Batch {
  Batch(int64_t rows, int64_t length)
      : rows(rows), length(length), tokens(rows * length), labels(rows * length) {}

  void draw(const std::vector<int32_t> &text, uint64_t seed) {
    for (int64_t row = 0; row < rows; ++row) {
      const int32_t *piece = &text[randomBits(seed, row) % (text.size() - length)];
      std::copy_n(piece, length, &tokens[row * length]);
      std::copy_n(piece + 1, length, &labels[row * length]);
    }
  }
  nf::TensorView view(const std::vector<int32_t> &part) const {
    return {part.data(), nf::DType::I32, {rows, length}};
  }

  int64_t rows, length;
  std::vector<int32_t> tokens, labels;
};

nf::Status train(Run &run, const std::vector<int32_t> &text, const Options &options) {
  const nf::Device &device = run.model.device();
  Batch batch(options.batch, std::min(run.model.shape().context, std::ssize(text) - 1));
  NF_ASSIGN(tokens, nf::Tensor::allocate(device, batch.view(batch.tokens)));
  NF_ASSIGN(labels, nf::Tensor::allocate(device, batch.view(batch.labels)));

  nf::Tape tape(device);
  nf::Scalar seed(0);
  nf::Variable loss = run.model.loss(tape, tokens, labels, options.dropout, seed);
  tape.backward(loss);
  run.optimizer.step(tape);

  Progress progress(options);
  std::optional<nf::Profile> profile;
  while (run.step < options.steps && isInterrupted == 0) {
    const uint64_t bits = randomBits(options.seed, ++run.step);
    const double warmth = static_cast<double>(std::min(run.step, kWarmUpSteps)) / kWarmUpSteps;
    batch.draw(text, bits);
    seed.set(bits);
    NF_TRY(run.optimizer.setLearningRate(options.lr * warmth));
    NF_TRY(tape.write(tokens, batch.view(batch.tokens)));
    NF_TRY(tape.write(labels, batch.view(batch.labels)));
    if (run.step == options.steps && !options.profile.empty()) {
      NF_ASSIGN(timed, tape.profile());
      profile = timed;
    } else {
      NF_TRY(tape.submit());
    }

    NF_ASSIGN(value, tape.item(loss));
    if (!std::isfinite(value))
      return nf::invalidArgument("the loss of step " + std::to_string(run.step) +
                                 " is not finite; try a lower --lr");
    progress.add(run.step, value, batch.rows * batch.length);
    if (!options.checkpoint.empty() && run.step % options.saveEvery == 0)
      NF_TRY(run.save(options.checkpoint));
  }
  if (!options.checkpoint.empty() && run.step % options.saveEvery != 0)
    NF_TRY(run.save(options.checkpoint));
  if (!profile)
    return {};
  std::puts(profile->str().c_str());
  return nf::replaceFile(options.profile, [&](const auto &sink) { sink(profile->chromeTrace()); });
}

nf::Status work(const Options &options) {
  NF_ASSIGN(bytes, nf::readWholeFile(options.text, kMaxTextBytes));
  NF_ASSIGN(text, decode(bytes, options.text));
  if (text.size() < 2)
    return nf::invalidArgument(options.text + " has fewer than two characters");
  NF_ASSIGN(run, Run::open(options, text));
  NF_ASSIGN(tokens, tokensOf(text, run.alphabet, options.text));
  NF_ASSIGN(opening, decode(options.prompt, "--prompt"));
  NF_ASSIGN(prompt,
            tokensOf(opening.empty() ? text.substr(0, 1) : opening, run.alphabet, "--prompt"));

  int64_t weights = 0;
  for (const nf::Optimizer::Weight &weight : run.model.weights())
    weights += weight.tensor.elementCount();
  std::printf("%zu characters of %zu kinds; %ld weights on %s\n", text.size(), run.alphabet.size(),
              weights, run.model.device().name().c_str());
  if (run.step != 0)
    std::printf("resuming after step %ld\n", run.step);
  else if (!options.checkpoint.empty()) // Finds a path that cannot be written before any work.
    NF_TRY(run.save(options.checkpoint));

  if (run.step < options.steps) {
    std::signal(SIGINT, [](int) { isInterrupted = 1; });
    NF_TRY(train(run, tokens, options));
    std::signal(SIGINT, SIG_DFL);
  } else if (!options.profile.empty()) {
    return nf::invalidArgument("--profile needs a step to run; raise --steps");
  }
  if (options.sample == 0 || isInterrupted != 0)
    return {};
  NF_ASSIGN(written, sample(run.model, prompt, options.sample, options.temperature, options.seed));
  std::u32string letters;
  for (int32_t token : written)
    letters += run.alphabet[token];
  std::printf("sample:\n%s\n", encode(letters).c_str());
  return {};
}

} // namespace
} // namespace characters

int main(int count, char **words) {
  using characters::Options;
  const nf::Result<Options> options = Options::parse({words + 1, words + count});
  if (options && options->wantsHelp)
    return std::fputs(Options::usage().c_str(), stdout) < 0 ? 1 : 0;
  const nf::Status status = options ? characters::work(*options) : options.status();
  if (status)
    return 0;
  std::fprintf(stderr, "error: %s\n%s", status.message().c_str(),
               options ? "" : Options::usage().c_str());
  return options ? 1 : 2;
}
