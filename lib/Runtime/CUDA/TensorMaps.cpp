#include "TensorMaps.h"

#include <algorithm>
#include <bit>

namespace nf::cuda {
namespace {

constexpr uint64_t kLeastStride = 16;

TensorMapType typeOf(DType dtype) {
  switch (dtype) {
  case DType::F16:
    return TensorMapType::F16;
  case DType::BF16:
    return TensorMapType::BF16;
  case DType::F32:
    return TensorMapType::F32;
  case DType::F64:
    return TensorMapType::F64;
  default:
    return TensorMapType::U8;
  }
}

} // namespace

Code encode(const Driver &driver, const TensorMap &map, const Plan::Step::MappedTensor &tensor,
            std::span<const int64_t> slotValues, EncodedTensorMap &encoded) {
  size_t rank = tensor.sizes.size();
  if (rank > kMaxTensorMapRank || map.box.size() != rank || tensor.byteStrides.size() + 1 != rank)
    return Code::InvalidValue;
  if (std::ranges::find(tensor.sizes, 0) != tensor.sizes.end()) {
    encoded = {};
    return Code::Success;
  }
  uint64_t sizes[kMaxTensorMapRank] = {}, strides[kMaxTensorMapRank] = {};
  uint32_t box[kMaxTensorMapRank] = {}, steps[kMaxTensorMapRank] = {1, 1, 1, 1, 1};
  std::ranges::copy(tensor.sizes, sizes);
  std::ranges::copy(map.box, box);
  // An axis of size 1 may have any stride in a call, but not in a map.
  for (size_t axis = 1; axis < rank; ++axis)
    strides[axis - 1] = sizes[axis] == 1 ? kLeastStride : tensor.byteStrides[axis - 1];
  auto swizzle = static_cast<TensorMapSwizzle>(std::bit_width(map.swizzleBytes / 32U));
  return driver.tensorMapEncodeTiled(&encoded, typeOf(map.dtype), rank,
                                     reinterpret_cast<void *>(tensor.place.addressIn(slotValues)),
                                     sizes, strides, box, steps, TensorMapInterleave::None, swizzle,
                                     TensorMapPromotion::Bytes128, TensorMapFill::Zero);
}

} // namespace nf::cuda
