#include "normfuse/IO/Npy.h"

#include "Formats.h"
#include "Packing.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::StringRef;

namespace nf::io {
namespace {

constexpr StringRef kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
constexpr std::pair<StringRef, DType> kTypeCodes[] = {
    {"f2", DType::F16}, {"f4", DType::F32}, {"f8", DType::F64}, {"b1", DType::Bool},
    {"i1", DType::I8},  {"i4", DType::I32}, {"i8", DType::I64}};

struct Header {
  std::optional<StringRef> descr;
  std::optional<bool> fortranOrder;
  std::optional<std::vector<int64_t>> shape;
};

/// Reads a Python literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
public:
  explicit HeaderParser(StringRef text) : rest_(text) {}

  std::optional<Header> parse() {
    Header header;
    bool isValid = eat("{") && listUntil("}", [&] { return field(header); }) &&
                   rest_.trim().empty() && header.descr && header.fortranOrder && header.shape;
    return isValid ? std::optional(header) : std::nullopt;
  }
  bool sawRecordType() const { return sawRecordType_; }

private:
  bool eat(StringRef token) {
    rest_ = rest_.ltrim();
    return rest_.consume_front(token);
  }

  bool listUntil(StringRef close, llvm::function_ref<bool()> item) {
    while (!eat(close)) {
      if (!item())
        return false;
      if (!eat(","))
        return eat(close);
    }
    return true;
  }

  std::optional<StringRef> string() {
    for (StringRef quote : {"'", "\""}) {
      if (!eat(quote))
        continue;
      StringRef text;
      std::tie(text, rest_) = rest_.split(quote);
      return text;
    }
    return std::nullopt;
  }

  bool size(std::vector<int64_t> &shape) {
    int64_t value = 0;
    if (rest_.consumeInteger(10, value) || value < 0)
      return false;
    rest_.consume_front("L"); // As Python 2 wrote it.
    shape.push_back(value);
    return true;
  }

  bool field(Header &header) {
    std::optional<StringRef> key = string();
    if (!key || !eat(":"))
      return false;
    if (key == "descr") {
      sawRecordType_ = eat("[");
      header.descr = string();
      return header.descr.has_value();
    }
    if (key == "fortran_order") {
      header.fortranOrder = eat("True");
      return *header.fortranOrder || eat("False");
    }
    header.shape.emplace();
    return key == "shape" && eat("(") && listUntil(")", [&] { return size(*header.shape); });
  }

  StringRef rest_;
  bool sawRecordType_ = false;
};

/// Takes the header's text off the front of `file`.
Result<StringRef> takeHeader(const std::string &path, StringRef &file) {
  if (!file.consume_front(kMagic))
    return fileError(path, file.starts_with("PK") ? "this is a zip archive (.npz), not a .npy file"
                                                  : "not a .npy file");
  Status cutShort = fileError(path, "the header is cut short");
  if (file.size() < 6)
    return cutShort;
  int major = file.bytes_begin()[0], minor = file.bytes_begin()[1];
  if (major < 1 || major > 3 || minor != 0)
    return fileError(path, llvm::formatv("unknown .npy version {0}.{1}", major, minor));
  size_t length = major == 1 ? llvm::support::endian::read16le(file.data() + 2)
                             : llvm::support::endian::read32le(file.data() + 2);
  file = file.drop_front(major == 1 ? 4 : 6);
  if (length > kMaxNpyHeaderBytes)
    return fileError(path, llvm::formatv("the header has {0} bytes; the limit is {1}", length,
                                         kMaxNpyHeaderBytes));
  if (length > file.size())
    return cutShort;
  StringRef header = file.take_front(length);
  file = file.drop_front(length);
  return header;
}

Result<Packing> parseHeader(const std::string &path, StringRef text) {
  HeaderParser parser(text);
  std::optional<Header> header = parser.parse();
  if (parser.sawRecordType())
    return fileError(path, "arrays of records are not supported");
  if (!header)
    return fileError(path, "the header is damaged: expected 'descr', 'fortran_order' and 'shape'");
  if (header->shape->size() > kMaxRank)
    return fileError(path, llvm::formatv("the array has {0} axes; the limit is {1}",
                                         header->shape->size(), kMaxRank));
  StringRef code = header->descr->ltrim("<>|=");
  for (auto [known, dtype] : kTypeCodes)
    if (code == known)
      return Packing{dtype, *header->shape, *header->fortranOrder, header->descr->starts_with(">")};
  return fileError(path,
                   "the element type '" + *header->descr + "' is not supported; " +
                       (code == "V2" ? ".npy has no bf16, so use safetensors"
                                     : "use float16, float32, float64, int32, int64 or bool"));
}

std::string headerFor(const TensorView &tensor, StringRef code) {
  std::string shape;
  for (int64_t size : tensor.shape())
    shape += std::to_string(size) + ", ";
  std::string text =
      ("{'descr': '<" + code + "', 'fortran_order': False, 'shape': (" + shape + ")}").str();
  std::string prefix = kMagic.str() + '\1' + '\0';
  size_t unpadded = prefix.size() + 2 + text.size() + 1;
  text.append(llvm::alignTo(unpadded, kHeaderAlignment) - unpadded, ' ');
  text += '\n';
  return prefix + static_cast<char>(text.size()) + static_cast<char>(text.size() >> 8) + text;
}

} // namespace

Result<StoredTensor> readNpy(const std::string &path) {
  NF_ASSIGN(file, readFile(path));
  return parseNpy(path, file);
}

Result<StoredTensor> parseNpy(const std::string &path, const Contents &file) {
  StringRef rest = file.bytes;
  NF_ASSIGN(header, takeHeader(path, rest));
  NF_ASSIGN(packing, parseHeader(path, header));
  std::optional<int64_t> bytes = checkedProduct(packing.shape, byteWidth(packing.dtype));
  if (!bytes)
    return fileError(path, "the shape is too large");
  if (static_cast<size_t>(*bytes) != rest.size())
    return fileError(path, llvm::formatv("the shape needs {0} bytes of data, but the file has {1}",
                                         *bytes, rest.size()));
  return unpack(packing, {rest, file.owner});
}

Status writeNpy(const std::string &path, const TensorView &tensor) {
  for (const auto &[code, dtype] : kTypeCodes) {
    if (dtype != tensor.dtype)
      continue;
    std::string header = headerFor(tensor, code);
    return replaceFile(path, [&](const Sink &sink) {
      sink(header);
      pack(tensor, sink);
    });
  }
  return fileError(path, ".npy has no " + StringRef(nameOf(tensor.dtype)) + ", so use safetensors");
}

} // namespace nf::io
