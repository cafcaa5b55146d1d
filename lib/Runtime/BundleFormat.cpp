// A bundle's bytes. docs/runtime.md describes them; any change here needs a new version.
#include "Records.h"

#include "normfuse/Runtime/CUDA/Driver.h"

#include <algorithm>
#include <cstring>

namespace nf {
namespace {

constexpr std::string_view kMagic = "NFBUNDLE";

struct Header {
  char magic[8];
  uint32_t version, checksum;
  uint64_t payloadBytes;
};

/// CRC-32, as in zlib.
uint32_t checksumOf(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit)
        table[byte] = table[byte] >> 1 ^ ((table[byte] & 1) != 0 ? 0xedb88320 : 0);
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (char byte : bytes)
    crc = crc >> 8 ^ kTable[(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return ~crc;
}

bool isIndex(int index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }

bool isConsistent(const Operand &operand, const Variant &variant) {
  const std::vector<ArgumentForm> &forms = variant.signature.arguments;
  if (operand.sizes.size() != operand.strides.size() || operand.sizes.size() > kMaxRank)
    return false;
  if (operand.role != Operand::Role::Parameter && (operand.isPosition || !operand.appended.empty()))
    return false;
  switch (operand.role) {
  case Operand::Role::Parameter:
  case Operand::Role::Gradient:
    return isIndex(operand.index, forms.size()) &&
           operand.isInteger == std::holds_alternative<RuntimeInt>(forms[operand.index]) &&
           (operand.isScalar ? isRuntimeScalar(forms[operand.index])
                             : std::holds_alternative<TensorForm>(forms[operand.index]));
  case Operand::Role::Result:
  case Operand::Role::Cotangent:
    return !operand.isScalar && isIndex(operand.index, variant.isResultDifferentiable.size());
  case Operand::Role::Tape:
    break;
  }
  return !operand.isScalar;
}

bool isMemory(const KernelArgument &argument, const Program &program) {
  if (argument.kind == KernelArgument::Kind::Operand)
    return isIndex(argument.index, program.operands.size());
  return argument.kind == KernelArgument::Kind::Temporary &&
         isIndex(argument.index, program.temporaries.size());
}

bool isConsistent(const TensorMap &map, const Program &program) {
  size_t rank = map.sizes.size();
  int swizzle = map.swizzleBytes;
  return isMemory(map.base, program) && rank <= cuda::kMaxTensorMapRank &&
         map.byteStrides.size() + 1 == rank && map.box.size() == rank &&
         (swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128);
}

bool isConsistent(const Launch &launch, const Program &program) {
  auto isValid = [&](const KernelArgument &argument) {
    if (argument.kind == KernelArgument::Kind::TensorMap)
      return isIndex(argument.index, launch.tensorMaps.size());
    return argument.kind == KernelArgument::Kind::Integer || isMemory(argument, program);
  };
  using std::ranges::all_of;
  return all_of(launch.arguments, isValid) && launch.fallback.size() <= 1 &&
         all_of(launch.tensorMaps,
                [&](const TensorMap &map) { return isConsistent(map, program); }) &&
         all_of(launch.writes,
                [&](const WrittenBuffer &buffer) { return isMemory(buffer.base, program); }) &&
         all_of(launch.fallback, [&](const Launch &fallback) {
           return fallback.fallback.empty() && isConsistent(fallback, program);
         });
}

/// Whether every index points at something. The runtime relies on it.
bool isConsistent(const Variant &variant, const Bundle::Entry &entry) {
  const Program &program = variant.program;
  for (const Launch &launch : program.launches)
    if (!isConsistent(launch, program))
      return false;
  for (const IndexCheck &check : program.indexChecks)
    if (!isIndex(check.operand, program.operands.size()) ||
        check.sizes.size() != check.strides.size() ||
        program.operands[check.operand].role != Operand::Role::Parameter ||
        !isInteger(program.operands[check.operand].dtype))
      return false;
  auto results = std::ranges::count(program.operands, Operand::Role::Result, &Operand::role);
  return entry.parameters.size() <= kMaxParameters &&
         variant.signature.arguments.size() == entry.parameters.size() &&
         results == (variant.isBackward ? 0 : std::ssize(variant.isResultDifferentiable)) &&
         std::ranges::all_of(program.operands, [&](const Operand &operand) {
           return isConsistent(operand, variant);
         });
}

} // namespace

std::string Bundle::serialize() const {
  records::Writer payload(kVersion);
  payload(entries);
  Header header{{}, kVersion, checksumOf(payload.bytes), payload.bytes.size()};
  kMagic.copy(header.magic, kMagic.size());
  return std::string(reinterpret_cast<const char *>(&header), sizeof header) + payload.bytes;
}

Result<Bundle> Bundle::deserialize(std::string_view bytes, const std::string &name) {
  auto invalid = [&](const std::string &why) {
    return Status(StatusCode::InvalidFile, name + ": " + why);
  };
  if (!bytes.starts_with(kMagic))
    return invalid("not a normfuse bundle");
  Header header;
  if (bytes.size() < sizeof header)
    return invalid("the bundle is cut short");
  std::memcpy(&header, bytes.data(), sizeof header);
  bytes.remove_prefix(sizeof header);
  if (header.version < 1 || header.version > kVersion)
    return invalid("the bundle is of version " + std::to_string(header.version) +
                   ", and this runtime reads versions 1 to " + std::to_string(kVersion));
  if (bytes.size() < header.payloadBytes)
    return invalid("the bundle is cut short");
  if (bytes.size() != header.payloadBytes || checksumOf(bytes) != header.checksum)
    return invalid("the bundle is damaged: its length or checksum is wrong");

  Bundle bundle;
  records::Reader reader(bytes, header.version);
  reader(bundle.entries);
  if (!reader.succeeded())
    return invalid("the bundle is malformed");
  for (const Entry &entry : bundle.entries)
    for (const Variant &variant : entry.variants)
      if (!isConsistent(variant, entry))
        return invalid("the bundle has a malformed program for " + entry.name);
  return bundle;
}

} // namespace nf
