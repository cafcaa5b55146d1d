#include "plain_stream.h"

#include <algorithm>
#include <cmath>

static void forward(int width, float w, const float *__restrict x, float *__restrict y,
                    float *__restrict mean, float *__restrict var, const float *__restrict gamma,
                    const float *__restrict beta, float *__restrict normalized,
                    float *__restrict scale) {
  for (int i = 0; i < width; ++i) {
    const float clean = std::isfinite(x[i]) ? std::min(std::max(x[i], -1e6F), 1e6F) : 0;
    float m = std::isfinite(mean[i]) ? mean[i] : clean;
    float v = std::isfinite(var[i]) && var[i] >= 0 ? var[i] : 0;
    const float g = std::isfinite(gamma[i]) ? gamma[i] : 1;
    const float b = std::isfinite(beta[i]) ? beta[i] : 0;
    mean[i] = m += (clean - m) / w;
    var[i] = v += ((clean - m) * (clean - m) - v) / w;
    const float inverse = 1 / std::max(std::sqrt(v + 1e-10F), 1e-4F);
    normalized[i] = (clean - m) * inverse;
    scale[i] = g * inverse;
    y[i] = g * normalized[i] + b;
  }
}

static void backward(int width, const float *__restrict dy, float *__restrict dx,
                     float *__restrict dgamma, float *__restrict dbeta,
                     const float *__restrict normalized, const float *__restrict scale) {
  for (int i = 0; i < width; ++i) {
    dx[i] = dy[i] * scale[i];
    dgamma[i] += dy[i] * normalized[i];
    dbeta[i] += dy[i];
  }
}

void SAMPLE(PlainStream &layer, const float *x, float *y, const float *dy, float *dx) {
  layer.seen = std::min(layer.seen + 1, layer.window);
  forward(layer.width, layer.seen, x, y, layer.mean.data(), layer.var.data(), layer.gamma.data(),
          layer.beta.data(), layer.normalized.data(), layer.scale.data());
  backward(layer.width, dy, dx, layer.dgamma.data(), layer.dbeta.data(), layer.normalized.data(),
           layer.scale.data());
}
