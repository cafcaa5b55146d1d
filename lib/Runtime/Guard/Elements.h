// The elements of a view, by their row-major number.
#pragma once

#include "normfuse/Runtime/TensorView.h"

#include <sstream>

namespace nf::guard {

inline char *addressOf(const TensorView &view, int64_t element) {
  int64_t offset = 0;
  for (int axis = view.rank - 1; axis > 0; element /= view.sizes[axis--])
    offset += element % view.sizes[axis] * view.strides[axis];
  offset += element * view.strides[0];
  return static_cast<char *>(view.data) + offset * byteWidth(view.dtype);
}

inline double valueOf(const TensorView &view, int64_t element) {
  return loadElement(view.dtype, addressOf(view, element));
}

/// Such as `y[2, 5] is 3 where the host has 1`.
inline std::string describeDifference(std::string_view name, const TensorView &got,
                                      const TensorView &want, int64_t element) {
  std::ostringstream text;
  text << name;
  int64_t inner = got.elementCount();
  for (int axis = 0; axis < got.rank; ++axis) {
    inner /= got.sizes[axis];
    text << (axis == 0 ? "[" : ", ") << element / inner % got.sizes[axis];
  }
  text << (got.rank == 0 ? "" : "]") << " is " << valueOf(got, element) << " where the host has "
       << valueOf(want, element);
  return text.str();
}

} // namespace nf::guard
