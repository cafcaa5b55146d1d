// The contenders that are called from C++. native.py checks and times them.
#include "plain_stream.h"

#include "normfuse/Layers/StreamNorm.h"
#include "normfuse/normfuse.h"

#include <cstdio>

namespace {

/// One call: reads `x` and `other`, and writes `y` and perhaps `dx`.
using Work = std::function<nf::Status(const float *x, const float *other, float *y, float *dx)>;

nf::TensorView vectorOf(const float *data, int width) { return {data, nf::DType::F32, {width}}; }
nf::TensorView vectorOf(float *data, int width) { return {data, nf::DType::F32, {width}}; }

nf::Result<Work> cachedCall(int width) {
  NF_ASSIGN(module, nf::Module::parse("def rms(x: Tensor[D], w: Tensor[D]):\n"
                                      "    return rms_norm(x, w)\n"));
  NF_ASSIGN(rms, module.kernel("rms", nf::Device::cpu()));
  return Work([rms, width](const float *x, const float *w, float *y, float *) {
    return rms.call({vectorOf(x, width), vectorOf(w, width)}, {vectorOf(y, width)});
  });
}

nf::Result<Work> streamingLayer(int width, int window) {
  NF_ASSIGN(created, nf::StreamNorm::create(width, window));
  auto layer = std::make_shared<nf::StreamNorm>(std::move(created));
  return Work([layer, width](const float *x, const float *dy, float *y, float *dx) -> nf::Status {
    NF_TRY(layer->forward(vectorOf(x, width), vectorOf(y, width)));
    return layer->backward(vectorOf(dy, width), vectorOf(dx, width));
  });
}

Work streamingLoop(decltype(plainSample) *sample, int width, int window) {
  return [sample, state = PlainStream{width, static_cast<float>(window)}](
             const float *x, const float *dy, float *y, float *dx) mutable {
    sample(state, x, y, dy, dx);
    return nf::Status();
  };
}

nf::Result<Work> create(std::string_view name, int width, int window) {
  if (name == "call")
    return cachedCall(width);
  if (name == "layer")
    return streamingLayer(width, window);
  return streamingLoop(name == "vector" ? vectorSample : plainSample, width, window);
}

bool succeeded(const nf::Status &status) {
  if (!status)
    std::fprintf(stderr, "%s\n", status.message().c_str());
  return static_cast<bool>(status);
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

void *createWork(const char *name, int width, int window) {
  nf::Result<Work> work = create(name, width, window);
  return work || succeeded(work.status()) ? new Work(std::move(*work)) : nullptr;
}

/// Makes `calls` calls, going round `inputs` of [pairs, 2, width]. `outputs` is [2, width].
bool runWork(void *work, int calls, const float *inputs, int pairs, int width, float *outputs) {
  for (int call = 0, pair = 0; call < calls; ++call, pair = pair + 1 == pairs ? 0 : pair + 1) {
    const float *x = inputs + ptrdiff_t{2} * pair * width;
    if (!succeeded((*static_cast<Work *>(work))(x, x + width, outputs, outputs + width)))
      return false;
  }
  return true;
}

void destroyWork(void *work) { delete static_cast<Work *>(work); }
}
#pragma GCC visibility pop
