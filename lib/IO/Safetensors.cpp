#include "normfuse/IO/Safetensors.h"

#include "Formats.h"
#include "Packing.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;
using llvm::StringRef;
namespace json = llvm::json;

namespace nf::io {
namespace {

using Entry = Safetensors::Entry;
using Entries = std::map<std::string, Entry>;

constexpr size_t kLengthBytes = 8;
constexpr StringRef kMetadataKey = "__metadata__";
constexpr std::pair<StringRef, DType> kTypeNames[] = {
    {"F32", DType::F32},        {"F16", DType::F16},   {"BF16", DType::BF16},
    {"F64", DType::F64},        {"BOOL", DType::Bool}, {"F8_E4M3", DType::F8E4M3},
    {"F8_E5M2", DType::F8E5M2}, {"I8", DType::I8},     {"I32", DType::I32},
    {"I64", DType::I64}};

/// The format's types are named for their bits, as in U8, BF16 and F8_E4M3.
std::optional<int64_t> bitsOf(StringRef dtype) {
  if (dtype == "BOOL")
    return 8;
  StringRef digits = dtype.drop_while(llvm::isUpper);
  uint8_t bits = 0;
  if (digits.consumeInteger(10, bits))
    return std::nullopt;
  return bits;
}

std::optional<std::vector<int64_t>> naturalsAt(const json::Object &object, StringRef key) {
  const json::Array *array = object.getArray(key);
  if (!array)
    return std::nullopt;
  std::vector<int64_t> numbers;
  for (const json::Value &value : *array) {
    std::optional<uint64_t> number = value.getAsUINT64();
    if (!number || *number > INT64_MAX)
      return std::nullopt;
    numbers.push_back(static_cast<int64_t>(*number));
  }
  return numbers;
}

Result<Entry> parseEntry(const std::string &path, StringRef name, const json::Value &value) {
  auto error = [&](const llvm::Twine &problem) {
    return fileError(path, "tensor '" + name + "' " + problem);
  };
  const json::Object *fields = value.getAsObject();
  if (!fields)
    return error("is not a JSON object");
  std::optional<StringRef> dtype = fields->getString("dtype");
  std::optional<int64_t> bits = dtype ? bitsOf(*dtype) : std::nullopt;
  if (!bits)
    return error("has no valid 'dtype'");
  auto shape = naturalsAt(*fields, "shape");
  if (!shape)
    return error("has no valid 'shape'");
  auto offsets = naturalsAt(*fields, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back())
    return error("has no valid 'data_offsets'");
  std::optional<int64_t> totalBits = checkedProduct(*shape, *bits);
  if (!totalBits)
    return error("is too large");
  int64_t bytes = offsets->back() - offsets->front();
  if (*totalBits % 8 != 0 || *totalBits / 8 != bytes)
    return error(
        formatv("has {0} bytes, but its shape needs {1}", bytes, llvm::divideCeil(*totalBits, 8)));
  return Entry{dtype->str(), *shape, offsets->front(), offsets->back()};
}

bool isMetadata(const json::Value &value) {
  if (const json::Object *object = value.getAsObject())
    return llvm::all_of(*object, [](const auto &item) { return item.second.getAsString(); });
  return value.kind() == json::Value::Null;
}

Result<Entries> parseHeader(const std::string &path, StringRef text) {
  NF_ASSIGN(header, parseObject(path, "the header", text));
  Entries entries;
  for (const auto *item : json::sortedElements(header)) {
    StringRef name = item->first;
    if (name == kMetadataKey) {
      if (!isMetadata(item->second))
        return fileError(path, "the metadata must map strings to strings");
      continue;
    }
    NF_ASSIGN(entry, parseEntry(path, name, item->second));
    entries.emplace(name, std::move(entry));
  }
  return entries;
}

/// The tensors must cover the data exactly, with no gap and no overlap.
Status checkCoverage(const std::string &path, const Entries &entries, size_t dataBytes) {
  std::vector<std::tuple<int64_t, int64_t, StringRef>> ranges;
  for (const auto &[name, entry] : entries)
    ranges.emplace_back(entry.begin, entry.end, name);
  llvm::sort(ranges);
  int64_t covered = 0;
  for (auto [begin, end, name] : ranges) {
    if (begin != covered)
      return fileError(path, "tensor '" + name + "' " +
                                 (begin < covered ? "overlaps another" : "follows a gap"));
    covered = end;
  }
  if (static_cast<size_t>(covered) != dataBytes)
    return fileError(path, formatv("the header describes {0} bytes of data, but the file has {1}",
                                   covered, dataBytes));
  return {};
}

/// The length, then the header, padded so that the data is aligned.
std::string headerFor(llvm::ArrayRef<const NamedView *> tensors) {
  json::Object header;
  int64_t offset = 0;
  for (const NamedView *tensor : tensors) {
    const TensorView &view = tensor->view;
    int64_t end = offset + view.elementCount() * byteWidth(view.dtype);
    const auto *type =
        llvm::find_if(kTypeNames, [&](const auto &known) { return known.second == view.dtype; });
    header[tensor->name] = json::Object{{"dtype", type->first},
                                        {"shape", json::Array(view.shape())},
                                        {"data_offsets", json::Array{offset, end}}};
    offset = end;
  }
  std::string text = std::string(kLengthBytes, '\0');
  llvm::raw_string_ostream(text) << json::Value(std::move(header));
  text.resize(llvm::alignTo(text.size(), 8), ' ');
  llvm::support::endian::write64le(text.data(), text.size() - kLengthBytes);
  return text;
}

} // namespace

Result<Safetensors> Safetensors::open(const std::string &path) {
  NF_ASSIGN(contents, readFile(path));
  StringRef bytes = contents.bytes;
  if (!bytes.substr(kLengthBytes).ltrim().starts_with("{"))
    return fileError(path, "not a safetensors file");
  uint64_t length = llvm::support::endian::read64le(bytes.data());
  bytes = bytes.drop_front(kLengthBytes);
  if (length > kMaxSafetensorsHeaderBytes)
    return fileError(path, formatv("the header has {0} bytes; the limit is {1}", length,
                                   kMaxSafetensorsHeaderBytes));
  if (length > bytes.size())
    return fileError(path, "the header is cut short");
  NF_ASSIGN(entries, parseHeader(path, bytes.take_front(length)));
  NF_TRY(checkCoverage(path, entries, bytes.size() - length));

  Safetensors file;
  file.path_ = path;
  file.data_ = {bytes.drop_front(length), contents.owner};
  file.entries_ = std::move(entries);
  return file;
}

std::vector<std::string> Safetensors::names() const {
  auto keys = llvm::make_first_range(entries_);
  return {keys.begin(), keys.end()};
}

Result<StoredTensor> Safetensors::tensor(const std::string &name) const {
  auto found = entries_.find(name);
  if (found == entries_.end())
    return reportMissing(path_, name, names());
  const Entry &entry = found->second;
  if (entry.shape.size() > kMaxRank)
    return fileError(path_, formatv("tensor '{0}' has {1} axes; the limit is {2}", name,
                                    entry.shape.size(), kMaxRank));
  for (auto [typeName, dtype] : kTypeNames)
    if (typeName == entry.dtype)
      return unpack({dtype, entry.shape},
                    {data_.bytes.substr(entry.begin, entry.end - entry.begin), data_.owner});
  return fileError(path_, formatv("tensor '{0}' has type {1}, which is not supported; use F16, "
                                  "BF16, F32, F64 or BOOL",
                                  name, entry.dtype));
}

Status writeSafetensors(const std::string &path, std::span<const NamedView> tensors) {
  std::vector<const NamedView *> ordered;
  llvm::StringSet<> seen = {kMetadataKey};
  for (const NamedView &tensor : tensors) {
    if (!json::isUTF8(tensor.name) || !seen.insert(tensor.name).second)
      return fileError(path, "the name '" + tensor.name + "' is repeated, reserved or not UTF-8");
    ordered.push_back(&tensor);
  }
  // With the widest elements first, every tensor is aligned.
  llvm::sort(ordered, [](const NamedView *a, const NamedView *b) {
    return std::pair(-byteWidth(a->view.dtype), a) < std::pair(-byteWidth(b->view.dtype), b);
  });
  return replaceFile(path, [&](const Sink &sink) {
    sink(headerFor(ordered));
    for (const NamedView *tensor : ordered)
      pack(tensor->view, sink);
  });
}

} // namespace nf::io
