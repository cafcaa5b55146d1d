#include "Allocations.h"
#include "Fixture.h"

#include "normfuse/Runtime/C/Handles.h"
#include "normfuse/Simulator/Simulator.h"

namespace nf::test {
namespace {

using testing::HasSubstr;

nf_argument argumentOf(const TensorView &view) {
  nf_argument argument{NF_TENSOR, NF_F32, view.rank, view.isReadOnly, view.data};
  std::ranges::copy(view.sizes, argument.sizes);
  std::ranges::copy(view.strides, argument.strides);
  return argument;
}

struct CAPI : testing::Test {
  void SetUp() override {
    nf_bundle *bundle = nullptr;
    ASSERT_EQ(nf_bundle_load(kFixture.c_str(), &bundle), 0) << nf_last_error();
    EXPECT_STREQ(nf_bundle_function_name(bundle, 0), "rms");
    EXPECT_EQ(nf_bundle_function_name(bundle, 1), nullptr);
    ASSERT_EQ(nf_bundle_function(bundle, "rms", &function), 0);
    nf_bundle_free(bundle);
    ASSERT_EQ(nf_device_open("cpu", &device), 0);
    ASSERT_EQ(nf_function_parameter_default(function, 2, &arguments[2]), 1);
  }
  void TearDown() override {
    nf_device_free(device);
    nf_function_free(function);
  }

  nf_function *function = nullptr;
  nf_device *device = nullptr;
  const Rms rms{6};
  nf_argument arguments[3] = {argumentOf(rms.matrix(rms.x)), argumentOf(rms.vector(rms.w))};
};

TEST_F(CAPI, APlanSaysWhatMemoryBothDirectionsNeed) {
  nf_call call{arguments, 3, /*gradients=*/0b11};
  nf_plan *plan = nullptr;
  ASSERT_EQ(nf_prepare(function, device, &call, &plan), 0) << nf_last_error();
  nf_argument result{};
  ASSERT_STREQ(nf_plan_output(plan, 0, nullptr, &result), "out");
  EXPECT_EQ(nf_plan_output(plan, 1, nullptr, nullptr), nullptr);
  ASSERT_EQ(nf_plan_tape_bytes(plan), 4U * rms.rows);
  EXPECT_GT(nf_plan_bytes_moved(plan), 0);

  Floats y(result.sizes[0] * result.sizes[1]), dx(y.size()), dw(rms.width);
  alignas(64) char tape[64];
  nf_resources resources{nullptr, tape, sizeof tape};
  result.data = y.data();
  call.outputs = &result;
  call.output_count = 1;
  ASSERT_EQ(nf_run(function, device, &call, &resources), 0) << nf_last_error();
  EXPECT_THAT(y, isNear(rms.y));

  nf_argument cotangent = argumentOf(rms.matrix(rms.dy));
  nf_argument gradients[] = {argumentOf(rms.matrix(dx)), argumentOf(rms.vector(dw))};
  nf_call backward{arguments, 3, 0b11, gradients, 2, plan, &cotangent, 1};
  ASSERT_EQ(nf_run(function, device, &backward, &resources), 0) << nf_last_error();
  EXPECT_THAT(dx, isNear(rms.dx));
  EXPECT_THAT(dw, isNear(rms.dw));
  nf_plan_free(plan);
}

TEST_F(CAPI, ADenseCallNeedsOnlyAddressesAndAllocatesNothingOnceItIsKnown) {
  Floats y(rms.x.size()), dx(y.size()), dw(rms.width);
  void *const results[] = {y.data()}, *const gradients[] = {dx.data(), dw.data(), nullptr};
  const void *const cotangents[] = {rms.dy.data()};
  nf_dense_call forward{arguments, 3, 0b11, results, 1};
  nf_dense_call backward{arguments, 3, 0b11, gradients, 3, cotangents, 1};
  nf_needs needs{};
  ASSERT_EQ(nf_measure_dense(function, device, &forward, &needs), NF_OK) << nf_last_error();
  ASSERT_EQ(needs.tape_bytes, 4U * rms.rows);
  alignas(64) char tape[64];
  const nf_resources resources{nullptr, tape, sizeof tape};
  auto runBoth = [&] {
    return nf_run_dense(function, device, &forward, &resources) |
           nf_run_dense(function, device, &backward, &resources);
  };
  ASSERT_EQ(runBoth(), NF_OK) << nf_last_error();
  EXPECT_THAT(y, isNear(rms.y));
  EXPECT_THAT(dx, isNear(rms.dx));
  EXPECT_THAT(dw, isNear(rms.dw));
  const size_t before = allocations;
  EXPECT_EQ(runBoth(), NF_OK);
  EXPECT_EQ(allocations - before, 0U);

  forward.output_count = 0;
  EXPECT_EQ(nf_run_dense(function, device, &forward, &resources), NF_INVALID_ARGUMENT);
  EXPECT_THAT(nf_last_error(), HasSubstr("needs 1 outputs, but 0"));
  backward.cotangent_count = 2;
  EXPECT_EQ(nf_run_dense(function, device, &backward, &resources), NF_INVALID_ARGUMENT);
  backward.outputs = nullptr;
  EXPECT_EQ(nf_run_dense(function, device, &backward, &resources), NF_NULL_POINTER);
}

TEST_F(CAPI, ADenseCallRunsInACardsMemoryWithTheWorkspaceThatWasMeasured) {
  sim::Simulator simulator({sim::Card::sm90(4)});
  const nf_device card{Device::cuda(simulator.driver())};
  nf_function local{must(must(Bundle::load(kFixture)).function("rms"))};
  const Rms large(137);
  auto upload = [&](const TensorView &view) { return must(Tensor::upload(card.value, view)); };
  const Tensor x = upload(large.matrix(large.x)), w = upload(large.vector(large.w));
  const Tensor dy = upload(large.matrix(large.dy)), y = upload(large.matrix(large.x));
  const Tensor dx = upload(large.matrix(large.x)), dw = upload(large.vector(large.w));
  arguments[0] = argumentOf(x);
  arguments[1] = argumentOf(w);
  void *const results[] = {y.data}, *const gradients[] = {dx.data, dw.data, nullptr};
  const void *const cotangents[] = {dy.data};
  const nf_dense_call forward{arguments, 3, 0b11, results, 1};
  const nf_dense_call backward{arguments, 3, 0b11, gradients, 3, cotangents, 1};

  nf_needs needs{};
  ASSERT_EQ(nf_measure_dense(&local, &card, &forward, &needs), NF_OK) << nf_last_error();
  ASSERT_GT(needs.workspace_bytes, 0U);
  const Buffer tape = must(Buffer::allocate(card.value, needs.tape_bytes));
  const Buffer workspace = must(Buffer::allocate(card.value, needs.workspace_bytes));
  const nf_resources resources{nullptr, tape.data(), tape.bytes(), workspace.data(),
                               workspace.bytes()};
  ASSERT_EQ(nf_run_dense(&local, &card, &forward, &resources), NF_OK) << nf_last_error();
  ASSERT_EQ(nf_run_dense(&local, &card, &backward, &resources), NF_OK) << nf_last_error();
  for (const auto &[got, expected] : {std::pair(y, large.y), {dx, large.dx}, {dw, large.dw}}) {
    const Tensor host = must(Tensor::download(card.value, got));
    const auto *first = static_cast<const float *>(host.data);
    EXPECT_THAT(Floats(first, first + host.elementCount()), isNear(expected));
  }
}

TEST_F(CAPI, TheSecondPhaseAllocatesNothingAndTakesAnyWorkspace) {
  const Rms large(3000);
  Floats y(large.x.size()), dx(y.size()), dw(large.width);
  arguments[0] = argumentOf(large.matrix(large.x));
  arguments[1] = argumentOf(large.vector(large.w));
  nf_argument result = argumentOf(large.matrix(y)), cotangent = argumentOf(large.matrix(large.dy));
  nf_argument gradients[] = {argumentOf(large.matrix(dx)), argumentOf(large.vector(dw))};

  nf_executor *forward = nullptr, *backward = nullptr;
  size_t bytes = 0;
  nf_call call{arguments, 3, 0b11, &result, 1};
  ASSERT_EQ(nf_executor_create(function, device, &call, &bytes, &forward), NF_OK)
      << nf_last_error();
  call = {arguments, 3, 0b11, gradients, 2, nf_executor_plan(forward), &cotangent, 1};
  ASSERT_EQ(nf_executor_create(function, device, &call, &bytes, &backward), NF_OK);
  nf_function_free(std::exchange(function, nullptr));

  Buffer tape = must(Buffer::allocate(Device::cpu(), nf_plan_tape_bytes(call.forward)));
  std::vector<char> workspace(bytes + 1);
  nf_resources resources{nullptr, tape.data(), tape.bytes(), &workspace[1], bytes};
  size_t before = allocations;
  int statuses[] = {nf_executor_run(forward, &resources), nf_executor_run(backward, &resources)};
  EXPECT_EQ(allocations - before, 0U);
  EXPECT_THAT(statuses, testing::Each(NF_OK));
  EXPECT_THAT(dx, isNear(large.dx));
  EXPECT_THAT(dw, isNear(large.dw));

  resources.workspace_bytes = bytes - 1;
  EXPECT_EQ(nf_executor_run(backward, &resources), NF_INVALID_ARGUMENT);
  resources.workspace = nullptr;
  EXPECT_EQ(nf_executor_run(backward, &resources), NF_NULL_POINTER);
  EXPECT_EQ(nf_executor_run(forward, nullptr), NF_NULL_POINTER);
  EXPECT_THAT(nf_last_error(), HasSubstr("the tape"));
  nf_executor_free(forward);
  nf_executor_free(backward);
}

TEST_F(CAPI, TheFirstPhaseFindsEveryMistakeOfTheCall) {
  nf_argument result = arguments[0];
  nf_call call{arguments, 3, 0, &result, 1};
  auto create = [&] {
    nf_executor *executor = nullptr;
    size_t bytes = 0;
    return nf_executor_create(function, device, &call, &bytes, &executor);
  };
  result.is_read_only = 0;
  EXPECT_EQ(create(), NF_INVALID_ARGUMENT);
  EXPECT_THAT(nf_last_error(), HasSubstr("result out overlaps x"));
  result.data = nullptr;
  EXPECT_EQ(create(), NF_NULL_POINTER);
  EXPECT_STREQ(nf_last_error(), "the data of result out is null");
  call.output_count = 0;
  EXPECT_EQ(create(), NF_INVALID_ARGUMENT);
}

TEST_F(CAPI, MistakesGiveACodeAndAMessage) {
  nf_call call{arguments, 3};
  EXPECT_EQ(nf_run(nullptr, device, &call, nullptr), NF_NULL_POINTER);
  EXPECT_THAT(nf_last_error(), HasSubstr("null"));
  for (int32_t rank : {-7, 9, INT32_MAX}) {
    arguments[0].rank = rank;
    EXPECT_EQ(nf_run(function, device, &call, nullptr), NF_INVALID_ARGUMENT);
    EXPECT_THAT(nf_last_error(), testing::StartsWith("x "));
  }
  arguments[0].dtype = 200;
  EXPECT_EQ(nf_run(function, device, &call, nullptr), NF_INVALID_ARGUMENT);
  EXPECT_THAT(nf_last_error(), HasSubstr("element type"));

  nf_bundle *bundle = nullptr;
  EXPECT_EQ(nf_bundle_load("/no/such.nfb", &bundle), NF_INVALID_FILE);
  nf_device *missing = device;
  EXPECT_EQ(nf_device_open("cuda:99", &missing), NF_UNAVAILABLE);
  EXPECT_EQ(missing, nullptr);
}

} // namespace
} // namespace nf::test
