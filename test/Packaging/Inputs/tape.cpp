// The runtime's C++ API with no compiler: a bundle's kernel and a ready-made one, on a tape.
#include "normfuse/Runtime/Tape.h"
#include "normfuse/Runtime/Bundle.h"

#include <cstdio>

static nf::Status run(const char *path) {
  const float x[] = {1, 2}, w[] = {2, 3}, dy[] = {1, 0};
  float dw[2] = {};
  const nf::TensorView row(x, nf::DType::F32, {1, 2}), weight(w, nf::DType::F32, {2});
  NF_ASSIGN(bundle, nf::Bundle::load(path));
  nf::Tape tape;
  tape.parameter(weight, {"w", nf::TensorView(dw, nf::DType::F32, {2})});
  const nf::Variable y = tape.call(bundle.kernel("rms"), row, weight);
  const nf::Variable readyMade = tape.rmsNorm(row, weight);
  tape.backward({{y, nf::TensorView(dy, nf::DType::F32, {1, 2})}});
  NF_TRY(tape.submit());
  NF_ASSIGN(other, tape.read(readyMade));
  std::printf("%.4f %.4f\n", dw[0], *static_cast<const float *>(other.data));
  return {};
}

int main(int count, char **words) {
  const nf::Status status = run(words[count - 1]);
  std::fputs(status.message().c_str(), stderr);
  return status ? 0 : 1;
}
