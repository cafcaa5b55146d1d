// Int tensors and caches on a tape.
#include "Bench.h"

#include <cmath>

namespace nf::test {
namespace {

using testing::Each;
using testing::IsNan;
using testing::Not;

constexpr const char *kSource = R"(
def embed(table: Tensor[V, D], tokens: Int[N]):
    return table[tokens]

def loss(logits: Tensor[N, V], labels: Int[N]):
    return cross_entropy(logits, labels)

def step(x: Tensor[L, D], w: Tensor[D], seen: Cache[L, D], pos: Index, count: int):
    seen[pos:pos + count] = tanh(x[pos:pos + count] * w)
    return sum(exp(mean(seen[:pos + count] ** 2, 0)))

def after_two_and_five(x: Tensor[L, D], w: Tensor[D]):
    rows = tanh(x * w) ** 2
    return sum(exp(mean(rows[:2], 0))) + sum(exp(mean(rows[:5], 0)))
)";

class Indices : public AnyDevice {
protected:
  Kernel get(std::string_view name) const { return must(source.kernel(name, device)); }
  Twin integers(const std::vector<double> &values) const {
    return filled(
        {std::ssize(values)}, [next = values.begin()]() mutable { return *next++; }, DType::I32);
  }

  /// The step in the middle has no cotangent of its own.
  void expectStepsToMatchTheWhole(const Kernel &two, const Kernel &one) {
    Twin cache = filled({6, 40}, [] { return NAN; }), unit = filled({}, [] { return 1; });
    tape.parameter(x);
    tape.parameter(w);
    Variable first = tape.call(two, x, w, cache, 0, 2);
    tape.call(one, x, w, cache, 2, 1);
    tape.backward({{first, unit}, {tape.call(two, x, w, cache, 3, 2), unit}});
    const std::vector<Argument> arguments{x.host, w.host}, cotangents{unit.host};
    ReferenceValues whole =
        must(evaluateReference(source.source(), "after_two_and_five", arguments, cotangents, 3));
    for (int submit = 0; submit < 3; ++submit) {
      ASSERT_THAT(tape.submit(), IsOk());
      for (auto [parameter, exact] :
           {std::pair(&x, &whole.gradients[0]), std::pair(&w, &whole.gradients[1])})
        EXPECT_THAT(read(tape.gradient(*parameter)),
                    isClose({exact->values.begin(), exact->values.end()}));
    }
  }

  Module source = must(Module::parse(kSource, "indices.fuse"));
};

INSTANTIATE_TEST_SUITE_P(, Indices, testing::Values("cpu", "sim", "card", "cuda"),
                         [](const auto &info) { return info.param; });

TEST_P(Indices, AReplayWithAStrayIndexIsAnErrorOrOnACardNaN) {
  Twin tokens = integers({5, -6, 5}), labels = integers({0, 39, -100});
  Variable rows = tape.call(get("embed"), tape.parameter(x), tokens);
  Variable loss = tape.call(get("loss"), rows, labels);
  tape.backward(loss);
  for (int submit = 0; submit < 2; ++submit)
    ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_THAT(read(tape.gradient(x)), Each(Not(IsNan())));

  ASSERT_THAT(tape.write(labels, integers({0, 40, -100}).host), IsOk());
  if (device.usesHostMemory()) {
    EXPECT_THAT(tape.submit(), isRefused("indices.fuse:6:12: error: labels holds the index 40"));
    return;
  }
  ASSERT_THAT(tape.submit(), IsOk());
  EXPECT_THAT(must(tape.item(loss)), IsNan());
  EXPECT_THAT(read(tape.gradient(x)).front(), IsNan());

  ASSERT_THAT(tape.write(labels, labels.host), IsOk());
  ASSERT_THAT(tape.write(tokens, integers({5, -6, 1 << 30}).host), IsOk());
  ASSERT_THAT(tape.submit(), IsOk());
  const Floats picked = read(rows);
  EXPECT_THAT(std::span(picked).first(80), Each(Not(IsNan())));
  EXPECT_THAT(std::span(picked).last(40), Each(IsNan()));
  EXPECT_THAT(read(tape.gradient(x)), Each(IsNan()));
}

TEST_P(Indices, StepsOnACacheHaveTheWholeSequencesGradients) {
  expectStepsToMatchTheWhole(get("step"), get("step"));
}

TEST_P(Indices, TheDecodeStepHasTheWholeLayersResultsAndGradients) {
  constexpr int64_t kLength = 5, kWidth = 32;
  const Module decoder = must(Module::load(NF_EXAMPLES "/decoder.fuse"));
  auto small = [&](std::initializer_list<int64_t> sizes) {
    return filled(sizes, [&] { return std::uniform_real_distribution<>(-0.3, 0.3)(random); });
  };
  const Twin sequence = noise({1, kLength, kWidth}), dy = noise({1, kLength, kWidth});
  const std::vector<Twin> shared{noise({1, 3, kWidth}),
                                 small({4, kWidth, kWidth}),
                                 small({4, kWidth, kWidth}),
                                 small({kWidth, 16}),
                                 small({16}),
                                 small({16, kWidth}),
                                 small({kWidth}),
                                 noise({3, kWidth}),
                                 noise({3, kWidth})};
  const Twin keys = noise({1, 2, 8, 16}), values = noise({1, 2, 8, 16});
  auto rowsOf = [&](const TensorView &all, int64_t begin, int64_t end) {
    return TensorView(static_cast<float *>(all.data) + begin * kWidth, DType::F32,
                      {1, end - begin, kWidth});
  };

  std::vector<Tape::Root> steps;
  for (auto [begin, end] : {std::pair(0, 3), std::pair(3, 4), std::pair(4, 5)}) {
    std::vector<Input> inputs{rowsOf(sequence, begin, end)};
    for (const Twin &parameter : shared)
      inputs.emplace_back(tape.parameter(parameter));
    inputs.insert(inputs.end(), {2, 0.0, 0, keys, values, begin});
    steps.push_back(
        {tape.apply(decoder.kernel("decode_step", device), inputs), rowsOf(dy, begin, end)});
  }
  tape.backward(steps);
  ASSERT_THAT(tape.submit(), IsOk());

  std::vector<Argument> arguments{sequence.host}, cotangents{dy.host};
  for (const Twin &parameter : shared)
    arguments.emplace_back(parameter.host);
  arguments.insert(arguments.end(), {2, 0.0, 0});
  ReferenceValues whole = must(evaluateReference(decoder.source(), "decoder_layer", arguments,
                                                 cotangents, floatTensorsOf(arguments)));
  auto isCloseTo = [](const ReferenceTensor &exact) {
    return isClose({exact.values.begin(), exact.values.end()});
  };
  Floats results;
  for (const Tape::Root &step : steps)
    std::ranges::copy(read(step.result), std::back_inserter(results));
  EXPECT_THAT(results, isCloseTo(whole.results.front()));
  for (size_t i = 0; i < shared.size(); ++i)
    EXPECT_THAT(read(tape.gradient(shared[i])), isCloseTo(whole.gradients[i + 1])) << i;
}

TEST_P(Indices, ABundleServesEveryPositionAndChecksIndices) {
  BuildOptions options{{must(device.info()).target}, /*backward=*/true};
  options.accumulate = true;
  Bundle written;
  for (const char *count : {"count=1", "count=2"})
    ASSERT_THAT(source.addToBundle(written, "step",
                                   {"?x40xf32", "40xf32", "?x40xf32", "pos=1", count}, options),
                IsOk());
  ASSERT_THAT(source.addToBundle(written, "embed", {"?x40xf32", "?xi32"}, {options.target}),
              IsOk());
  const Bundle bundle = must(Bundle::deserialize(written.serialize(), "written"));
  const Kernel step = must(bundle.kernel("step", device));
  expectStepsToMatchTheWhole(step, step);
  if (device.usesHostMemory())
    EXPECT_THAT(must(bundle.kernel("embed", device)).run({x, integers({6})}),
                isRefused("tokens holds the index 6"));
}

TEST_P(Indices, RowsThatABackwardPassNeedsCannotBeWrittenAgain) {
  Twin cache = noise({6, 40});
  Variable first = tape.call(get("step"), x, tape.parameter(w), cache, 0, 2);
  tape.call(get("step"), x, w, cache, 1, 2);
  tape.backward(first);
  EXPECT_THAT(tape.status(), isRefused("needs seen, which entry 1 (step) changes"));

  tape.clear();
  tape.call(get("step"), x, tape.parameter(w), cache, 0, 2);
  tape.call(get("embed"), cache, integers({0}));
  EXPECT_THAT(tape.status(), isRefused("table is the Cache seen, whose gradient would miss"));

  tape.clear();
  Variable turned = tape.reshape(cache, {40, 6});
  tape.call(get("step"), x, tape.parameter(w), cache, 0, 2);
  tape.call(get("embed"), turned, integers({0}));
  EXPECT_THAT(tape.status(), isRefused("table is another view of the Cache seen"));

  tape.clear();
  tape.call(get("step"), x, w, cache, Scalar(0), 2);
  EXPECT_THAT(tape.status(), isRefused("pos is an Index, so it cannot be a Scalar"));
}

TEST_P(Indices, APlanServesOnlyItsOwnPosition) {
  Twin cache = noise({6, 40}), out = noise({});
  const Kernel step = get("step");
  std::vector<Argument> arguments{x, w, cache,
                                  Argument(1).passedTo(step.function().parameters()[3]), 2},
      outputs{out};
  const Call call{.arguments = arguments, .outputs = outputs};
  std::shared_ptr<const Plan> plan = must(step.function().prepare(call, device));
  arguments[3].integer = 5;
  EXPECT_THAT(plan->run(call, {}),
              isRefused("pos is an Index, so another value needs another plan"));
}

} // namespace
} // namespace nf::test
