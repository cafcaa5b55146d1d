// A warp's matrix instructions: `ldmatrix`, `stmatrix`, `movmatrix` and `mma`.
#include "../Launch.h"
#include "../MemoryAccess.h"
#include "../Message.h"
#include "Fragments.h"
#include "Instructions.h"
#include "WarpLevel.h"

namespace nf::sim {
namespace {

constexpr unsigned kMatrixRows = 8, kRowBytes = 16, kElementBytes = 2;

struct Place {
  unsigned row, byte;
};

/// Where the low or the high half of a lane's register lies in an 8 by 8 matrix.
Place placeOf(unsigned lane, unsigned half, bool isTransposed) {
  unsigned line = lane / 4, along = lane % 4 * 2 + half;
  return isTransposed ? Place{along, line * kElementBytes} : Place{line, along * kElementBytes};
}

/// Eight lanes in turn give the addresses of a matrix's rows. The operands are a register for each
/// matrix, and then the address.
Step resolveRows(Warp &warp, const Instruction &instruction, LaneMask lanes, Use use,
                 LanePointers &rows) {
  if (Step step = gatherWholeWarp(warp, lanes); step != Step::Next)
    return step;
  const Modifiers &m = instruction.modifiers;
  LaneMask givers = lowBits(kMatrixRows * (instruction.operands.size() - 1));
  Request request = makeRequest(warp, instruction.operands.back(), m, givers, use);
  for (unsigned lane : Lanes{m.space == Space::Generic ? givers : 0})
    if (spaceOfGeneric(request.addresses[lane]) != Space::SharedCluster)
      return warp.fault(FaultKind::OutOfBounds, lane,
                        concat(Hex{request.addresses[lane]}, " is not in shared memory"));
  return resolve(warp, Space::Shared, request, rows) ? Step::Next : Step::Fault;
}

template <Use Direction, bool IsTransposed>
Step moveMatrices(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  LanePointers rows;
  if (Step step = resolveRows(warp, instruction, lanes, Direction, rows); step != Step::Next)
    return step;
  for (size_t matrix = 0; matrix + 1 < instruction.operands.size(); ++matrix) {
    LaneValues<uint32_t> words = warp.values<uint32_t>(instruction.operands[matrix]);
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      auto halves = std::bit_cast<std::array<uint16_t, 2>>(words[lane]);
      for (unsigned half = 0; half < 2; ++half) {
        Place place = placeOf(lane, half, IsTransposed);
        std::byte *element = rows[matrix * kMatrixRows + place.row] + place.byte;
        if constexpr (Direction == Use::Read)
          std::memcpy(&halves[half], element, kElementBytes);
        else
          std::memcpy(element, &halves[half], kElementBytes);
      }
      words.set(lane, std::bit_cast<uint32_t>(halves));
    }
  }
  return Step::Next;
}

void takeMatrixShape(Decoder &d) {
  for (std::string_view required : {"sync", "aligned", "m8n8", "b16"})
    d.takeOneOf({required});
}

template <Use Direction>
void decodeMatrixAccess(Decoder &d) {
  d.requireArchitecture(Direction == Use::Read ? 75 : 90);
  takeMatrixShape(d);
  size_t count = size_t{1} << d.takeOneOf({"x1", "x2", "x4"});
  Modifiers m{.space = d.takeAny({"shared", "shared::cta"}) ? Space::Shared : Space::Generic,
              .bytes = kRowBytes};
  Reg address = Direction == Use::Write ? d.address(m) : Reg{};
  std::vector<Reg> operands;
  for (const syntax::Operand *element : d.nextElements(count))
    operands.push_back(Direction == Use::Read ? d.destination(*element, kB32)
                                              : d.source(*element, kB32));
  operands.push_back(Direction == Use::Read ? d.address(m) : address);
  d.emit(d.take("trans") ? moveMatrices<Direction, true> : moveMatrices<Direction, false>,
         std::move(operands), m);
}

Step transpose(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  if (Step step = gatherWholeWarp(warp, lanes); step != Step::Next)
    return step;
  LaneValues<uint32_t> source = warp.values<uint32_t>(instruction.operands[1]);
  uint32_t words[kWarpSize] = {};
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    for (unsigned half = 0; half < 2; ++half) {
      auto [row, byte] = placeOf(lane, half, /*isTransposed=*/true);
      words[lane] |= (source[row * 4 + byte / 4] >> byte % 4 * 8 & 0xffff) << 16 * half;
    }
  }
  warp.values<uint32_t>(instruction.operands[0]).assign(words, kAllLanes);
  return Step::Next;
}

void decodeTranspose(Decoder &d) {
  d.requireArchitecture(75);
  takeMatrixShape(d);
  d.takeOneOf({"trans"});
  d.emit(transpose, {d.destination(kB32), d.source(kB32)});
}

// Operands: the registers of the result, the two factors and the addend. The variant is the depth.
Step multiply(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  if (Step step = gatherWholeWarp(warp, lanes); step != Step::Next)
    return step;
  const Modifiers &m = instruction.modifiers;
  std::span<const Reg> operands = instruction.operands;
  size_t sums = 4 / elementsPerWord(m.type.format), rights = (operands.size() - 2 * sums) / 3;
  LeftFragment left;
  NarrowFragment right, sum;
  readLeft(warp, operands.subspan(sums, 2 * rights), m.sourceType.format, left);
  readRight(warp, operands.subspan(sums + 2 * rights, rights), m.sourceType.format, right);
  readSum(warp, operands.last(sums), m.type.format, sum);
  multiplyAdd(warp, left, right, m.variant, sum);
  writeSum(warp, operands.first(sums), m.type.format, sum);
  return Step::Next;
}

/// `m8n8k4`, in which a lane has one element of each factor and two of the sum.
Step multiplyDoubles(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  if (Step step = gatherWholeWarp(warp, lanes); step != Step::Next)
    return step;
  auto values = [&](size_t i) { return warp.values<double>(instruction.operands[i]); };
  double sums[2][kWarpSize];
  for (unsigned i = 0; i < 2; ++i) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      unsigned row = lane / 4, column = lane % 4 * 2 + i;
      double &sum = sums[i][lane] = values(4 + i)[lane];
      for (unsigned k = 0; k < 4; ++k)
        sum = std::fma(values(2)[row * 4 + k], values(3)[column * 4 + k], sum);
    }
  }
  for (unsigned i = 0; i < 2; ++i)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      values(i).set(lane, sums[i][lane]);
  warp.launch().counts().tensorFlops += uint64_t{2} * 8 * 8 * 4;
  return Step::Next;
}

void decodeMultiply(Decoder &d) {
  d.requireArchitecture(80);
  for (std::string_view required : {"sync", "aligned", "row", "col"})
    d.takeOneOf({required});
  Modifiers m{.type = d.takeType(), .sourceType = d.takeType()};
  if (d.takeType() != m.sourceType || d.takeType() != m.type)
    return d.unsupported();

  bool isDouble = m.type == kF64 && m.sourceType == kF64 && d.take("m8n8k4");
  size_t sums = 2, lefts = 1, rights = 1;
  if (!isDouble) {
    m.variant = 4U << d.takeOneOf({"m16n8k4", "m16n8k8", "m16n8k16"});
    sums = 4 / elementsPerWord(m.type.format);
    rights = m.variant / 4 / elementsPerWord(m.sourceType.format);
    lefts = 2 * rights;
    if (!isTensorCoreProduct(m.type, m.sourceType) || rights < 1 || rights > 2)
      return d.unsupported();
  }
  Type sum = m.type.bits == 16 ? kB32 : m.type, factor = isDouble ? kF64 : kB32;
  std::vector<Reg> operands;
  for (const syntax::Operand *element : d.nextElements(sums))
    operands.push_back(d.destination(*element, sum));
  for (auto [count, type] : {std::pair(lefts, factor), {rights, factor}, {sums, sum}})
    for (const syntax::Operand *element : d.nextElements(count))
      operands.push_back(d.source(*element, type));
  d.emit(isDouble ? multiplyDoubles : multiply, std::move(operands), m);
}

} // namespace

void addMatrix(OpcodeTable &table) {
  table.insert({{"ldmatrix", decodeMatrixAccess<Use::Read>},
                {"stmatrix", decodeMatrixAccess<Use::Write>},
                {"movmatrix", decodeTranspose},
                {"mma", decodeMultiply}});
}

} // namespace nf::sim
