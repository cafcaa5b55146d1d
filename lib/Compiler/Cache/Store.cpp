// An entry is the file `KE/KEY-LABEL.nfc`, named by digests: a Header, the label and the contents.
#include "Store.h"

#include "Digest.h"
#include "Handle.h"

#include "llvm/Support/MathExtras.h"
#include "llvm/Support/xxhash.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstring>

namespace nf::cache {
namespace {

constexpr size_t kShardLength = 2;
constexpr llvm::StringLiteral kSuffix = ".nfc";
constexpr uint64_t kBlockBytes = 4096;
/// This file grows by a byte for each block that is written. Appends need no lock, and its length
/// tells when the entries are worth counting.
constexpr const char *kTally = "normfuse.tally";

struct Header {
  uint64_t labelBytes, contentBytes;
  uint64_t checksum; ///< Of the file's name and the contents. The name vouches for the label.
};

uint64_t checksumOf(llvm::StringRef name, llvm::StringRef contents) {
  return llvm::xxh3_64bits(name) ^ llvm::xxh3_64bits(contents);
}

std::string nameOf(const std::string &keyDigest, llvm::StringRef label) {
  return keyDigest + "-" + digestOf(label) + kSuffix.str();
}

uint64_t blocksOf(uint64_t bytes) { return llvm::divideCeil(bytes, kBlockBytes); }

bool consumeHex(llvm::StringRef &text, size_t length) {
  const bool isHex = text.size() >= length &&
                     text.take_front(length).find_first_not_of("0123456789abcdef") == text.npos;
  text = text.substr(length);
  return isHex;
}

/// Whether it is the name of an entry, or of one that is being written or whose writer died.
bool isOwnFile(llvm::StringRef name) {
  return consumeHex(name, kDigestLength) && name.consume_front("-") &&
         consumeHex(name, kDigestLength) && (name == kSuffix || name == ".nfc-part");
}

std::optional<std::string> readEntry(const Handle &shard, const std::string &name,
                                     const std::function<bool(std::string_view)> &fits) {
  const Handle file = shard.file(name, O_RDONLY);
  const std::optional<std::string> start = file.read(0, sizeof(Header));
  if (!start)
    return std::nullopt;
  Header header;
  std::memcpy(&header, start->data(), sizeof header);
  const std::optional<std::string> label = file.read(sizeof header, header.labelBytes);
  if (!label || name != nameOf(name.substr(0, kDigestLength), *label) || !fits(*label))
    return std::nullopt;
  std::optional<std::string> contents =
      file.read(sizeof header + header.labelBytes, header.contentBytes);
  if (!contents || checksumOf(name, *contents) != header.checksum)
    return std::nullopt;
  file.touch();
  return contents;
}

/// There is no fsync: an entry that a power cut tears fails its checksum.
bool writeEntry(const Handle &shard, const std::string &name, std::string_view bytes) {
  const std::string writer =
      llvm::join_items(" ", std::to_string(getpid()), std::to_string(gettid()),
                       std::to_string(std::chrono::system_clock::now().time_since_epoch().count()));
  const std::string part = nameOf(name.substr(0, kDigestLength), writer) + "-part";
  const Handle file = shard.file(part, O_WRONLY | O_CREAT | O_EXCL);
  if (file && file.append(bytes) && shard.rename(part, name))
    return true;
  shard.remove(part);
  return false;
}

/// Counts the entries. If they pass `limit`, removes the least recently used until a tenth of it is
/// free, so that the next count is far off. `newest` stays. Gives the blocks that are left.
uint64_t trim(const Handle &root, uint64_t limit, const std::string &newest) {
  struct Entry {
    std::tuple<bool, time_t, long> lastUse;
    std::string shard, name;
    uint64_t blocks;
  };
  std::vector<Entry> entries;
  uint64_t blocks = 0;
  for (const std::string &shardName : root.names()) {
    if (llvm::StringRef rest = shardName; !consumeHex(rest, kShardLength) || !rest.empty())
      continue;
    const Handle shard = root.folder(shardName);
    for (const std::string &name : shard.names())
      if (auto info = isOwnFile(name) ? shard.statusOf(name) : std::nullopt) {
        entries.push_back({{name == newest, info->st_mtim.tv_sec, info->st_mtim.tv_nsec},
                           shardName,
                           name,
                           blocksOf(info->st_size)});
        blocks += entries.back().blocks;
      }
  }
  if (blocks <= limit)
    return blocks;
  std::ranges::sort(entries, {}, &Entry::lastUse);
  for (const Entry &entry : entries)
    if (blocks > limit - limit / 10 && entry.name != newest &&
        root.folder(entry.shard).remove(entry.name))
      blocks -= entry.blocks;
  return blocks;
}

/// The entries of one key.
struct Listing {
  Listing(const std::string &root, std::string_view key)
      : digest(digestOf(key)),
        shard(Handle::root(root, /*create=*/false).folder(digest.substr(0, kShardLength))),
        names(shard.names()) {
    std::erase_if(names, [&](const std::string &name) {
      return !name.starts_with(digest) || !name.ends_with(kSuffix);
    });
    std::ranges::sort(names);
  }

  std::string digest;
  Handle shard;
  std::vector<std::string> names;
};

} // namespace

std::optional<std::string> Store::find(std::string_view key,
                                       const std::function<bool(std::string_view)> &fits) const {
  const Listing listing(options_.folder, key);
  for (const std::string &name : listing.names)
    if (std::optional<std::string> contents = readEntry(listing.shard, name, fits))
      return contents;
  return std::nullopt;
}

std::vector<std::string> Store::findAll(std::string_view key,
                                        const std::function<bool(std::string_view)> &fits) const {
  const Listing listing(options_.folder, key);
  std::vector<std::string> all;
  for (const std::string &name : listing.names)
    if (std::optional<std::string> contents = readEntry(listing.shard, name, fits))
      all.push_back(std::move(*contents));
  return all;
}

std::optional<size_t> Store::remove(std::string_view key,
                                    std::optional<std::string_view> label) const {
  const Listing listing(options_.folder, key);
  size_t count = 0;
  for (const std::string &name : listing.names) {
    if (label && name != nameOf(listing.digest, *label))
      continue;
    if (!listing.shard.remove(name))
      return std::nullopt;
    ++count;
  }
  return count;
}

bool Store::add(std::string_view key, std::string_view label, std::string_view contents) const {
  const std::string digest = digestOf(key), name = nameOf(digest, label);
  const Header header{label.size(), contents.size(), checksumOf(name, contents)};
  std::string bytes(reinterpret_cast<const char *>(&header), sizeof header);
  bytes.append(label).append(contents);
  const uint64_t blocks = blocksOf(bytes.size()), limit = options_.limitBytes / kBlockBytes;
  if (blocks > limit)
    return false;

  const Handle root = Handle::root(options_.folder, /*create=*/true);
  const Handle tally = root.file(kTally, O_WRONLY | O_CREAT | O_APPEND);
  const bool isTallyNew = tally.size() == 0;
  // First, so that the remains of a killed writer are counted too.
  const bool isTallied = tally.append(std::string(blocks, '\0'));
  const bool isWritten =
      writeEntry(root.folder(digest.substr(0, kShardLength), /*create=*/true), name, bytes);
  if (const uint64_t before = tally.size();
      isWritten && (isTallyNew || !isTallied || before > limit)) {
    const uint64_t left = trim(root, limit, name);
    // What others have written meanwhile may be counted twice, which only hastens the next count.
    tally.resize(left + std::max(tally.size(), before) - before);
  }
  return isWritten;
}

} // namespace nf::cache
