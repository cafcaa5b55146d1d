#include "BulkCopy.h"

#include "Launch.h"
#include "MemoryAccess.h"
#include "Message.h"
#include "TiledTensor.h"

namespace nf::sim {
namespace {

constexpr uint32_t kMapAlignment = 64, kTileAlignment = 128;

std::optional<TiledTensor> readMap(Warp &warp, unsigned lane, uint64_t address) {
  Space space = spaceOfGeneric(address);
  if (space != Space::Global && space != Space::Param) {
    warp.fault(FaultKind::InvalidOperand, lane,
               "a tensor map must be a parameter, or in global or constant memory");
    return std::nullopt;
  }
  std::array<std::byte, sizeof(cuda::EncodedTensorMap)> bytes;
  Request request{.lanes = kLaneBits[lane], .bytes = kMapAlignment};
  for (size_t offset = 0; offset < bytes.size(); offset += kMapAlignment) {
    LanePointers pointers;
    request.addresses[lane] = address + offset;
    if (!resolve(warp, space, request, pointers))
      return std::nullopt;
    std::memcpy(&bytes[offset], pointers[lane], kMapAlignment);
  }
  TiledTensor tensor;
  std::memcpy(&tensor, bytes.data(), sizeof tensor);
  if (tensor.mark == TiledTensor::kMark)
    return tensor;
  warp.fault(FaultKind::InvalidOperand, lane, "these bytes are not an encoded tensor map");
  return std::nullopt;
}

/// Where the tensor's row begins that holds `row` of the tile, unless that is outside the tensor.
std::optional<uint64_t> addressOfRow(const TiledTensor &tensor, std::span<const int32_t> corner,
                                     uint64_t row) {
  uint64_t address = tensor.address;
  for (unsigned axis = 1; axis < tensor.rank; row /= tensor.box[axis++]) {
    uint64_t index = corner[axis] + row % tensor.box[axis] * tensor.steps[axis];
    if (index >= tensor.sizes[axis])
      return std::nullopt;
    address += index * tensor.byteStrides[axis];
  }
  return address;
}

} // namespace

bool BulkCopy::fault(FaultKind kind, const std::string &detail) {
  warp_.fault(kind, lane_, detail);
  return false;
}

bool BulkCopy::checkAligned(uint64_t address, uint32_t alignment) {
  return address % alignment == 0 ||
         fault(FaultKind::Misaligned,
               concat("a bulk copy at ", Hex{address}, ", which is no multiple of ", alignment));
}

bool BulkCopy::selectBytes(uint64_t address, uint32_t bytes) {
  if (bytes % kChunkBytes != 0)
    return fault(FaultKind::Misaligned,
                 concat("a bulk copy of ", bytes, " bytes, which is no multiple of ", kChunkBytes));
  if (bytes > MemoryBarrier::kMaxCount)
    return fault(FaultKind::OutOfBounds, concat("a bulk copy of ", bytes, " bytes"));
  if (bytes != 0)
    rows_.push_back({{address, bytes}, 0});
  tile_.resize(bytes);
  return checkAligned(address, kChunkBytes);
}

bool BulkCopy::selectTile(uint64_t mapAddress, std::span<const int32_t> corner, bool isStore) {
  std::optional<TiledTensor> tensor = readMap(warp_, lane_, mapAddress);
  if (!tensor)
    return false;
  if (tensor->rank != corner.size())
    return fault(FaultKind::InvalidOperand, concat("the tensor map has a rank of ", tensor->rank));
  if (isStore && std::ranges::min(corner) < 0)
    return fault(FaultKind::InvalidOperand, "a tile that is stored has a negative coordinate");
  auto elementBytes = static_cast<int64_t>(tensor->elementBytes());
  int64_t left = corner[0] * elementBytes, rowBytes = tensor->box[0] * elementBytes;
  if (left % kChunkBytes != 0)
    return fault(FaultKind::Misaligned, concat("the tile begins at byte ", left,
                                               " of a row, which is no multiple of ", kChunkBytes));
  swizzleSpan_ = tensor->swizzleSpan;
  sharedAlignment_ = kTileAlignment;
  if (rowBytes < swizzleSpan_)
    return fault(FaultKind::InvalidOperand, "a box narrower than its swizzle is not simulated");
  uint64_t rows = 1;
  for (unsigned axis = 1; axis < tensor->rank; ++axis)
    rows *= tensor->box[axis];
  if (rows * rowBytes > MemoryBarrier::kMaxCount)
    return fault(FaultKind::OutOfBounds, concat("a tile of ", rows * rowBytes, " bytes"));

  // All ones is a NaN of every type.
  tile_.assign(rows * rowBytes, tensor->fillsWithNaN ? std::byte{0xff} : std::byte{0});
  int64_t begin = std::max<int64_t>(left, 0);
  int64_t end = std::min(left + rowBytes, static_cast<int64_t>(tensor->sizes[0]) * elementBytes);
  for (uint64_t row = 0; begin < end && row < rows; ++row)
    if (std::optional<uint64_t> address = addressOfRow(*tensor, corner, row))
      rows_.push_back({{*address + begin, static_cast<uint64_t>(end - begin)},
                       static_cast<uint32_t>(row * rowBytes + begin - left)});
  return true;
}

bool BulkCopy::accessGlobal(Extent extent, Use use) {
  Request request{
      .lanes = kLaneBits[lane_], .bytes = static_cast<uint32_t>(extent.bytes), .use = use};
  request.addresses[lane_] = extent.begin;
  return warp_.launch().global().access(warp_, request, /*counted=*/true);
}

bool BulkCopy::readGlobal() {
  for (const Row &row : rows_) {
    if (!accessGlobal(row.global, Use::Read))
      return false;
    std::memcpy(&tile_[row.offsetInTile], hostPointer(row.global.begin), row.global.bytes);
  }
  return true;
}

bool BulkCopy::readOwn(uint32_t address, uint32_t offset, uint32_t bytes, Completion completion) {
  if (rankOfOwner(warp_, address) != warp_.block().rank())
    return fault(FaultKind::OutOfBounds, "a bulk copy reads the shared memory of another block");
  for (uint32_t end = offset + bytes; offset < end; offset += kChunkBytes) {
    uint32_t count = std::min(kChunkBytes, end - offset);
    const std::byte *chunk = warp_.block().shared().accessAsync(
        warp_, lane_, swizzled(offsetInBlock(address) + offset, swizzleSpan_), count, Use::Read,
        completion);
    if (!chunk)
      return false;
    std::memcpy(&tile_[offset], chunk, count);
  }
  return true;
}

bool BulkCopy::readShared(uint32_t barrierAddress) {
  MemoryBarrier *barrier = findBarrier(warp_, lane_, barrierAddress);
  return barrier &&
         (rows_.empty() || readOwn(rows_[0].global.begin, 0, tile_.size(), barrier->completion()));
}

bool BulkCopy::writeShared(uint32_t address, uint32_t barrierAddress) {
  MemoryBarrier *barrier = findBarrier(warp_, lane_, barrierAddress);
  if (!barrier || !checkAligned(address, sharedAlignment_))
    return false;
  unsigned rank = rankOfOwner(warp_, address);
  if (rank != rankOfOwner(warp_, barrierAddress))
    return fault(FaultKind::OutOfBounds, "the mbarrier is not in the block that is written to");
  SharedMemory &shared = warp_.cluster().blocks()[rank].shared();
  Completion completion = barrier->completion();
  for (uint32_t offset = 0; offset < tile_.size(); offset += kChunkBytes) {
    std::byte *chunk =
        shared.accessAsync(warp_, lane_, swizzled(offsetInBlock(address) + offset, swizzleSpan_),
                           kChunkBytes, Use::Write, completion);
    if (!chunk)
      return false;
    std::memcpy(chunk, &tile_[offset], kChunkBytes);
  }
  return barrier->completeCopy(warp_, lane_, tile_.size()) ||
         fault(FaultKind::DivergentBarrier, "the mbarrier's count of bytes leaves its range");
}

bool BulkCopy::store(uint32_t address) {
  if (!checkAligned(address, sharedAlignment_))
    return false;
  BulkGroups &groups = warp_.memory().bulkGroups[lane_];
  if (groups.signal == 0)
    groups.signal = warp_.cluster().newSignal();
  groups.latest = groups.committed + 1;
  groups.line = warp_.line();
  for (const Row &row : rows_) {
    if (!readOwn(address, row.offsetInTile, row.global.bytes, {groups.signal, groups.latest}) ||
        !accessGlobal(row.global, Use::Write))
      return false;
    std::memcpy(hostPointer(row.global.begin), &tile_[row.offsetInTile], row.global.bytes);
  }
  warp_.launch().noteProgress();
  return true;
}

} // namespace nf::sim
