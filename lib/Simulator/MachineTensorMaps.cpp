// Encodes tensor maps, with the checks that cuda.h documents.
#include "Machine.h"
#include "Message.h"
#include "Swizzle.h"
#include "TiledTensor.h"

namespace nf::sim {
namespace {

using cuda::Code;

constexpr uint64_t kMaxSize = uint64_t{1} << 32, kStrideLimit = uint64_t{1} << 40;
constexpr uint32_t kMaxBox = 256, kMaxStep = 8;
/// By TensorMapType.
constexpr uint8_t kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

template <typename Enum>
bool isUpTo(Enum value, Enum last) {
  return static_cast<unsigned>(value) <= static_cast<unsigned>(last);
}

/// Empty if the axis is valid.
std::string checkAxis(uint64_t size, uint32_t box, uint32_t step) {
  if (size == 0 || size > kMaxSize)
    return concat("a size of ", size, "; the limits are 1 and ", kMaxSize);
  if (box == 0 || box > kMaxBox)
    return concat("a box of ", box, "; the limits are 1 and ", kMaxBox);
  if (step == 0 || step > kMaxStep)
    return concat("an element stride of ", step, "; the limits are 1 and ", kMaxStep);
  return {};
}

} // namespace

Code Machine::tensorMapEncodeTiled(EncodedTensorMap *map, TensorMapType type, uint32_t rank,
                                   void *address, const uint64_t *sizes,
                                   const uint64_t *byteStrides, const uint32_t *box,
                                   const uint32_t *elementStrides, TensorMapInterleave interleave,
                                   TensorMapSwizzle swizzle, TensorMapPromotion promotion,
                                   TensorMapFill fill) {
  auto refuse = [&](const auto &...why) {
    return fail(Code::InvalidValue, concat("a tensor map with ", why...));
  };
  if (!currentContext())
    return Code::InvalidContext;
  if (options_.card.major < 9)
    return fail(Code::NotSupported, "tensor maps need compute capability 9.0");
  if (!map || reinterpret_cast<uintptr_t>(map) % 64 != 0)
    return refuse("a place that is not aligned to 64 bytes");
  if (!isUpTo(type, TensorMapType::TF32Flushed) ||
      !isUpTo(interleave, TensorMapInterleave::Bytes32) ||
      !isUpTo(swizzle, TensorMapSwizzle::Bytes128) ||
      !isUpTo(promotion, TensorMapPromotion::Bytes256) || !isUpTo(fill, TensorMapFill::NaN))
    return refuse("a type or a mode that this card lacks");
  bool isInterleaved = interleave != TensorMapInterleave::None;
  if (rank < (isInterleaved ? 3 : 1) || rank > cuda::kMaxTensorMapRank)
    return refuse("a rank of ", rank);
  if (!sizes || !box || !elementStrides || (rank > 1 && !byteStrides))
    return refuse("a null array");
  if (interleave == TensorMapInterleave::Bytes32 && swizzle != TensorMapSwizzle::Bytes32)
    return refuse("an interleave of 32 bytes and another swizzle");
  if (fill == TensorMapFill::NaN && type < TensorMapType::F16)
    return refuse("integers and a fill of NaN");

  TiledTensor tensor{.address = reinterpret_cast<uintptr_t>(address),
                     .byteStrides = {kElementBytes[static_cast<int>(type)]},
                     .rank = static_cast<uint8_t>(rank),
                     .swizzleSpan = static_cast<uint8_t>(kChunkBytes << static_cast<int>(swizzle)),
                     .fillsWithNaN = fill == TensorMapFill::NaN};
  uint64_t alignment = interleave == TensorMapInterleave::Bytes32 ? 32 : kChunkBytes;
  if (tensor.address % alignment != 0)
    return refuse("the address ", Hex{tensor.address}, ", which is no multiple of ", alignment);
  for (uint32_t axis = 0; axis < rank; ++axis) {
    if (std::string why = checkAxis(sizes[axis], box[axis], elementStrides[axis]); !why.empty())
      return refuse(why, " (axis ", axis, ")");
    uint32_t step = axis == 0 ? 1 : elementStrides[axis];
    tensor.sizes[axis] = sizes[axis];
    tensor.steps[axis] = step;
    tensor.box[axis] = (box[axis] + step - 1) / step;
    if (axis == 0)
      continue;
    uint64_t stride = tensor.byteStrides[axis] = byteStrides[axis - 1];
    if (stride % alignment != 0 || stride >= kStrideLimit)
      return refuse("a stride of ", stride, " bytes; it must be a multiple of ", alignment,
                    " below ", kStrideLimit, " (axis ", axis, ")");
  }
  if (isInterleaved || type > TensorMapType::BF16)
    return fail(Code::NotSupported, "tensor maps that interleave or round are not simulated");
  uint64_t rowBytes = box[0] * tensor.elementBytes();
  if (rowBytes % kChunkBytes != 0)
    return refuse("a box of ", rowBytes, " bytes a row, which is no multiple of ", kChunkBytes);
  if (swizzle != TensorMapSwizzle::None && rowBytes > tensor.swizzleSpan)
    return refuse("a box of ", rowBytes, " bytes a row and a swizzle of ", tensor.swizzleSpan);

  *map = {};
  std::memcpy(map->opaque, &tensor, sizeof tensor);
  return Code::Success;
}

} // namespace nf::sim
