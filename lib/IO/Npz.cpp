// NumPy's .npz: a zip archive of .npy files. PKWARE's APPNOTE.TXT has the records' fields.
#include "Formats.h"
#include "Packing.h"

#include <zlib.h>

#include <climits>
#include <cstdlib>

using llvm::StringRef;

namespace nf::io {
namespace {

constexpr uint64_t kStored = 0, kDeflated = 8;
/// In a field of 32 bits, this says that the value is in the extra field of zip64.
constexpr uint64_t kElsewhere = UINT32_MAX, kZip64Extra = 1;

/// Little-endian. What lies past the end of `record` counts as 0.
uint64_t numberAt(StringRef record, size_t offset, size_t bytes) {
  uint64_t value = 0;
  for (unsigned char byte : llvm::reverse(record.substr(offset, bytes)))
    value = value << 8 | byte;
  return value;
}

struct Member {
  StringRef name;
  bool isEncrypted = false;
  uint64_t method = 0, checksum = 0, packedBytes = 0, bytes = 0, offset = 0;
};

/// The central directory, which the last record of the file points to.
std::optional<StringRef> directoryOf(StringRef file) {
  constexpr size_t kEndBytes = 22, kLocatorBytes = 20;
  StringRef tail = file.take_back(kEndBytes + UINT16_MAX);
  size_t found = tail.drop_back(std::min(tail.size(), kEndBytes - 4)).rfind("PK\5\6");
  if (found == StringRef::npos)
    return std::nullopt;
  StringRef end = tail.substr(found), locator = file.drop_back(end.size()).take_back(kLocatorBytes);
  uint64_t bytes = numberAt(end, 12, 4), offset = numberAt(end, 16, 4);
  if (locator.starts_with("PK\6\7")) {
    end = file.substr(numberAt(locator, 8, 8));
    if (!end.starts_with("PK\6\6"))
      return std::nullopt;
    bytes = numberAt(end, 40, 8);
    offset = numberAt(end, 48, 8);
  }
  StringRef directory = file.substr(offset, bytes);
  return directory.size() == bytes ? std::optional(directory) : std::nullopt;
}

void readWideFields(StringRef extras, Member &member) {
  while (!extras.empty() && numberAt(extras, 0, 2) != kZip64Extra)
    extras = extras.substr(4 + numberAt(extras, 2, 2));
  for (size_t next = 4; uint64_t *field : {&member.bytes, &member.packedBytes, &member.offset})
    if (*field == kElsewhere)
      *field = numberAt(extras, std::exchange(next, next + 8), 8);
}

std::optional<Member> takeMember(StringRef &directory) {
  constexpr size_t kFixedBytes = 46;
  size_t nameBytes = numberAt(directory, 28, 2), extraBytes = numberAt(directory, 30, 2);
  size_t length = kFixedBytes + nameBytes + extraBytes + numberAt(directory, 32, 2);
  if (!directory.starts_with("PK\1\2") || directory.size() < length)
    return std::nullopt;
  Member member{.name = directory.substr(kFixedBytes, nameBytes),
                .isEncrypted = (numberAt(directory, 8, 2) & 1) != 0,
                .method = numberAt(directory, 10, 2),
                .checksum = numberAt(directory, 16, 4),
                .packedBytes = numberAt(directory, 20, 4),
                .bytes = numberAt(directory, 24, 4),
                .offset = numberAt(directory, 42, 4)};
  readWideFields(directory.substr(kFixedBytes + nameBytes, extraBytes), member);
  directory = directory.drop_front(length);
  return member;
}

Status damaged(const std::string &path) { return fileError(path, "the zip archive is damaged"); }

Result<Contents> inflated(const std::string &path, StringRef packed, uint64_t bytes) {
  constexpr uint64_t kBestRatio = 1032;
  if (bytes / kBestRatio > packed.size())
    return damaged(path);
  std::shared_ptr<void> memory(std::malloc(bytes + 1), [](void *data) { std::free(data); });
  z_stream stream{};
  if (!memory || inflateInit2(&stream, -MAX_WBITS) != Z_OK)
    return Status(StatusCode::OutOfMemory,
                  path + ": cannot allocate " + std::to_string(bytes) + " bytes");
  stream.next_in = const_cast<Bytef *>(packed.bytes_begin());
  stream.next_out = static_cast<Bytef *>(memory.get());
  int state = Z_OK;
  while (state == Z_OK) {
    stream.avail_in = std::min<uint64_t>(packed.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<uint64_t>(bytes + 1 - stream.total_out, UINT_MAX);
    state = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (state != Z_STREAM_END || stream.total_out != bytes)
    return damaged(path);
  return Contents{{static_cast<const char *>(memory.get()), bytes}, memory};
}

Result<StoredTensor> readMember(const std::string &path, const Contents &file,
                                const Member &member) {
  constexpr size_t kFixedBytes = 30;
  if (member.isEncrypted || (member.method != kStored && member.method != kDeflated))
    return fileError(path, "it is encrypted, or compressed in a way that NumPy does not use");
  StringRef local = StringRef(file.bytes).substr(member.offset);
  StringRef packed = local.substr(kFixedBytes + numberAt(local, 26, 2) + numberAt(local, 28, 2),
                                  member.packedBytes);
  if (!local.starts_with("PK\3\4") || packed.size() != member.packedBytes)
    return damaged(path);
  Contents contents{packed, file.owner};
  if (member.method == kDeflated) {
    NF_ASSIGN(unpacked, inflated(path, packed, member.bytes));
    contents = std::move(unpacked);
  }
  StringRef bytes = contents.bytes;
  if (crc32_z(0, bytes.bytes_begin(), bytes.size()) != member.checksum)
    return damaged(path);
  return parseNpy(path, contents);
}

} // namespace

Result<Archive::Readers> listNpz(const std::string &path, const Contents &file) {
  std::optional<StringRef> directory = directoryOf(file.bytes);
  if (!directory)
    return fileError(path, "the zip archive is damaged or cut short");
  Archive::Readers readers;
  while (!directory->empty()) {
    std::optional<Member> member = takeMember(*directory);
    if (!member)
      return damaged(path);
    if (member->name.ends_with("/data.pkl"))
      return fileError(path, "this is a pickle from torch.save; save it as safetensors");
    // As in NumPy, the last of equal names counts.
    if (StringRef name = member->name; name.consume_back(".npy"))
      readers[name.str()] = [label = path + ":" + name.str(), file, member] {
        return readMember(label, file, *member);
      };
  }
  return readers;
}

} // namespace nf::io
