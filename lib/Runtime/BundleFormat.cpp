// A bundle's bytes. docs/runtime.md describes them; any change here needs a new version.
#include "normfuse/Runtime/Bundle.h"

#include "normfuse/Runtime/CUDA/Driver.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace nf {
namespace {

static_assert(std::endian::native == std::endian::little);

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

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

// The fields of each record in order, for reading and writing alike.
// clang-format off
void fields(auto &io, Is<Layout> auto &v) { io(v.order, v.strides); }
void fields(auto &io, Is<TensorForm> auto &v) { io(v.dtype, v.layout); }
void fields(auto &io, Is<Signature> auto &v) { io(v.function, v.arguments); }
void fields(auto &io, Is<Condition> auto &v) { io(v.kind, v.value); }
void fields(auto &io, Is<Check> auto &v) { io(v.condition, v.location, v.message, v.values); }
void fields(auto &io, Is<KernelArgument> auto &v) { io(v.kind, v.index, v.value); }
void fields(auto &io, Is<Bundle::Entry> auto &v) { io(v.name, v.parameters, v.variants); }
// clang-format on
void fields(auto &io, Is<Parameter> auto &v) {
  io(v.name, v.kind, v.isOptional, v.isMask, v.isState, v.defaultValue, v.annotation);
  if (io.version >= 2)
    io(v.isInteger, v.isCache);
}
void fields(auto &io, Is<IndexCheck> auto &v) {
  io(v.operand, v.offset, v.sizes, v.strides, v.least, v.limit, v.ignored, v.location);
}
void fields(auto &io, Is<Operand> auto &v) {
  io(v.role, v.index, v.name, v.label, v.isScalar, v.isRead, v.isWritten, v.isKept, v.dtype,
     v.sizes, v.strides);
  if (io.version >= 2)
    io(v.isInteger, v.probabilityAt, v.isPosition, v.appended);
}
void fields(auto &io, Is<TensorMap> auto &v) {
  io(v.base, v.byteOffset, v.dtype, v.sizes, v.byteStrides, v.box, v.swizzleBytes);
}
void fields(auto &io, Is<WrittenBuffer> auto &v) {
  io(v.base, v.byteOffset, v.elements, v.dtype, v.isBitMask);
}
void fields(auto &io, Is<Launch> auto &v) {
  io(v.kernel, v.arguments, v.tasks, v.threads, v.sharedBytes, v.cluster, v.schedule, v.lines,
     v.bytesMoved, v.flops);
  if (io.version >= 2)
    io(v.tensorMaps, v.fallback, v.writes);
}
void fields(auto &io, Is<Program> auto &v) {
  io(v.function, v.target, v.features, v.code, v.operands, v.fixedSizes, v.checks, v.guards,
     v.temporaries, v.launches, v.remarks);
  if (io.version >= 2)
    io(v.indexChecks);
}
void fields(auto &io, Is<Variant> auto &v) {
  io(v.signature, v.differentiable, v.isBackward, v.returnsTuple, v.isResultDifferentiable,
     v.program);
}

// The last value of each enum.
constexpr auto lastOf(DType) { return DType::I64; }
constexpr auto lastOf(Target) { return Target::SM90A; }
constexpr auto lastOf(Layout::Stride) { return Layout::Stride::Any; }
constexpr auto lastOf(Parameter::Kind) { return Parameter::Kind::Index; }
constexpr auto lastOf(Operand::Role) { return Operand::Role::Gradient; }
constexpr auto lastOf(Condition::Kind) { return Condition::Kind::NonNegative; }
constexpr auto lastOf(KernelArgument::Kind) { return KernelArgument::Kind::TensorMap; }

class Writer {
public:
  void operator()(const auto &...values) { (write(values), ...); }
  const uint32_t version = Bundle::kVersion;
  std::string bytes;

private:
  template <typename T>
  void write(const T &value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>)
      bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
    else if constexpr (std::ranges::range<T>)
      writeList(value);
    else if constexpr (!std::is_empty_v<T>)
      fields(*this, value);
  }
  void writeList(const auto &items) {
    write(uint64_t{items.size()});
    for (const auto &item : items)
      write(item);
  }
  void write(const Size &size) { write(size.str()); }
  void write(const SymbolValues::value_type &entry) { (*this)(entry.first, entry.second); }
  template <typename T>
  void write(const std::optional<T> &value) {
    write(value.has_value());
    if (value)
      write(*value);
  }
  template <typename... T>
  void write(const std::variant<T...> &value) {
    write(static_cast<uint8_t>(value.index()));
    std::visit([&](const auto &held) { write(held); }, value);
  }
};

/// After the first fault it reads only zeros, so that nothing needs to check as it goes.
class Reader {
public:
  Reader(std::string_view bytes, uint32_t version) : version(version), rest_(bytes) {}
  void operator()(auto &...values) { (read(values), ...); }
  bool succeeded() const { return isGood_ && rest_.empty(); }
  const uint32_t version;

private:
  bool require(bool condition) { return isGood_ = isGood_ && condition; }
  std::string_view take(uint64_t count) {
    std::string_view taken = rest_.substr(0, require(count <= rest_.size()) ? count : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  template <typename T>
  T next() {
    T value{};
    read(value);
    return value;
  }
  uint8_t nextUpTo(size_t last) {
    auto value = next<uint8_t>();
    return require(value <= last) ? value : 0;
  }

  template <typename T>
  void read(T &value) {
    if constexpr (std::is_enum_v<T>)
      value = static_cast<T>(nextUpTo(static_cast<size_t>(lastOf(T()))));
    else if constexpr (std::is_arithmetic_v<T>)
      take(sizeof value).copy(reinterpret_cast<char *>(&value), sizeof value);
    else if constexpr (!std::is_empty_v<T>)
      fields(*this, value);
  }
  void read(bool &value) { value = nextUpTo(1) != 0; }
  void read(std::string &text) { text = take(next<uint64_t>()); }
  void read(Size &size) {
    std::optional<Size> parsed = Size::parse(next<std::string>());
    size = require(parsed.has_value()) ? *parsed : Size();
  }
  template <typename T>
  void read(std::vector<T> &items) {
    // A launch can hold launches, so a file could otherwise exhaust the stack.
    require(++depth_ <= kMaxDepth);
    for (auto count = next<uint64_t>(); count != 0 && isGood_; --count)
      items.push_back(next<T>());
    --depth_;
  }
  void read(SymbolValues &values) {
    for (auto count = next<uint64_t>(); count != 0 && isGood_; --count)
      read(values[next<std::string>()]);
  }
  template <typename T>
  void read(std::optional<T> &value) {
    if (next<bool>())
      value = next<T>();
  }
  template <typename... T>
  void read(std::variant<T...> &value) {
    size_t chosen = nextUpTo(sizeof...(T) - 1), index = 0;
    ((index++ == chosen ? read(value.template emplace<T>()) : void()), ...);
  }

  static constexpr int kMaxDepth = 16;

  std::string_view rest_;
  int depth_ = 0;
  bool isGood_ = true;
};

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
  Writer payload;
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
  Reader reader(bytes, header.version);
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
