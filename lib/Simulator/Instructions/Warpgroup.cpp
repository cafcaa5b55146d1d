// The instructions of four warps together: `wgmma` and `setmaxnreg`.
#include "../Launch.h"
#include "../Message.h"
#include "../Swizzle.h"
#include "Fragments.h"
#include "Instructions.h"
#include "WarpLevel.h"

namespace nf::sim {
namespace {

constexpr unsigned kLeftRegisters = 4, kMaxColumns = 256;
/// Bits of a product's variant.
constexpr uint32_t kLeftInRegisters = 1, kNegated = 2, kLeftTransposed = 4, kRightTransposed = 8;

Step gatherWarpgroup(Warp &warp, LaneMask lanes) {
  uint64_t end = alignUp(warp.indexInBlock() + 1, kWarpsPerGroup) * kWarpSize;
  if (end > warp.launch().shape().block.volume())
    return warp.fault(FaultKind::DivergentShuffle, firstLane(lanes),
                      "the block lacks some of this warpgroup's 128 threads");
  return gatherWholeWarp(warp, lanes);
}

/// A factor in shared memory, as its descriptor gives it. A line is a row of the left factor or a
/// column of the right one.
class SharedFactor {
public:
  SharedFactor(uint64_t descriptor, FloatFormat format, bool isTransposed)
      : start_(fieldOf(descriptor, 0)), leading_(fieldOf(descriptor, 16)),
        stride_(fieldOf(descriptor, 32)),
        span_(std::array{kChunkBytes, 128U, 64U, 32U}[descriptor >> 62]), format_(format),
        isTransposed_(isTransposed) {}

  /// Reads the eight lines of `block`, by depth and line. False after a fault.
  bool read(Warp &warp, unsigned block, Completion completion, NarrowFragment &lines) const {
    unsigned perWord = elementsPerWord(format_), perChunk = 4 * perWord;
    for (unsigned half = 0; half < 2; ++half) {
      for (unsigned row = 0; row < 8; ++row) {
        const std::byte *chunk = warp.block().shared().accessAsync(
            warp, 0, swizzled(start_ + offsetOf(block, half, row), span_), kChunkBytes, Use::Read,
            completion);
        if (!chunk)
          return false;
        uint32_t words[4];
        std::memcpy(words, chunk, sizeof words);
        for (unsigned i = 0; i < perChunk; ++i)
          (isTransposed_ ? lines[half * 8 + row][i] : lines[half * perChunk + i][row]) =
              elementOf(words[i >> (perWord - 1)], i & (perWord - 1), format_);
      }
    }
    return true;
  }

private:
  static uint32_t fieldOf(uint64_t descriptor, unsigned firstBit) {
    return (descriptor >> firstBit & lowBits(14)) * kChunkBytes;
  }

  /// A chunk holds half the depth of one line; if transposed, one depth of eight lines.
  uint32_t offsetOf(unsigned block, unsigned half, unsigned row) const {
    if (span_ == kChunkBytes)
      return block * stride_ + half * leading_ + row * kChunkBytes;
    if (!isTransposed_)
      return block * stride_ + row * span_ + half * kChunkBytes;
    uint32_t along = block * kChunkBytes;
    return along / span_ * leading_ + along % span_ + half * stride_ + row * span_;
  }

  uint32_t start_, leading_, stride_, span_;
  FloatFormat format_;
  bool isTransposed_;
};

std::optional<SharedFactor> describedBy(Warp &warp, Reg reg, FloatFormat format,
                                        bool isTransposed) {
  LaneValues<uint64_t> descriptors = warp.values<uint64_t>(reg);
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    bool differs = descriptors[lane] != descriptors[0];
    if (differs || (descriptors[lane] >> 49 & 7) != 0) {
      warp.fault(FaultKind::InvalidOperand, lane,
                 concat("the descriptor ", Hex{descriptors[lane]},
                        differs ? " is not that of the warp's first lane"
                                : " has a base offset, which is not simulated"));
      return std::nullopt;
    }
  }
  return SharedFactor(descriptors[0], format, isTransposed);
}

unsigned depthOf(FloatFormat format) { return 8 * elementsPerWord(format); }

/// Reads this warp's 16 of the 64 rows.
bool readSharedLeft(Warp &warp, Reg descriptor, const Modifiers &m, LeftFragment &left) {
  FloatFormat format = m.sourceType.format;
  auto factor = describedBy(warp, descriptor, format, (m.variant & kLeftTransposed) != 0);
  for (unsigned block = 0; block < 2; ++block) {
    NarrowFragment lines;
    if (!factor || !factor->read(warp, warp.indexInBlock() % kWarpsPerGroup * 2 + block,
                                 warp.products().completion(warp), lines))
      return false;
    for (unsigned row = 0; row < 8; ++row)
      for (unsigned k = 0; k < depthOf(format); ++k)
        left[block * 8 + row][k] = lines[k][row];
  }
  return true;
}

// Operands: the sums, the left factor's registers or descriptor, the right factor's descriptor, and
// whether to add to the sums.
Step multiply(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  if (Step step = gatherWarpgroup(warp, lanes); step != Step::Next)
    return step;
  const Modifiers &m = instruction.modifiers;
  FloatFormat format = m.sourceType.format;
  std::span<const Reg> operands = instruction.operands;
  size_t lefts = (m.variant & kLeftInRegisters) != 0 ? kLeftRegisters : 0;
  std::span<const Reg> sums = operands.first(operands.size() - 2 - std::max<size_t>(lefts, 1));
  std::span<const Reg> leftRegisters = operands.subspan(sums.size(), lefts);
  if (!warp.products().issue(warp, sums, leftRegisters))
    return Step::Fault;

  LeftFragment left{};
  if (lefts != 0)
    readLeft(warp, leftRegisters, format, left);
  else if (!readSharedLeft(warp, operands[sums.size()], m, left))
    return Step::Fault;
  if ((m.variant & kNegated) != 0)
    for (auto &row : left)
      for (float &value : row)
        value = -value;

  auto factor = describedBy(warp, operands.last(2)[0], format, (m.variant & kRightTransposed) != 0);
  bool adds = warp.values<bool>(operands.back())[0];
  Completion completion = warp.products().completion(warp);
  size_t perBlock = 4 / elementsPerWord(m.type.format);
  for (size_t block = 0; block < sums.size() / perBlock; ++block) {
    NarrowFragment right, sum{};
    if (!factor || !factor->read(warp, block, completion, right))
      return Step::Fault;
    std::span<const Reg> registers = sums.subspan(block * perBlock, perBlock);
    if (adds)
      readSum(warp, registers, m.type.format, sum);
    multiplyAdd(warp, left, right, depthOf(format), sum);
    writeSum(warp, registers, m.type.format, sum);
  }
  return Step::Next;
}

/// Whether the next operand is `on`, which it must be unless it is `off`.
bool nextSwitch(Decoder &d, int64_t off, int64_t on) {
  auto value = static_cast<int64_t>(d.nextInteger());
  if (value != off && value != on)
    d.fail(concat("expected ", off, " or ", on));
  return value == on;
}

void decodeMultiply(Decoder &d) {
  Modifiers m{.type = d.takeType(), .sourceType = d.takeType()};
  unsigned columns = 8;
  while (columns <= kMaxColumns &&
         !d.take(concat("m64n", columns, "k", depthOf(m.sourceType.format))))
    columns += 8;
  if (d.takeType() != m.sourceType || !isTensorCoreProduct(m.type, m.sourceType) ||
      columns > kMaxColumns)
    return d.unsupported();

  std::vector<Reg> operands;
  for (const syntax::Operand *sum : d.nextElements(columns / 2 / elementsPerWord(m.type.format)))
    operands.push_back(d.destination(*sum, kB32));
  bool isLeftInRegisters = d.peek().kind == syntax::Operand::List;
  for (const syntax::Operand *left : d.nextElements(isLeftInRegisters ? kLeftRegisters : 1))
    operands.push_back(d.source(*left, isLeftInRegisters ? kB32 : kB64));
  operands.push_back(d.source(kB64));
  operands.push_back(d.source(kPredicate));

  m.variant = isLeftInRegisters ? kLeftInRegisters : 0;
  for (int factor = 0; factor < 2; ++factor)
    m.variant ^= nextSwitch(d, 1, -1) ? kNegated : 0;
  if (m.sourceType.bits == 16) {
    m.variant |= !isLeftInRegisters && nextSwitch(d, 0, 1) ? kLeftTransposed : 0;
    m.variant |= nextSwitch(d, 0, 1) ? kRightTransposed : 0;
  }
  d.emit(multiply, std::move(operands), m);
}

enum Form : uint8_t { kFence, kCommit, kWait, kMultiply };

// The offset is how many groups a wait may leave unfinished.
Step order(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  if (Step step = gatherWarpgroup(warp, lanes); step != Step::Next)
    return step;
  const Modifiers &m = instruction.modifiers;
  if (m.variant == kWait)
    return warp.products().wait(warp, m.offset);
  if (m.variant == kFence)
    warp.products().fence();
  else
    warp.products().commit(warp);
  return Step::Next;
}

void takeWarpgroupModifiers(Decoder &d) {
  d.requireSM90A();
  d.takeOneOf({"sync"});
  d.takeOneOf({"aligned"});
}

void decodeProduct(Decoder &d) {
  takeWarpgroupModifiers(d);
  d.noteAsyncProduct();
  uint32_t form = d.takeOneOf({"fence", "commit_group", "wait_group", "mma_async"});
  if (form == kMultiply)
    return decodeMultiply(d);
  d.emit(order, {}, {.variant = form, .offset = form == kWait ? d.nextInteger() : 0});
}

void decodeSetRegisterCount(Decoder &d) {
  takeWarpgroupModifiers(d);
  d.takeOneOf({"inc", "dec"});
  d.takeOneOf({"u32"});
  if (uint64_t count = d.nextInteger(); count < 24 || count > 256 || count % 8 != 0)
    d.fail("a thread's registers are a multiple of 8 from 24 to 256");
  d.emit(
      [](Warp &warp, const Instruction &, LaneMask lanes) { return gatherWarpgroup(warp, lanes); },
      {});
}

} // namespace

void addWarpgroup(OpcodeTable &table) {
  table.insert({{"wgmma", decodeProduct}, {"setmaxnreg", decodeSetRegisterCount}});
}

} // namespace nf::sim
