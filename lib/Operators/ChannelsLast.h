#pragma once

#include "normfuse/Runtime/TensorView.h"

namespace nf {

/// `x` with its channels fastest.
inline TensorView channelsLast(TensorView x) {
  int64_t stride = x.sizes[1];
  x.strides[1] = 1;
  for (int axis = x.rank - 1; axis >= 2; stride *= x.sizes[axis--])
    x.strides[axis] = stride;
  x.strides[0] = stride;
  return x;
}

} // namespace nf
