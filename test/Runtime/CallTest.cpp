// What the runtime checks of a call, whoever compiled the program.
#include "Fixture.h"

#include <thread>

namespace nf::test {
namespace {

struct CallTest : testing::Test {
  Kernel kernel = fixtureKernel();
  const Rms rms{5};
  const TensorView x = rms.matrix(rms.x), w = rms.vector(rms.w), dy = rms.matrix(rms.dy);
  Floats ys = Floats(rms.x.size() + 1), dxs = Floats(rms.x.size()), dws = Floats(rms.width);
  TensorView y = rms.matrix(ys), dx = rms.matrix(dxs), dw = rms.vector(dws);
};

TEST_F(CallTest, EachCallHasItsOwnScalar) {
  ys.pop_back();
  for (double eps : {1e-6, 3.0}) {
    Rms expected(rms.rows, 0, rms.width, eps);
    Pullback pullback = must(kernel.forward({x, w, eps}, {y}));
    ASSERT_THAT(pullback.backward({dy}, {{"x", dx}, {"w", dw}}), IsOk());
    EXPECT_THAT(ys, isNear(expected.y));
    EXPECT_THAT(dxs, isNear(expected.dx));
  }
}

TEST_F(CallTest, ArgumentsMustFitTheirParameters) {
  EXPECT_THAT(kernel.call({x}, {y}), isRefused("needs the argument w"));
  EXPECT_THAT(kernel.call({x, w, 1.0, 2.0}, {y}), isRefused("takes 3 arguments, but 4"));
  EXPECT_THAT(kernel.call({x, 1.0}, {y}), isRefused("w must be Tensor[D], not a float"));
  EXPECT_THAT(kernel.call({x, TensorView(rms.w.data(), DType::F32, {63})}, {y}),
              isRefused("w: axis 0 has size 63, but must have size 64"));
}

TEST_F(CallTest, AViewMustDescribeMemory) {
  const float *data = rms.x.data();
  auto callWith = [&](const TensorView &view) { return kernel.call({view, w}, {y}); };
  EXPECT_THAT(callWith({data, DType::F32, {-1, 64}}), isRefused("x has a negative size"));
  EXPECT_THAT(callWith({data, DType::F32, {INT64_MAX, 64}}), isRefused("too large"));
  EXPECT_THAT(callWith({data, DType::F32, {5, 64}, {1}}), isRefused("one stride for each axis"));
  EXPECT_THAT(callWith({data, DType::F32, {1, 1, 1, 1, 1, 1, 1, 5, 64}}), isRefused("8 axes"));
  EXPECT_THAT(callWith({reinterpret_cast<const char *>(data) + 1, DType::F32, {5, 64}}),
              isRefused("x is misaligned"));
  EXPECT_THAT(callWith({static_cast<float *>(nullptr), DType::F32, {5, 64}}),
              isRefused("x has no memory"));
}

TEST_F(CallTest, AResultNeedsWritableMemoryOfItsOwn) {
  EXPECT_THAT(kernel.call({x, w}, {}), isRefused("result out was not given"));
  EXPECT_THAT(kernel.call({x, w}, {y, y}), isRefused("has 1 results, but 2"));
  EXPECT_THAT(kernel.call({x, w}, {dw}), isRefused("result out must be 5x64xf32"));
  EXPECT_THAT(kernel.call({x, w}, {dy}), isRefused("result out is read-only"));
  EXPECT_THAT(kernel.call({TensorView(&ys[1], DType::F32, {5, 64}), w}, {y}),
              isRefused("result out overlaps x"));
}

TEST(TensorView, OverlapsItselfIfRowsShareOneElement) {
  const float *data = nullptr;
  for (int64_t sign : {1, -1}) {
    EXPECT_FALSE(TensorView(data, DType::F32, {5, 64}, {sign * 64, 1}).mayOverlapItself());
    EXPECT_TRUE(TensorView(data, DType::F32, {5, 64}, {sign * 63, 1}).mayOverlapItself());
    EXPECT_TRUE(TensorView(data, DType::F32, {2, 2}, {sign, 1}).mayOverlapItself());
  }
}

TEST_F(CallTest, ABackwardCallMustFitItsForwardCall) {
  Pullback pullback = must(kernel.forward({x, w}, {y}));
  EXPECT_THAT(pullback.backward({}, {{"x", dx}}), isRefused("needs a cotangent"));
  EXPECT_THAT(pullback.backward({w}, {{"x", dx}}), isRefused("the cotangent of out is 64xf32"));
  EXPECT_THAT(pullback.backward({dy}, {{"z", dx}}), isRefused("has no parameter 'z'"));
  EXPECT_THAT(pullback.backward({dy}, {{"x", dx}, {"x", dx}}), isRefused("given twice"));
  EXPECT_THAT(pullback.backward({dy}, {{"eps", dx}}), isRefused("eps is not a float tensor"));
}

TEST_F(CallTest, TheCallersTapeMustBeLargeEnoughAndAligned) {
  Buffer tape = must(Buffer::allocate(Device::cpu(), 128));
  Resources resources;
  resources.tape = {tape.data(), 19};
  EXPECT_THAT(kernel.forward({x, w}, {y}, {}, resources), isRefused("this call needs 20"));
  resources.tape = {static_cast<char *>(tape.data()) + 4, 20};
  EXPECT_THAT(kernel.forward({x, w}, {y}, {}, resources), isRefused("multiple of 64"));
  resources.tape = {tape.data(), 20};
  Pullback pullback = must(kernel.forward({x, w}, {y}, {}, resources));
  ASSERT_THAT(pullback.backward({dy}, {{"x", dx}, {"w", dw}}), IsOk());
  EXPECT_THAT(dxs, isNear(rms.dx));
}

TEST_F(CallTest, APullbackOutlivesItsKernelAndItsPlansPlaceInTheCache) {
  Pullback pullback = must(kernel.forward({x, w}, {y}));
  for (int64_t rows = 1; rows <= int64_t{Function::kMaxPlans} + 1; ++rows) {
    Argument arguments[] = {TensorView(x.data, DType::F32, {rows, rms.width}), w, 1e-6};
    ASSERT_THAT(kernel.function().prepare({arguments}, kernel.device()), IsOk());
  }
  kernel = fixtureKernel();
  ASSERT_THAT(pullback.backward({dy}, {{"x", dx}, {"w", dw}}), IsOk());
  EXPECT_THAT(dws, isNear(rms.dw));
}

TEST_F(CallTest, ThreadsShareAKernel) {
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < 6; ++seed)
    threads.emplace_back([&, seed] {
      Rms own(300 + seed % 2, seed);
      for (int round = 0; round < 3; ++round)
        own.expectOf(kernel);
    });
}

TEST(Device, ANameIsParsedOrListed) {
  EXPECT_EQ(must(Device::parse("cuda:3")).name(), "cuda:3");
  EXPECT_EQ(must(Device::parse("sim")), Device::sim());
  for (const char *name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x"})
    EXPECT_THAT(Device::parse(name), isRefused("use cpu, cuda, cuda:N or sim"));
}

} // namespace
} // namespace nf::test
