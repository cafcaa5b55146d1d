// Programs as bytes, for bundles and the disk cache. A change to what a numbered version holds
// needs a new version of bundles.
#pragma once

#include "normfuse/Runtime/Bundle.h"
#include "normfuse/Support/SizeReader.h"

#include <bit>

namespace nf::records {

static_assert(std::endian::native == std::endian::little);

/// The version that leaves nothing out, for bytes that only this very build reads.
inline constexpr uint32_t kWhole = UINT32_MAX;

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
void fields(auto &io, Is<Launch::Packing> auto &v) { io(v.operand, v.temporary); }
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
  if (io.version == kWhole)
    io(v.packing);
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
  explicit Writer(uint32_t version) : version(version) {}
  void operator()(const auto &...values) { (write(values), ...); }
  const uint32_t version;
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
    std::optional<Size> parsed = sizes_.parse(take(next<uint64_t>()));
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
  SizeReader sizes_;
  int depth_ = 0;
  bool isGood_ = true;
};

} // namespace nf::records
