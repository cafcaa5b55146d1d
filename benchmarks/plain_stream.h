// The streaming norm as plain loops, to time the layer against.
#pragma once

#include <vector>

struct PlainStream {
  int width;
  float window, seen = 0;
  std::vector<float> zeros = std::vector<float>(width);
  std::vector<float> mean = zeros, var = zeros, gamma = std::vector<float>(width, 1), beta = zeros;
  std::vector<float> dgamma = zeros, dbeta = zeros, normalized = zeros, scale = zeros;
};

/// A sample's forward and backward. These differ only in the compiler's flags.
void plainSample(PlainStream &layer, const float *x, float *y, const float *dy, float *dx);
void vectorSample(PlainStream &layer, const float *x, float *y, const float *dy, float *dx);
